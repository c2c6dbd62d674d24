// Package deadline owns the one heap of all the broker's deadlines. It reads no clock
// and starts no goroutine.
package deadline

import (
	"container/heap"
	"sync"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A Timer is a place in a Heap. It costs far less than one of the runtime's, which
// matters since there are two for each client. Its zero value is stopped.
type Timer[Owner any] struct {
	// Owner is for whoever takes the timer when it is due.
	Owner Owner
	when  message.Time // zero when it is not in the heap
	index int
}

type byTime[Owner any] []*Timer[Owner]

func (h byTime[Owner]) Len() int           { return len(h) }
func (h byTime[Owner]) Less(i, j int) bool { return h[i].when < h[j].when }

func (h byTime[Owner]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *byTime[Owner]) Push(item any) {
	t := item.(*Timer[Owner])
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *byTime[Owner]) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return t
}

// A Heap orders timers. It is safe for concurrent use, and its mutex is a leaf.
type Heap[Owner any] struct {
	mu     sync.Mutex
	timers byTime[Owner]
	nearer chan struct{}
}

// NewHeap returns an empty one.
func NewHeap[Owner any]() *Heap[Owner] { return &Heap[Owner]{nearer: make(chan struct{}, 1)} }

// Nearer fires when the first deadline has come nearer.
func (h *Heap[Owner]) Nearer() <-chan struct{} { return h.nearer }

// Set moves a timer to when; zero stops it.
func (h *Heap[Owner]) Set(t *Timer[Owner], when message.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.move(t, when)
}

// Advance makes a timer fire no later than when.
func (h *Heap[Owner]) Advance(t *Timer[Owner], when message.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.move(t, message.Earliest(t.when, when))
}

func (h *Heap[Owner]) move(t *Timer[Owner], when message.Time) {
	was := t.when
	if when == was {
		return
	}
	if when != 0 && (len(h.timers) == 0 || when < h.timers[0].when) {
		select {
		case h.nearer <- struct{}{}:
		default:
		}
	}
	switch t.when = when; {
	case was == 0:
		heap.Push(&h.timers, t)
	case when == 0:
		heap.Remove(&h.timers, t.index)
	default:
		heap.Fix(&h.timers, t.index)
	}
}

// Take stops and returns a timer that is due, or nil.
func (h *Heap[Owner]) Take(now message.Time) *Timer[Owner] {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.timers) == 0 || !h.timers[0].when.Passed(now) {
		return nil
	}
	t := h.timers[0]
	h.move(t, 0)
	return t
}

// First is the nearest deadline, or zero.
func (h *Heap[Owner]) First() message.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.timers) == 0 {
		return 0
	}
	return h.timers[0].when
}
