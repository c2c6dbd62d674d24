// Package redistest starts real Redis servers for tests, on loopback: one alone
// ([Start]), under a Sentinel ([StartSentinel]) or as a Cluster ([StartCluster]).
// They stop when their test ends, and any surprise fails that test.
//
// HEIRMQ_TEST_REDIS may name another binary than redis-server, such as
// valkey-server. Without one the test is skipped, or fails when
// HEIRMQ_TEST_STRICT is set.
package redistest

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/testkit/freeze"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = 30 * time.Second

// A Server is one Redis process, which keeps nothing on disk.
type Server struct {
	t      testing.TB
	access Access
	folder string
	port   int
	// config returns the settings for the server's file.
	config func() string
	args   []string

	command *exec.Cmd
	exited  chan struct{}
}

// Start returns a server that is ready. Args are redis-server's, such as
// "--maxmemory", "8mb".
func Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return Access{}.Start(t, args...)
}

// Start is [Start] with a password, TLS or both.
func (a Access) Start(t testing.TB, args ...string) *Server {
	t.Helper()
	return a.start(t, func() string { return dataConfig }, args...)
}

const dataConfig = "save \"\"\nrepl-diskless-sync-delay 0\n"

func (a Access) start(t testing.TB, config func() string, args ...string) *Server {
	t.Helper()
	s := &Server{t: t, access: a, folder: t.TempDir(), config: config, args: args}
	t.Cleanup(s.Kill)
	// Another process may take the port first.
	for range 5 {
		if s.port = freePort(t); s.launch() {
			return s
		}
	}
	t.Fatalf("Redis did not start:\n%s", s.log())
	return nil
}

// launch reports whether the server came up. It goes by the log, because
// whoever answers on the port might be another test's server.
func (s *Server) launch() bool {
	s.t.Helper()
	path := filepath.Join(s.folder, "redis.conf")
	check(s.t, os.WriteFile(path, []byte("bind 127.0.0.1\n"+s.access.config(s.port)+s.config()), 0o600))
	output, err := os.Create(filepath.Join(s.folder, "log"))
	check(s.t, err)
	defer func() { _ = output.Close() }()

	command, exited := exec.Command(program(s.t), append([]string{path}, s.args...)...), make(chan struct{})
	command.Dir, command.Stdout, command.Stderr = s.folder, output, output
	check(s.t, command.Start())
	s.command, s.exited = command, exited
	go func() {
		defer close(exited)
		_ = command.Wait()
	}()
	eventually(s.t, "Redis to start", func() bool {
		log := s.log()
		return !s.running() || bytes.Contains(log, []byte("Ready to accept")) || bytes.Contains(log, []byte("+monitor"))
	})
	return s.running()
}

func (s *Server) log() []byte {
	log, _ := os.ReadFile(filepath.Join(s.folder, "log"))
	return log
}

func (s *Server) running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.command != nil
	}
}

// Address returns the server's host and port.
func (s *Server) Address() string { return loopback(s.port) }

// URL returns what a broker needs to reach the server.
func (s *Server) URL() string { return s.access.url("", s.Address(), nil) }

// Stop shuts the server down in good order, and waits for that.
func (s *Server) Stop() {
	s.t.Helper()
	check(s.t, s.command.Process.Signal(os.Interrupt))
	eventually(s.t, "Redis to stop", func() bool { return !s.running() })
}

// Kill ends the server as kill -9 does, if it is running, and waits for that.
func (s *Server) Kill() {
	if s.running() {
		_ = s.command.Process.Kill()
		<-s.exited
	}
}

// Restart kills the server if it is running, and starts it empty on the same port.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	// Replication leaves one behind.
	_ = os.Remove(filepath.Join(s.folder, "dump.rdb"))
	s.Recover()
}

// Recover is Restart with the data of the last SAVE.
func (s *Server) Recover() {
	s.t.Helper()
	if s.Kill(); !s.launch() {
		s.t.Fatalf("Redis did not restart:\n%s", s.log())
	}
}

// StartReplica returns another server, once it has caught up with this one.
func (s *Server) StartReplica() *Server {
	s.t.Helper()
	replica := s.access.Start(s.t)
	replica.Do("REPLICAOF", "127.0.0.1", strconv.Itoa(s.port))
	eventually(s.t, "the replica to catch up", func() bool {
		return strings.Contains(replica.Do("INFO", "replication"), "master_link_status:up")
	})
	return replica
}

// Pause freezes the server. Its connections stay open, and nothing is answered.
func (s *Server) Pause() {
	s.t.Helper()
	check(s.t, freeze.Stop(s.command.Process))
}

// Resume undoes Pause.
func (s *Server) Resume() {
	s.t.Helper()
	check(s.t, freeze.Resume(s.command.Process))
}

func program(t testing.TB) string {
	t.Helper()
	name := cmp.Or(os.Getenv("HEIRMQ_TEST_REDIS"), "redis-server")
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("HEIRMQ_TEST_STRICT") != "" {
		t.Fatalf("%s is not installed", name)
	} else if err != nil {
		t.Skipf("%s is not installed", name)
	}
	return path
}

// usedPorts keeps the port of a stopped server from going to a parallel test.
var usedPorts sync.Map

// freePort stays below the ports that the system hands out, so that no outgoing
// connection takes the port while its server restarts.
func freePort(t testing.TB) int {
	t.Helper()
	for range 1000 {
		port := 12000 + rand.IntN(20000)
		if _, used := usedPorts.LoadOrStore(port, true); used {
			continue
		}
		if listener, err := net.Listen("tcp", loopback(port)); err == nil {
			check(t, listener.Close())
			return port
		}
	}
	t.Fatal("no port is free")
	return 0
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
