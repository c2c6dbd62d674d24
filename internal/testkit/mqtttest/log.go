package mqtttest

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A Log collects a broker's or a program's output. Its end is shown if the
// test fails.
type Log struct {
	t    testing.TB
	mu   sync.Mutex
	text strings.Builder
}

const (
	shownLines     = 40
	shownLineBytes = 400
)

// NewLog returns an empty log, which a failed test shows under name.
func NewLog(t testing.TB, name string) *Log {
	l := &Log{t: t}
	t.Cleanup(func() {
		if lines := l.Lines(); t.Failed() && len(lines) > 0 {
			var end strings.Builder
			for _, line := range lines[max(0, len(lines)-shownLines):] {
				fmt.Fprintf(&end, "\n%.*s", shownLineBytes, line)
			}
			t.Logf("the end of %s:%s", name, &end)
		}
	})
	return l
}

func (l *Log) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(data)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Lines returns the whole lines so far that hold every one of parts.
func (l *Log) Lines(parts ...string) (found []string) {
	for line := range strings.Lines(l.String()) {
		line, whole := strings.CutSuffix(line, "\n")
		if whole && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			found = append(found, line)
		}
	}
	return found
}

// Await returns the first line that holds every one of parts, once there is one.
func (l *Log) Await(parts ...string) string {
	l.t.Helper()
	return l.AwaitCount(1, parts...)[0]
}

// AwaitCount is [Log.Lines], once that finds at least count.
func (l *Log) AwaitCount(count int, parts ...string) (found []string) {
	l.t.Helper()
	Eventually(l.t, fmt.Sprintf("%d of the lines to hold %q", count, parts), func() bool {
		found = l.Lines(parts...)
		return len(found) >= count
	})
	return found
}
