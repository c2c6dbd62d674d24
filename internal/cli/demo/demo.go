// Package demo shows a hand-over: it runs a broker, a publisher, a worker and a
// spare, kills the worker's process, and accounts for every message.
package demo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/paho"

	"github.com/heirmq/heirmq"
)

// The range of Options.Jobs.
const (
	MinJobs = 10
	MaxJobs = 100_000
)

const (
	// The worker is slower than the publisher, so that it dies with a backlog.
	publishInterval = time.Millisecond
	workTime        = 3 * time.Millisecond
	// patience is how long the demo waits without any progress.
	patience = 15 * time.Second
)

// Options say how to run the demo.
type Options struct {
	Jobs int
	// Worker returns a command that calls [Work] with the address.
	Worker func(address string) *exec.Cmd
	// Say is told of each step.
	Say func(step string)
	Log *slog.Logger
}

// Run carries out the demo, and leaves no process or file behind. An error
// means that it could not be run; the Result says how it went.
func Run(ctx context.Context, options Options) (result Result, err error) {
	if options.Jobs < MinJobs || options.Jobs > MaxJobs {
		return result, fmt.Errorf("the demo sends %d to %d messages", MinJobs, MaxJobs)
	}
	folder, err := os.MkdirTemp("", "heirmq-demo-")
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(folder)) }()

	settings := heirmq.DefaultConfig()
	settings.Listen, settings.HTTP, settings.Data = []string{"mqtt://127.0.0.1:0"}, heirmq.HTTPOff, folder
	broker, err := heirmq.Start(settings, heirmq.WithLogger(options.Log))
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, broker.Close()) }()
	options.Say("A broker listens on " + broker.Addresses()[0] + ", with its data in a temporary folder.")
	return play(ctx, strings.TrimPrefix(broker.Addresses()[0], "mqtt://"), options)
}

func play(ctx context.Context, address string, options Options) (Result, error) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	inherited := make(chan handled)
	spare, err := subscribe(ctx, address, spareID, standbyFilter, func(job handled) {
		select {
		case inherited <- job:
		case <-ctx.Done():
		}
	})
	if err != nil {
		return Result{}, err
	}
	defer func() { cancel(); disconnect(spare) }()
	options.Say(fmt.Sprintf("The spare subscribes to %s and %s.", standbyFilter, jobsFilter))

	worker, err := startWorker(options.Worker(address), options.Jobs)
	if err != nil {
		return Result{}, err
	}
	defer worker.kill()
	options.Say(fmt.Sprintf("The worker, process %d, subscribes to %s and %s.", worker.command.Process.Pid, successorFilter, jobsFilter))

	options.Say(fmt.Sprintf("A publisher sends %d jobs at QoS 1, faster than the worker can handle them.", options.Jobs))
	killed, published := make(chan struct{}), make(chan error, 1)
	running.Go(func() { published <- publish(ctx, address, options.Jobs, killed) })

	record := history{sent: options.Jobs}
	reports := worker.jobs
	for published != nil || reports != nil || !record.spareHasLast() {
		select {
		case job, alive := <-reports:
			if !alive && record.killed.IsZero() {
				return Result{}, errors.New("the worker ended before it was killed")
			} else if !alive {
				reports = nil
			} else if record.worker = append(record.worker, job); len(record.worker) == options.Jobs/5 {
				record.killed = time.Now()
				worker.kill()
				close(killed)
				options.Say(fmt.Sprintf("Killed the worker's process, without warning, after job %d.", job.number))
			}
		case job := <-inherited:
			record.spare = append(record.spare, job)
		case err := <-published:
			if published = nil; err != nil {
				return Result{}, fmt.Errorf("the publisher failed: %w", err)
			}
		case <-time.After(patience):
			if published == nil {
				return record.result(), nil // what has not come by now is lost
			}
			if record.killed.IsZero() {
				return Result{}, fmt.Errorf("the worker got nothing for %s", patience)
			}
		case <-ctx.Done():
			return Result{}, ctx.Err()
		}
	}
	return record.result(), nil
}

// publish holds the last fifth of the jobs back until the worker is dead, so
// that the spare gets both a backlog and new messages on a machine of any speed.
func publish(ctx context.Context, address string, jobs int, killed <-chan struct{}) error {
	publisher, err := connect(ctx, address, "publisher", func(handled) {})
	if err != nil {
		return err
	}
	defer disconnect(publisher)
	pace := time.NewTicker(publishInterval)
	defer pace.Stop()
	for number := 1; number <= jobs; number++ {
		if number == jobs-jobs/5 {
			select {
			case <-killed:
			case <-ctx.Done():
			}
		}
		<-pace.C
		if _, err := publisher.Publish(ctx, &paho.Publish{Topic: jobsTopic, QoS: 1, Payload: []byte(strconv.Itoa(number))}); err != nil {
			return err
		}
	}
	return nil
}
