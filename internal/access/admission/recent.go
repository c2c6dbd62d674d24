package admission

import "github.com/hashicorp/golang-lru/v2/simplelru"

// maxRecent bounds each kind of state that outlives a connection. Past it the
// oldest is forgotten, which can only make a limit lenient.
const maxRecent = 65_536

// recent is such state. Its keys are seeded hashes, because a name may be 64 KiB long.
type recent[V any] struct{ *simplelru.LRU[uint64, V] }

func newRecent[V any]() recent[V] {
	entries, _ := simplelru.NewLRU[uint64, V](maxRecent, nil) // fails only for a size below 1
	return recent[V]{entries}
}

func (r recent[V]) removeIf(stale func(V) bool) {
	for _, key := range r.Keys() {
		if value, _ := r.Peek(key); stale(value) {
			r.Remove(key)
		}
	}
}
