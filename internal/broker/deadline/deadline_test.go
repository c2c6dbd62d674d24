package deadline

import (
	"slices"
	"testing"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

func TestTimersAreTakenInOrderWhenDue(t *testing.T) {
	h, timers := NewHeap[int](), make([]Timer[int], 5)
	for i := range timers {
		timers[i].Owner = i
		h.Set(&timers[i], message.Time(10*(i+1)))
	}
	h.Set(&timers[0], 100)
	h.Set(&timers[1], 0)
	h.Advance(&timers[2], 90)
	h.Advance(&timers[4], 5)
	var got []int
	for due := h.Take(60); due != nil; due = h.Take(60) {
		got = append(got, due.Owner)
	}
	if !slices.Equal(got, []int{4, 2, 3}) || h.First() != 100 {
		t.Errorf("took %v, and the next is at %d", got, h.First())
	}
}

func TestOnlyANearerDeadlineIsSignalled(t *testing.T) {
	h := NewHeap[int]()
	for _, step := range []struct {
		when message.Time
		want bool
	}{{20, true}, {30, false}, {0, false}, {10, true}} {
		h.Advance(new(Timer[int]), step.when)
		got := len(h.Nearer()) > 0
		if got {
			<-h.Nearer()
		}
		if got != step.want {
			t.Errorf("a deadline at %d: signalled %v", step.when, got)
		}
	}
}
