package stats

import (
	"math/bits"
	"sync/atomic"
	"time"
)

// Buckets is the number of a Histogram's buckets. The last has no upper bound.
const Buckets = 13

// Bound is the longest time in a bucket: a millisecond in the first, and four times as long in each next.
func Bound(bucket int) time.Duration { return time.Millisecond << (2 * bucket) }

// A Histogram counts times. Each is in one bucket only.
type Histogram struct {
	Counts       [Buckets]uint64
	Microseconds uint64 // their sum
}

// Observe counts one. A negative time, as two nodes' clocks can give, counts as the least.
func (h *Histogram) Observe(d time.Duration) {
	microseconds := uint64(max(d/time.Microsecond, 1))
	h.Counts[min((bits.Len64((microseconds-1)/1000)+1)/2, Buckets-1)]++
	h.Microseconds += microseconds
}

// A sharedHistogram needs no lock.
type sharedHistogram struct {
	counts       [Buckets]atomic.Uint64
	microseconds atomic.Uint64
}

func (s *sharedHistogram) absorb(h *Histogram) {
	if h.Microseconds == 0 {
		return
	}
	for i := range h.Counts {
		move(&s.counts[i], &h.Counts[i])
	}
	move(&s.microseconds, &h.Microseconds)
}

func (s *sharedHistogram) load() (h Histogram) {
	for i := range h.Counts {
		h.Counts[i] = s.counts[i].Load()
	}
	h.Microseconds = s.microseconds.Load()
	return h
}
