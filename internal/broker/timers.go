package broker

import (
	"time"

	"github.com/heirmq/heirmq/internal/broker/deadline"
)

const (
	// timerSlack gathers deadlines that are close together, so that the state
	// lock is taken for them once. A timer is never early.
	timerSlack = 10 * time.Millisecond
	// timersAtOnce bounds how long the state lock is held for them.
	timersAtOnce = 256
)

// An alarm is the owner of a timer. Its due runs under the exclusive state lock.
type alarm interface{ due(*Worker) }

// A Timer is a place in the broker's heap of deadlines.
type Timer = deadline.Timer[alarm]

type alarmFunc func(*Worker)

func (f alarmFunc) due(w *Worker) { f(w) }

// NewTimer returns a stopped timer that calls due under the exclusive state lock.
func NewTimer(due func(*Worker)) *Timer { return &Timer{Owner: alarmFunc(due)} }

// Timers is where timers are set.
func (b *Broker) Timers() *deadline.Heap[alarm] { return b.timers }

func (b *Broker) fireTimers(w *Worker) {
	for range timersAtOnce {
		t := b.timers.Take(w.now)
		if t == nil {
			return
		}
		if !b.closed {
			t.Owner.due(w)
		}
	}
}
