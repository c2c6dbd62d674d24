//go:build linux

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, arguments []string, output, progress io.Writer) error {
	plan, err := parsePlan(arguments, progress)
	if err != nil {
		return err
	}
	if err := checkDisk(plan.dir); err != nil {
		return err
	}
	if plan.dir, err = os.MkdirTemp(plan.dir, "heirmq-bench-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(plan.dir) }()
	if err := plan.findPrograms(ctx); err != nil {
		return err
	}
	if err := plan.findCentres(ctx); err != nil {
		return err
	}
	if err := raiseFileLimit(); err != nil {
		return err
	}
	if err := plan.loadCPUs.PinSelf(); err != nil {
		return err
	}
	results := runRounds(ctx, plan, progress)
	if ctx.Err() != nil {
		return errors.New("interrupted")
	}
	if _, err := io.WriteString(output, results.markdown(plan)); err != nil {
		return err
	}
	for _, outcome := range results {
		if outcome.failure != nil {
			return errors.New("some runs failed")
		}
	}
	return nil
}

func runRounds(ctx context.Context, plan *plan, progress io.Writer) results {
	results := results{}
	for round := range plan.rounds {
		for _, scenario := range plan.scenarios {
			for turn := range plan.brokers {
				broker := plan.brokers[(turn+round)%len(plan.brokers)]
				key := pairing{scenario.name, broker.name}
				if !scenario.suits(broker) || results[key].failure != nil {
					continue
				}
				figures, err := runTrial(ctx, plan.settingsOf(broker), scenario, broker)
				if ctx.Err() != nil {
					return results
				}
				results[key] = outcome{rounds: append(results[key].rounds, figures), failure: err}
				_, _ = fmt.Fprintf(progress, "round %d, %s, %s: %s\n", round+1, scenario.name, broker.name, summary(figures, err))
			}
		}
	}
	return results
}

// checkDisk refuses a folder where fsync would cost nothing.
func checkDisk(dir string) error {
	var system unix.Statfs_t
	if err := unix.Statfs(dir, &system); err != nil {
		return fmt.Errorf("-dir %q: %w", dir, err)
	}
	if kind := uint32(system.Type); kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC {
		return fmt.Errorf("-dir %q is in memory; name a folder on a disk", dir)
	}
	return nil
}

// raiseFileLimit is for the brokers. Go raises its own limit, but gives child
// processes the old one unless the program sets it.
func raiseFileLimit() error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	limit.Cur = limit.Max
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}
