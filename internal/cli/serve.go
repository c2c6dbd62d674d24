package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/config"
)

func serveCommand(environ []string) *cobra.Command {
	command := &cobra.Command{
		Use:   "serve",
		Short: "Run the broker",
		Long: `Run the broker until SIGTERM or SIGINT. SIGHUP or heirmq reload reloads its settings.

Each setting is a flag (--max-packet-size), an environment variable
(HEIRMQ_MAX_PACKET_SIZE) and a key in the --config file (max-packet-size).
A flag beats the environment, which beats the file.`,
		Args: refuseArguments,
	}
	command.Flags().SortFlags = false
	loader := config.NewLoader(command.Flags())
	command.RunE = func(command *cobra.Command, _ []string) error {
		return serve(loader, environ, command.ErrOrStderr())
	}
	return command
}

func serve(loader *config.Loader, environ []string, stderr io.Writer) error {
	// Signals are caught from before the first log line, since a supervisor may
	// act on it. With a channel each, a pending reload cannot crowd out a stop.
	stops, reloads := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(stops, syscall.SIGTERM, os.Interrupt)
	defer signal.Stop(stops)
	signal.Notify(reloads, syscall.SIGHUP)
	defer signal.Stop(reloads)

	settings, err := loader.Load(environ)
	if err != nil {
		return err
	}
	var level slog.LevelVar
	level.Set(settings.LogLevel)
	logger := newLogger(stderr, settings.LogFormat, &level)
	warnOfMisspellings(logger, environ)
	if loader.File(environ) != "" {
		warnOfNewFolder(logger, settings)
	}

	limitHeap(settings, environ)
	ctx, cancel := context.WithCancel(context.Background())
	var tending sync.WaitGroup
	defer tending.Wait()
	defer cancel()
	var started atomic.Pointer[heirmq.Broker]
	tending.Go(func() { tendMemory(ctx, started.Load) })

	var reloading sync.Mutex // between a signal and an operator's request
	reload := func(broker *heirmq.Broker) error {
		reloading.Lock()
		defer reloading.Unlock()
		reloaded, err := loader.Read(environ) // Reload checks them against the listeners that are open
		if err == nil {
			err = broker.Reload(reloaded)
		}
		if err != nil {
			logger.Error("reload failed, so nothing changed", "error", err)
			return err
		}
		level.Set(reloaded.LogLevel)
		limitHeap(reloaded, environ)
		if reloaded.LogFormat != settings.LogFormat {
			logger.Warn("log-format changes only with a restart")
		}
		warnOfDoubts(logger, reloaded)
		logger.Info("settings reloaded")
		return nil
	}
	began, collectAsUsual := time.Now(), collectSeldom()
	broker, err := heirmq.Start(settings, heirmq.WithLogger(logger), heirmq.WithVersion(version), heirmq.WithReloader(reload))
	// After a long load that collects at once, so the clients who have waited come first.
	time.AfterFunc(min(time.Since(began)/4, quietTime), collectAsUsual)
	if err != nil {
		return err
	}
	started.Store(broker)
	warnOfDoubts(logger, settings)
	for {
		select {
		case <-reloads:
			_ = reload(broker) // It has logged the cause.

		case received := <-stops:
			// Another Ctrl-C ends a shutdown that hangs. Another SIGTERM does
			// not, since wrappers such as timeout(1) send it twice.
			signal.Reset(os.Interrupt)
			logger.Info("shutting down", "signal", received.String())
			if err := broker.Close(); err != nil {
				return fmt.Errorf("shutting down: %w", err)
			}
			return nil
		}
	}
}

func warnOfDoubts(logger *slog.Logger, settings config.Config) {
	for _, doubt := range settings.Doubts() {
		logger.Warn(doubt)
	}
}

func warnOfMisspellings(logger *slog.Logger, environ []string) {
	for _, misspelling := range config.Misspellings(environ) {
		logger.Warn("unknown environment variable", "name", misspelling.Given, "nearest", misspelling.Meant)
	}
}

// warnOfNewFolder is for a broker with a settings' file, whose operator expects the
// same sessions wherever it is started.
func warnOfNewFolder(logger *slog.Logger, settings config.Config) {
	if settings.Data != config.Default().Data || settings.Durability == config.DurabilityMemory {
		return
	}
	if _, err := os.Stat(settings.Data); errors.Is(err, fs.ErrNotExist) {
		folder, _ := filepath.Abs(settings.Data)
		logger.Warn("data is not set, so the broker is making a new, empty data folder where it was started; "+
			"set data in the file to have the same sessions from anywhere", "folder", folder)
	}
}

func newLogger(output io.Writer, format config.LogFormat, level slog.Leveler) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if format == config.LogFormatJSON {
		return slog.New(slog.NewJSONHandler(output, options))
	}
	return slog.New(slog.NewTextHandler(output, options))
}
