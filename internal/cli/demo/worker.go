package demo

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"
)

const readyLine = "ready"

// Work is the worker's process. It writes each job's number to report before it
// acknowledges the job, and runs until it is killed or the broker goes away.
func Work(ctx context.Context, address string, report io.Writer) error {
	client, err := subscribe(ctx, address, workerID, successorFilter, func(job handled) {
		time.Sleep(workTime)
		_, _ = fmt.Fprintln(report, job.number)
	})
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintln(report, readyLine)
	<-client.Done()
	return nil
}

// A workerProcess is the parent's end of Work.
type workerProcess struct {
	command *exec.Cmd
	// jobs is closed when the process has ended and all its reports are in.
	jobs chan handled
	kill func()
}

// startWorker returns once the worker has subscribed.
func startWorker(command *exec.Cmd, maxJobs int) (*workerProcess, error) {
	var complaint strings.Builder
	command.Stderr = &complaint
	reports, err := command.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, fmt.Errorf("cannot start the worker: %w", err)
	}
	lines := bufio.NewScanner(reports)
	ready := lines.Scan() && lines.Text() == readyLine

	// With room for every report, the reader never waits for the one who kills it.
	worker := &workerProcess{command: command, jobs: make(chan handled, maxJobs)}
	var reading sync.WaitGroup
	reading.Go(func() {
		defer close(worker.jobs)
		for count := 0; count < maxJobs && lines.Scan(); count++ {
			number, _ := strconv.Atoi(lines.Text())
			worker.jobs <- handled{number: number}
		}
	})
	worker.kill = sync.OnceFunc(func() {
		_ = command.Process.Kill()
		reading.Wait()
		_ = command.Wait()
	})
	if !ready {
		worker.kill()
		return nil, errors.New("the worker did not start: " + strings.TrimSpace(complaint.String()))
	}
	return worker, nil
}
