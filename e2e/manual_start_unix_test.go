//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A terminal is one shell into which a page's examples are typed unchanged. Its
// home folder and environment lead the commands to the test's broker.
type terminal struct {
	t        *testing.T
	broker   *mqtttest.Server
	examples []mqtttest.Example
	home     string
	keys     io.Writer
	shell    *mqtttest.Process
	// shown is all that the page says the shell has printed so far.
	shown string
}

func openTerminal(t *testing.T, page string) *terminal {
	t.Parallel()
	mqtttest.Need(t, "mosquitto_sub")
	term := &terminal{t: t, broker: mqtttest.Serve(t), examples: mqtttest.ShellExamples(t, page), home: t.TempDir()}
	mqtttest.Check(t, os.Symlink(mqtttest.Command(t).Path, filepath.Join(term.home, "heirmq")))

	command := exec.Command(mqtttest.Need(t, "sh"), "-e")
	command.Dir, command.SysProcAttr = term.home, &syscall.SysProcAttr{Setpgid: true}
	command.Env = []string{"PATH=" + term.home + ":" + os.Getenv("PATH"), "XDG_CONFIG_HOME=" + term.home, "GORACE=atexit_sleep_ms=0", "TZ=UTC"}
	keys, err := command.StdinPipe()
	mqtttest.Check(t, err)
	term.keys, term.shell = keys, mqtttest.RunCommand(t, command)
	t.Cleanup(func() { _ = syscall.Kill(-term.shell.PID(), syscall.SIGKILL) })
	term.findBroker()
	return term
}

func (term *terminal) findBroker() {
	host, port := term.broker.HostPort()
	for _, program := range []string{"mosquitto_sub", "mosquitto_pub"} {
		mqtttest.Check(term.t, os.WriteFile(filepath.Join(term.home, program), fmt.Appendf(nil, "-h %s\n-p %s\n", host, port), 0o600))
	}
	term.enter("export HEIRMQ_SERVER=" + term.broker.HTTP)
}

// enter types commands, and returns once they have run.
func (term *terminal) enter(commands string) {
	term.t.Helper()
	const prompt = "[ready]"
	earlier := len(term.shell.Stderr.Lines(prompt))
	_, err := fmt.Fprintf(term.keys, "%s\necho '%s' >&2\n", commands, prompt)
	mqtttest.Check(term.t, err)
	term.shell.Stderr.AwaitCount(earlier+1, prompt)
}

// follow types the first example that holds words, and expects its output. In
// place of each "sleep 1", it waits for the next of the conditions.
func (term *terminal) follow(words string, conditions ...func(api.Status) bool) {
	term.t.Helper()
	index := slices.IndexFunc(term.examples, func(e mqtttest.Example) bool { return strings.Contains(e.Script, words) })
	if index < 0 {
		term.t.Fatalf("no example has %q", words)
	}
	example := term.examples[index]
	parts := strings.Split(example.Script, "sleep 1;")
	expectSame(term.t, "the number of pauses", len(parts)-1, len(conditions))
	for i, part := range parts {
		if i > 0 {
			term.await(conditions[i-1])
		}
		term.enter(part)
	}
	term.shown += example.Output
	mqtttest.Eventually(term.t, "the output of "+example.Script, func() bool { return len(term.shell.Stdout.String()) >= len(term.shown) })
	expectSame(term.t, "the output", idAndTime.ReplaceAllString(term.shell.Stdout.String(), "ID TIME"), idAndTime.ReplaceAllString(term.shown, "ID TIME"))
}

// idAndTime is the part of a queued message's row that differs from run to run.
var idAndTime = regexp.MustCompile(`[0-9a-f]{16}  [0-9-]{10} [0-9:]{8} UTC`)

func (term *terminal) await(condition func(api.Status) bool) {
	term.t.Helper()
	mqtttest.Eventually(term.t, "the broker to catch up with the commands", func() bool {
		var status api.Status
		_, answer := term.broker.Request("GET", "/api/v1/status", "")
		return json.Unmarshal([]byte(answer), &status) == nil && condition(status)
	})
}

func bothSubscribed(s api.Status) bool { return s.Online == 2 && s.Subscriptions >= 2 }

func firstJobDone(s api.Status) bool { return s.MessagesSent == 1 && s.Queued == 0 }

func TestReadmeFailsOver(t *testing.T) {
	term := openTerminal(t, "../README.md")
	term.follow("$heir/standby", bothSubscribed, func(s api.Status) bool { return firstJobDone(s) && term.shell.Stdout.String() != "" })
}

func TestGettingStarted(t *testing.T) {
	term := openTerminal(t, "../docs/getting-started.md")
	term.follow("$heir/standby", bothSubscribed)
	term.await(firstJobDone)
	term.follow("kill -STOP")
	term.follow("kill -9 $worker")
	term.follow("kill $spare")

	term.follow("-m 21.5")
	term.broker.Restart()
	term.findBroker()
	term.follow("-C 1")
}
