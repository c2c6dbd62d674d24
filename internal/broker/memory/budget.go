package memory

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A Budget is one process's max-memory, which its brokers and servers share. It is safe for
// concurrent use, and its mutexes are leaves.
type Budget struct {
	limit     atomic.Int64
	inCluster bool
	// lasting is the last census's, with the changes since. grown is what traffic may have gained.
	lasting [kinds]atomic.Int64
	grown   atomic.Int64
	reading atomic.Pointer[reading]
	buffers buffers
	steps   [stepKinds]atomic.Uint64

	wanted chan struct{}
	// ended is closed once no more censuses are taken.
	ended chan struct{}

	mu      sync.Mutex
	members []Member
}

// A reading is the traffic that a census has found, and what follows from it.
type reading struct {
	traffic int64
	// Another census is due when traffic may have grown by countAfter. From holdAfter on, owed
	// messages may have passed their share.
	countAfter, holdAfter int64
}

// NewBudget returns one that takes no census until Run.
func NewBudget(limit Limit, inCluster bool) *Budget {
	b := &Budget{inCluster: inCluster, wanted: make(chan struct{}, 1), ended: make(chan struct{})}
	b.limit.Store(int64(limit))
	b.record(0)
	return b
}

// MaxBytes is max-memory.
func (b *Budget) MaxBytes() int64 { return b.limit.Load() }

// Limit is max-memory, less what a node keeps free for the batches that pass between it and its
// replicas, and for their stores. No census counts those.
func (b *Budget) Limit() Limit {
	const mostReserved = 256 << 20
	limit := Limit(b.limit.Load())
	if b.inCluster {
		limit -= min(limit/4, mostReserved)
	}
	return limit
}

// SetLimit is for a reload.
func (b *Budget) SetLimit(limit Limit) {
	b.limit.Store(int64(limit))
	b.WantCensus()
}

func (b *Budget) held() (held Lasting) {
	for kind := range held {
		held[kind] = max(b.lasting[kind].Load(), 0)
	}
	return held
}

// Bytes is what is held, with traffic as the last census found it.
func (b *Budget) Bytes() int64 {
	return b.held().total() + b.reading.Load().traffic + b.buffers.bytes.Load()
}

// used is Bytes, as far as that counts against traffic.
func (b *Budget) used(traffic int64) int64 {
	return b.Limit().counted(b.held()) + traffic + b.buffers.bytes.Load()
}

func (b *Budget) record(traffic int64) {
	limit := b.Limit()
	r := &reading{traffic: traffic, holdAfter: max(limit.backlogRoom(b.held()), 0) + limit.part(5)}
	r.countAfter = max(min(r.holdAfter, limit.mark(Holding)-b.used(traffic))/2, limit.part(1))
	b.reading.Store(r)
}

// Level goes by the last census, unless the estimate says that work must wait for the next.
func (b *Budget) Level() Level {
	limit, r, grown := b.Limit(), b.reading.Load(), b.grown.Load()
	used := b.used(r.traffic)
	if estimate := max(used, limit.mark(Holding)-r.holdAfter) + grown; estimate >= limit.mark(Holding) {
		return limit.levelOf(estimate)
	}
	return min(limit.levelOf(used), Slowing)
}

// Grow adds to the estimate of traffic. What is known to have been freed may be taken off.
func (b *Budget) Grow(bytes int64) {
	if b.grown.Add(bytes) >= b.reading.Load().countAfter {
		b.WantCensus()
	}
}

// Change notes that lasting state has come or gone. The next census mends what is not told.
func (b *Budget) Change(kind Kind, bytes int64) {
	if bytes != 0 {
		b.lasting[kind].Add(bytes)
	}
}

// Admits reports whether a share has room for more.
func (b *Budget) Admits(share Share, bytes int64) bool {
	return bytes <= 0 || bytes <= b.Limit().room(share, b.held())
}

// OwedFull reports whether the backlogs that are only in memory have used their share. With
// perhaps, which is for what can wait for the next census, it is enough that they may have.
func (b *Budget) OwedFull(perhaps bool) bool {
	room := b.Limit().backlogRoom(b.held())
	return room <= 0 || perhaps && room <= b.grown.Load()
}

// OwedAllowance is how much a consumer may then be owed.
func (b *Budget) OwedAllowance() int64 { return b.Limit().owedAllowance(b.held()) }

// Headroom is how much traffic may be added at once, with no look at the level in between.
func (b *Budget) Headroom() int64 { return b.Limit().mark(Over) - b.used(b.reading.Load().traffic) }

// WantCensus has one taken soon. It never blocks.
func (b *Budget) WantCensus() {
	select {
	case b.wanted <- struct{}{}:
	default:
	}
}

// Await slows a publisher that has a goroutine of its own and holds no lock, for what it has added.
func (b *Budget) Await(ctx context.Context, debtBytes int64) error {
	level := b.Level()
	if level < Stopped && b.Limit().Pause(level, debtBytes) == 0 {
		return nil
	}
	b.Count(Slowed, 1)
	for begun := time.Now(); ; level = b.Level() {
		wait := busyRest
		if level < Stopped {
			wait = min(wait, b.Limit().Pause(level, debtBytes)-time.Since(begun))
		}
		if wait <= 0 {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-b.ended:
			return nil
		case <-time.After(wait):
		}
	}
}
