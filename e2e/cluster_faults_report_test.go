//go:build unix

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/workload"
)

// A faultRun is one start of a node, whose log outlasts the next.
type faultRun struct {
	node    string
	process *mqtttest.Process
}

// dumpGoroutines ends a process that still runs, paused or not, with their stacks in its log.
func (r faultRun) dumpGoroutines() {
	if !r.process.Exited() {
		r.process.Signal(syscall.SIGCONT)
		r.process.Signal(syscall.SIGQUIT)
	}
}

// note records what the harness does, with a time to find it by in the logs.
func (s *faultStage) note(format string, args ...any) {
	s.diary = append(s.diary, time.Now().Format(workload.TimeFormat)+" "+strings.TrimSpace(fmt.Sprintf(format, args...)))
}

// report ends the traffic and tells what was done. If the test has failed, it keeps the evidence.
func (s *faultStage) report() {
	s.stopLoad()
	if err := s.load.Err(); err != nil {
		s.t.Error(err)
	}
	for _, run := range s.runs {
		if crash := append(run.process.Stderr.Lines("panic: "), run.process.Stderr.Lines("WARNING: DATA RACE")...); len(crash) > 0 {
			s.t.Errorf("%s: %s", run.node, crash[0])
		}
	}
	s.t.Logf("seed %d: %v; %d messages were acknowledged, clients changed node %d times, and the tag moved %d times",
		s.seed, s.layout, s.load.Acknowledged(), s.load.Hops(), s.load.Moves())
	s.note("the end")
	diary := strings.Join(s.diary, "\n") + "\n"
	if s.t.Logf("the faults:\n%s", diary); !s.t.Failed() {
		return
	}

	files := map[string]string{"faults.txt": diary}
	var history strings.Builder
	for _, event := range s.load.History() {
		fmt.Fprintln(&history, event)
	}
	files["history.txt"] = history.String()
	for _, node := range s.members {
		// The port of one that has ended may be another test's by now.
		if node.HTTP != "" && !node.Exited() {
			files[node.Name+".json"] = lastAnswers(node.HTTP, "/readyz", "/api/v1/cluster", "/api/v1/status", "/api/v1/clients")
		}
	}
	for _, run := range s.runs {
		run.dumpGoroutines()
	}
	for _, run := range s.runs {
		run.process.Wait()
		files[run.node+".log"] += "--- a new process\n" + run.process.Stderr.String()
	}
	folder, err := os.MkdirTemp("", fmt.Sprintf("heirmq-faults-%d-", s.seed))
	mqtttest.Check(s.t, err)
	for name, text := range files {
		mqtttest.Check(s.t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
	s.t.Logf("the logs and the history are kept in %s", folder)
}

// lastAnswers asks a node that may be paused or stuck.
func lastAnswers(server string, paths ...string) (answers string) {
	for _, path := range paths {
		response, err := (&http.Client{Timeout: shortLease}).Get(server + path)
		if err != nil {
			answers += fmt.Sprintf("%q\n", err)
			continue
		}
		body, _ := io.ReadAll(response.Body) // A part of it is of use too.
		_ = response.Body.Close()
		answers += strings.TrimSpace(string(body)) + "\n"
	}
	return answers
}
