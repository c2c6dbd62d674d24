package cluster

import (
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	patience = 30 * time.Second
	// shortLease is for nodes whose leases are meant to end, and longLease for the
	// others: whatever they learn within patience, the control log has told them.
	shortLease = 600 * time.Millisecond
	longLease  = 6 * time.Minute
	// usualLease is for nodes that must renew, but never be declared down.
	usualLease = 3 * time.Second
)

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(2 * time.Millisecond) {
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

// A logBook is a node's log, which a failing test shows.
type logBook struct {
	mutex sync.Mutex
	text  strings.Builder
}

func (l *logBook) Write(line []byte) (int, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.text.Write(line)
}

func (l *logBook) String() string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.text.String()
}
