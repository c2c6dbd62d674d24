package store

import (
	"sync"
	"time"
)

// A Watch tells how long the stores that share it have been waiting for their disk.
type Watch struct {
	mu    sync.Mutex
	since map[*Store]time.Time
}

// Longest returns how long the oldest write that has not returned has lasted. A nil Watch has none.
func (w *Watch) Longest() (longest time.Duration) {
	if w == nil {
		return 0
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, since := range w.since {
		longest = max(longest, time.Since(since))
	}
	return longest
}

// begin and end go around a write or a sync of a store's writer.
func (w *Watch) begin(s *Store) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.since == nil {
		w.since = make(map[*Store]time.Time)
	}
	w.since[s] = time.Now()
}

func (w *Watch) end(s *Store) {
	if w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.since, s)
	}
}
