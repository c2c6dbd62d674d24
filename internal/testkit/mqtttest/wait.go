// Package mqtttest owns what end-to-end tests are made of: a broker in this process
// ([Start]) or in its own ([Serve]), a cluster ([ServeCluster]), a scripted [Client],
// other programs ([Run]) and certificates. Everything stops when its test ends, and
// anything unexpected fails that test.
package mqtttest

import (
	"testing"
	"time"
)

// Patience bounds every wait. Only a failing test uses it up.
const Patience = 20 * time.Second

const pollInterval = 5 * time.Millisecond

// Eventually waits until condition holds. If it never does, the test fails with "timed out
// waiting for", followed by what.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

// Await returns the next value of a channel.
func Await[T any](t testing.TB, what string, values <-chan T) T {
	t.Helper()
	select {
	case value := <-values:
		return value
	case <-time.After(Patience):
	}
	t.Fatalf("timed out waiting for %s", what)
	return *new(T)
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
