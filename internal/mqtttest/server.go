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
	"testing"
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
// starts afresh with each restart.
type Server struct {
	Endpoints
	*Process
	// Data is its data folder.
	Data string

	flags []string
}

// Serve runs "heirmq serve" on free ports and in a new folder, and returns once
// clients can connect. Flags override those settings, but must leave the log as
// text, at info level or below, and HTTP on.
func Serve(t testing.TB, flags ...string) *Server {
	t.Helper()
	s := &Server{Endpoints: Endpoints{t: t}, Data: t.TempDir(), flags: flags}
	s.Restart()
	return s
}

// Restart kills the server if it is running, and starts it on the same folder,
// with new ports. Flags are added to those that it had.
func (s *Server) Restart(flags ...string) {
	t := s.Endpoints.t
	t.Helper()
	if s.Process != nil {
		s.Kill()
	}
	s.flags = slices.Concat(s.flags, flags)
	command := Command(t, append([]string{"serve"}, s.flags...)...)
	command.Env = append(command.Env, "HEIRMQ_LISTEN=mqtt://"+anyPort, "HEIRMQ_HTTP="+anyPort, "HEIRMQ_DATA="+s.Data)
	s.Process = RunCommand(t, command)

	urls := func(message string) (found []string) {
		for _, line := range s.Stderr.Lines(message, " url=") {
			_, rest, _ := strings.Cut(line, " url=")
			found = append(found, strings.Trim(strings.Fields(rest)[0], `"`))
		}
		return found
	}
	const serving = `msg="serving HTTP"`
	Eventually(t, "heirmq to serve", func() bool { return s.Exited() || len(urls(serving)) > 0 })
	if s.Exited() {
		t.Fatalf("heirmq did not start: exit status %d", s.Wait())
	}
	s.Listeners, s.HTTP = urls("msg=listening"), urls(serving)[0]
}
