package main

import (
	"bufio"
	"context"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
)

// With this variable set, the test binary acts as the example.
const actAsExample = "FAILOVER_TEST_ACT_AS_EXAMPLE"

func TestMain(m *testing.M) {
	if os.Getenv(actAsExample) != "" {
		main()
	}
	m.Run()
}

type process struct {
	t       *testing.T
	command *exec.Cmd
	lines   *bufio.Scanner
}

func start(t *testing.T, broker *heirmq.Broker, role string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	command := exec.CommandContext(ctx, os.Args[0], "-broker", strings.TrimPrefix(broker.Addresses()[0], "mqtt://"), role)
	command.Env, command.Stderr = append(os.Environ(), actAsExample+"=1"), t.Output()
	output, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	p := &process{t: t, command: command, lines: bufio.NewScanner(output)}
	t.Cleanup(p.kill)
	return p
}

func (p *process) kill() {
	_ = p.command.Process.Kill()
	_ = p.command.Wait()
}

// await reads until each text has been a line. The processes print nothing
// else but jobs that a kill kept from being acknowledged.
func (p *process) await(texts ...string) {
	p.t.Helper()
	missing := map[string]bool{}
	for _, text := range texts {
		missing[text] = true
	}
	for len(missing) > 0 {
		if !p.lines.Scan() {
			p.t.Fatalf("the process never printed %v", missing)
		}
		line, marked := strings.CutSuffix(p.lines.Text(), ", which may have been begun already")
		if !missing[line] && !marked {
			p.t.Fatalf("got %q while waiting for %v", line, missing)
		}
		delete(missing, line)
	}
}

func TestTheSpareTakesOverAndTheWorkerTakesBack(t *testing.T) {
	settings := heirmq.DefaultConfig()
	settings.Listen, settings.HTTP, settings.Data = []string{"mqtt://127.0.0.1:0"}, heirmq.HTTPOff, t.TempDir()
	broker, err := heirmq.Start(settings, heirmq.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = broker.Close() })
	publish := func(job string) {
		if err := broker.Publish(t.Context(), heirmq.Message{Topic: "jobs/print", Payload: []byte(job), QoS: 1}); err != nil {
			t.Fatal(err)
		}
	}

	spare, worker := start(t, broker, "spare"), start(t, broker, "worker")
	spare.await("spare is ready")
	worker.await("worker is ready")
	publish("one")
	worker.await(`handled "one"`)

	worker.kill()
	publish("two")
	spare.await(`handled "two" for "worker"`)

	worker = start(t, broker, "worker")
	worker.await("worker is ready")
	publish("three")
	worker.await(`handled "three"`)
}
