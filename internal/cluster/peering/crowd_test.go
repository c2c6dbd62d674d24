package peering

import (
	"testing"
	"time"
)

func TestOnlyACrowdIsMadeToWait(t *testing.T) {
	var c crowd
	for i, step := range []struct {
		clients, peers int
		want           time.Duration
	}{
		{1, 2, 0},
		{2, 2, 2 * time.Millisecond},
		{1, 2, 0},
		{20, 0, 0},
		{20, 2, 20 * time.Millisecond},
		{1, 2, 20 * time.Millisecond},
		{20, 255, maxPause},
		{128, 2, 0},
	} {
		if got := c.pause(step.clients, step.peers); got != step.want {
			t.Errorf("step %d: got %v, want %v", i, got, step.want)
		}
	}
}

func TestPausesEndInStep(t *testing.T) {
	const ms = time.Millisecond
	for began, want := range map[time.Duration]time.Duration{10 * ms: 50 * ms, 29 * ms: 50 * ms, 31 * ms: 90 * ms} {
		if got := began + inStep(time.Unix(0, int64(began)), 40*ms, 10*ms); got != want {
			t.Errorf("a pause from %v ends at %v; want %v", began, got, want)
		}
	}
}
