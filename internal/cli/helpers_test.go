package cli

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// An operator types commands, in one environment.
type operator struct {
	t       *testing.T
	environ []string
	stdin   string
}

// operate starts a broker for a parallel test, and returns its operator.
func operate(t *testing.T, tweaks ...mqtttest.Tweak) (operator, *mqtttest.Broker) {
	t.Parallel()
	broker := mqtttest.Start(t, tweaks...)
	o := operatorOf(t, broker.HTTP)
	o.environ = append(o.environ, "HEIRMQ_DATA="+broker.Config.Data)
	return o, broker
}

func operatorOf(t *testing.T, server string) operator {
	return operator{t: t, environ: []string{"HEIRMQ_SERVER=" + server}}
}

func (o operator) piping(stdin string) operator {
	o.stdin = stdin
	return o
}

func (o operator) try(args ...string) (status int, stdout, stderr string) {
	var output, log strings.Builder
	root := rootCommand(o.environ)
	root.SetIn(strings.NewReader(o.stdin))
	root.SetContext(o.t.Context())
	status = execute(root, args, &output, &log)
	return status, output.String(), log.String()
}

// A screen is what a command printed, on both streams.
type screen struct {
	t    *testing.T
	text string
}

func (o operator) run(args ...string) screen {
	o.t.Helper()
	status, stdout, stderr := o.try(args...)
	if status != 0 {
		o.t.Fatalf("%q failed: %s", args, stderr)
	}
	return screen{o.t, stdout + stderr}
}

// fails expects nothing but one line of error, which holds want.
func (o operator) fails(want string, args ...string) {
	o.t.Helper()
	status, stdout, stderr := o.try(args...)
	if status != 1 || stdout != "" || !strings.HasPrefix(stderr, "heirmq: ") || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, want) {
		o.t.Errorf("%q: status %d, stdout %q, stderr %q; want one line with %q", args, status, stdout, stderr, want)
	}
}

// columns is the text with a | for each gap in a table.
func (s screen) columns() string { return regexp.MustCompile(`  +`).ReplaceAllString(s.text, "|") }

func (s screen) shows(parts ...string) screen {
	s.t.Helper()
	for _, part := range parts {
		if !strings.Contains(s.columns(), part) {
			s.t.Errorf("%q is missing from:\n%s", part, s.text)
		}
	}
	return s
}

func (s screen) lacks(part string) {
	s.t.Helper()
	if strings.Contains(s.columns(), part) {
		s.t.Errorf("%q should not be in:\n%s", part, s.text)
	}
}

func runJSON[T any](o operator, args ...string) (value T) {
	o.t.Helper()
	status, stdout, stderr := o.try(append([]string{"--json"}, args...)...)
	if err := json.Unmarshal([]byte(stdout), &value); status != 0 || err != nil {
		o.t.Fatalf("%q: status %d, %v, stdout %q, stderr %q", args, status, err, stdout, stderr)
	}
	return value
}
