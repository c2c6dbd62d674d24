package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/cli/demo"
	"github.com/heirmq/heirmq/internal/config"
)

func demoCommand(environ []string) *cobra.Command {
	command := newCommand("demo", "Kill a worker, and watch a spare take over its messages")
	jobs := command.Flags().Int("messages", 1000, "send `N` messages")
	asJSON := command.Flags().Bool("json", false, "print JSON")
	command.RunE = func(command *cobra.Command, _ []string) error {
		return printing(command, *asJSON, func(out *output) error { return runDemo(command, out, *jobs, environ) })
	}

	worker := newCommand("worker ADDRESS", "Be the demo's worker")
	worker.Hidden = true
	worker.RunE = func(command *cobra.Command, args []string) error {
		return demo.Work(command.Context(), args[0], command.OutOrStdout())
	}
	command.AddCommand(worker)
	return explained(command, "The demo runs its own broker, on a free port and in a temporary folder. It fails\nif a message is lost, out of order, or repeated without a mark.")
}

func runDemo(command *cobra.Command, out *output, jobs int, environ []string) error {
	executable, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, stop := interruptible(command.Context())
	defer stop()
	result, err := demo.Run(ctx, demo.Options{
		Jobs: jobs,
		Worker: func(address string) *exec.Cmd {
			worker := exec.CommandContext(ctx, executable, "demo", "worker", address)
			worker.Env = environ
			return worker
		},
		Say: func(step string) {
			if !out.asJSON {
				out.line("%s", step)
				_ = out.Flush()
			}
		},
		Log: newLogger(command.ErrOrStderr(), config.LogFormatText, slog.LevelError),
	})
	if ctx.Err() != nil {
		return errors.New("the demo was interrupted")
	} else if err != nil {
		return err
	}
	return cmp.Or(report(out, result, func() { printDemo(out, result) }), result.Err())
}

func printDemo(out *output, result demo.Result) {
	repeated := number(result.Repeated)
	if result.Repeated > 0 && result.Unmarked == 0 {
		repeated += " (handled but not yet acknowledged; marked heir-redelivered)"
	}
	out.line("")
	t := newTable(out)
	t.add("Sent", number(result.Sent))
	t.add("Handled by the worker", number(result.ByWorker))
	t.add("Handled by the spare", number(result.BySpare))
	t.add("Lost", number(result.Lost))
	t.add("Out of order", number(result.OutOfOrder))
	t.add("Repeated", repeated)
	if result.BySpare > 0 {
		t.add("Hand-over", fmt.Sprintf("%.1f ms from the kill to the spare's first message", result.HandOverMilliseconds))
	}
	t.end()
}
