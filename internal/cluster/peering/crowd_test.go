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
