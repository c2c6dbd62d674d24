package mqtttest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/hang"
)

// build is set by Main, which alone outlives every test and can clean up.
var build func() (path string, err error)

// Main is the TestMain of a package whose tests run the heirmq command.
func Main(m *testing.M) {
	folder, err := os.MkdirTemp("", "heirmq-test-")
	if err != nil {
		panic(err)
	}
	defer func() { _ = os.RemoveAll(folder) }()
	build = sync.OnceValues(func() (string, error) {
		if path := os.Getenv(commandVariable); path != "" {
			return path, nil
		}
		// Built as the test was, the packages are in Go's cache already.
		info, _ := debug.ReadBuildInfo()
		race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
		path := filepath.Join(folder, "heirmq.exe") // Windows needs the suffix
		output, err := exec.Command("go", "build", fmt.Sprint("-race=", race), "-buildvcs=false", "-ldflags=-s -w",
			"-o", path, "github.com/heirmq/heirmq/cmd/heirmq").CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("building heirmq: %w\n%s", err, output)
		}
		return path, nil
	})
	m.Run()
}

// Command prepares a run of the real heirmq command, which is built once.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	if build == nil {
		t.Fatal("the package's TestMain must call mqtttest.Main")
	}
	path, err := build()
	Check(t, err)
	command := exec.Command(path, args...)
	command.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "HEIRMQ_") })
	command.Env = append(command.Env, "GORACE=atexit_sleep_ms=0")
	return command
}

// A Server is "heirmq serve" in a process of its own. Its log is Stderr, which
// starts afresh with each restart. Under [Spread] it is several nodes: Kill and
// Restart act on them all, and the rest of Process on the first.
type Server struct {
	Endpoints
	*Process
	// Name is set for a node of a [Cluster].
	Name string
	// Data is its data folder.
	Data string
	// Disk, if it is set before a start, can make the process's syncs hang.
	Disk *hang.Disk

	flags  []string
	spread *Cluster
}

// Serve runs "heirmq serve" on free ports and in a new folder, and returns once
// clients can connect. Flags override those settings, but must leave the log as
// text, at info level or below, and HTTP on.
func Serve(t testing.TB, flags ...string) *Server {
	t.Helper()
	if redis := spreadRedis(); redis != "" {
		s := &Server{spread: ServeCluster(t, redis, spreadNodes, flags...)}
		s.followNodes()
		return s
	}
	s := &Server{Endpoints: Endpoints{t: t}, Data: t.TempDir(), flags: flags}
	s.Restart()
	return s
}

func (s *Server) followNodes() {
	first := s.spread.Nodes[0]
	s.Endpoints, s.Process, s.Data = *s.spread.Running(), first.Process, first.Data
}

// Kill ends the server as kill -9 does, if it is running, and waits for that.
func (s *Server) Kill() {
	if s.spread != nil {
		s.spread.Kill(s.spread.Nodes...)
	} else if s.Process != nil {
		s.Process.Kill()
	}
}

// Terminate shuts the server down with SIGTERM, and expects exit status 0.
func (s *Server) Terminate() {
	s.Endpoints.t.Helper()
	s.Signal(syscall.SIGTERM)
	s.Succeed()
}

// Restart kills the server if it is running, and starts it on the same folder,
// with new ports. Flags are added to those that it had.
func (s *Server) Restart(flags ...string) {
	s.Endpoints.t.Helper()
	if s.spread != nil {
		for _, node := range s.spread.Nodes {
			node.AddFlags(flags...)
		}
		s.spread.Restart(s.spread.Nodes...)
		s.followNodes()
		return
	}
	s.Kill()
	s.AddFlags(flags...)
	s.launch()
	s.awaitListeners()
}

func (s *Server) launch() {
	t := s.Endpoints.t
	t.Helper()
	s.HTTP = "" // until the new port is known
	s.data = s.Data
	start := (*exec.Cmd).Start
	if s.Disk != nil {
		start = s.Disk.Start
	}
	s.Process = runCommand(t, serveCommand(t, s.Data, s.flags), start)
}

// AddFlags changes the settings of the server's later starts.
func (s *Server) AddFlags(flags ...string) { s.flags = slices.Concat(s.flags, flags) }

func serveCommand(t testing.TB, data string, flags []string) *exec.Cmd {
	t.Helper()
	command := Command(t, append([]string{"serve"}, flags...)...)
	command.Env = append(command.Env, "HEIRMQ_LISTEN=mqtt://"+anyPort, "HEIRMQ_HTTP="+anyPort, "HEIRMQ_DATA="+data)
	return command
}

// Refuse runs "heirmq serve" as [Serve] does, expects it to fail, and returns its log.
func Refuse(t testing.TB, flags ...string) string {
	t.Helper()
	process := RunCommand(t, serveCommand(t, t.TempDir(), flags))
	if process.Wait() == 0 {
		t.Fatal("heirmq ended with exit status 0")
	}
	return process.Stderr.String()
}

func (s *Server) awaitListeners() {
	t := s.Endpoints.t
	t.Helper()
	Eventually(t, "heirmq to serve", func() bool { return s.Exited() || s.findListeners() })
	if s.Exited() {
		t.Fatalf("heirmq did not start: exit status %d", s.Wait())
	}
}

// findListeners takes the addresses from the log, and reports whether they are there yet.
func (s *Server) findListeners() bool {
	urls := func(message string) (found []string) {
		for _, line := range s.Stderr.Lines(message, " url=") {
			_, rest, _ := strings.Cut(line, " url=")
			found = append(found, strings.Trim(strings.Fields(rest)[0], `"`))
		}
		return found
	}
	operators := urls(`msg="serving HTTP"`)
	if len(operators) == 0 {
		return false
	}
	s.Listeners, s.HTTP = urls("msg=listening"), operators[0]
	s.Web = strings.Join(urls(`msg="serving applications"`), "")
	return true
}
