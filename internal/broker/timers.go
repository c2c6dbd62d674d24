package broker

import (
	"container/heap"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

const (
	// timerSlack gathers deadlines that are close together, so that the state
	// lock is taken for them once. A timer is never early.
	timerSlack = 10 * time.Millisecond
	// timersAtOnce bounds how long the state lock is held for them.
	timersAtOnce = 256
)

// A timer is a place in the broker's one heap of deadlines. It costs far less
// than one of the runtime's, and there are two for each client.
type timer struct {
	// owner's due runs under the exclusive state lock.
	owner interface{ due(*Worker) }
	when  message.Time // zero when it is not in the heap
	index int
}

type timerHeap []*timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].when < h[j].when }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timerHeap) Push(t any) {
	t.(*timer).index = len(*h)
	*h = append(*h, t.(*timer))
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return t
}

type timers struct {
	mu      sync.Mutex
	heap    timerHeap
	changed chan struct{} // the first deadline has come nearer
}

func (ts *timers) init() { ts.changed = make(chan struct{}, 1) }

// set moves a timer to when; zero stops it.
func (ts *timers) set(t *timer, when message.Time) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.move(t, when)
}

// advance makes a timer fire no later than when.
func (ts *timers) advance(t *timer, when message.Time) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.move(t, message.Earliest(t.when, when))
}

func (ts *timers) move(t *timer, when message.Time) {
	was := t.when
	if when == was {
		return
	}
	if when != 0 && (len(ts.heap) == 0 || when < ts.heap[0].when) {
		signal(ts.changed)
	}
	switch t.when = when; {
	case was == 0:
		heap.Push(&ts.heap, t)
	case when == 0:
		heap.Remove(&ts.heap, t.index)
	default:
		heap.Fix(&ts.heap, t.index)
	}
}

// take stops and returns a timer that is due, if there is one.
func (ts *timers) take(now message.Time) *timer {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if len(ts.heap) == 0 || !ts.heap[0].when.Passed(now) {
		return nil
	}
	t := ts.heap[0]
	ts.move(t, 0)
	return t
}

func (ts *timers) first() message.Time {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if len(ts.heap) == 0 {
		return 0
	}
	return ts.heap[0].when
}

func (b *Broker) runTimers() {
	alarm := time.NewTimer(time.Hour)
	defer alarm.Stop()
	for {
		alarm.Stop()
		if first := b.timers.first(); first != 0 {
			alarm.Reset(time.Duration(first.Add(timerSlack) - b.now()))
		}
		select {
		case <-b.stop:
			return
		case <-b.timers.changed:
		case <-alarm.C:
			b.exclusively(b.fireTimers)
		}
	}
}

func (b *Broker) fireTimers(w *Worker) {
	for range timersAtOnce {
		t := b.timers.take(w.now)
		if t == nil {
			return
		}
		if !b.closed {
			t.owner.due(w)
		}
	}
}

// signal wakes the goroutine that waits on a channel with room for one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
