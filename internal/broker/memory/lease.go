package memory

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// smallBytes is the most that a handshake or a usual request needs.
	smallBytes = 128 << 10
	// A lease on which less than progressBytes arrive within leasePatience goes to whoever needs the room.
	progressBytes = 32 << 10
	leasePatience = 2 * Patience
	// Large ones can wait longer, which spares a sender on a busy machine or a lossy link.
	largePatience = 5 * Patience
)

// buffers are all the leases. Each list has those that can be taken back, by their last progress.
type buffers struct {
	bytes atomic.Int64

	mu           sync.Mutex
	small, large list.List
	largeBytes   int64
}

// A Lease is room for a connection's buffers outside the sessions: a packet or a request that
// is arriving, a handshake, or output that is left at a close. Leases have a part of the budget
// of their own, and large ones cannot use all of it.
type Lease struct {
	budget *Budget
	evict  func()

	// Under the buffers' mutex.
	bytes, arrived int64
	since          time.Time
	list           *list.List
	place          *list.Element
	ended          bool
}

// NewLease returns an empty one. If it makes no progress while others need the room, it is ended
// and evict is called, which must not block. With a nil evict it lasts until End.
func (b *Budget) NewLease(evict func()) *Lease { return &Lease{budget: b, evict: evict} }

// Resize reports whether the lease now has so many bytes. It can always shrink, until it has ended.
func (l *Lease) Resize(bytes int64, now time.Time) (granted bool) {
	pool := &l.budget.buffers
	var evictions []func()
	pool.mu.Lock()
	for !l.ended {
		if granted = bytes <= l.bytes || l.fits(bytes); granted {
			l.set(bytes, now)
			break
		}
		idle := l.idleOther(bytes, now)
		if idle == nil {
			break
		}
		evictions = append(evictions, idle.evict)
		idle.end()
	}
	pool.mu.Unlock()
	for _, evict := range evictions {
		evict()
	}
	return granted
}

// bufferRoom keeps leases and lasting state together from slowing any publisher.
func (b *Budget) bufferRoom() int64 {
	limit := b.Limit()
	return min(limit.part(25), limit.mark(Slowing)-limit.part(2)-limit.counted(b.held()))
}

func (l *Lease) fits(bytes int64) bool {
	b := l.budget
	room, others := b.bufferRoom(), b.buffers.bytes.Load()-l.bytes
	if limit := b.Limit(); b.used(b.reading.Load().traffic) >= limit.mark(Holding) {
		return others+bytes <= limit.part(3)
	}
	if bytes <= smallBytes {
		return others+bytes <= room
	}
	otherLarge := b.buffers.largeBytes
	if l.bytes > smallBytes {
		otherLarge -= l.bytes
	}
	// Each leaves as much as it takes, so there is room for a smaller one. One may always go.
	return others+bytes+max(bytes, room/8) <= room || otherLarge == 0 && others <= room/2
}

// idleOther finds a lease to take back. Large ones do not take the half of the room that is the small ones'.
func (l *Lease) idleOther(bytes int64, now time.Time) *Lease {
	pool := &l.budget.buffers
	lists := []*list.List{&pool.large, &pool.small}
	if bytes > smallBytes && pool.bytes.Load()-pool.largeBytes <= l.budget.bufferRoom()/2 {
		lists = lists[:1]
	}
	patience := leasePatience
	if bytes > smallBytes {
		patience = largePatience
	}
	for _, leases := range lists {
		oldest := leases.Front()
		if oldest != nil && oldest == l.place {
			oldest = oldest.Next()
		}
		if oldest != nil && now.Sub(oldest.Value.(*Lease).since) >= patience {
			return oldest.Value.(*Lease)
		}
	}
	return nil
}

func (l *Lease) set(bytes int64, now time.Time) {
	pool := &l.budget.buffers
	pool.bytes.Add(bytes - l.bytes)
	if l.bytes > smallBytes {
		pool.largeBytes -= l.bytes
	}
	belongs := &pool.small
	if l.bytes = bytes; bytes > smallBytes {
		pool.largeBytes, belongs = pool.largeBytes+bytes, &pool.large
	}
	if bytes == 0 || l.evict == nil {
		belongs = nil
	}
	if belongs == l.list {
		return
	}
	if l.list != nil {
		l.list.Remove(l.place)
	}
	if l.list, l.place, l.since = belongs, nil, now; belongs != nil {
		l.place = belongs.PushBack(l)
	}
}

// Progress notes that more bytes have arrived.
func (l *Lease) Progress(bytes int, now time.Time) {
	pool := &l.budget.buffers
	pool.mu.Lock()
	defer pool.mu.Unlock()
	if l.arrived += int64(bytes); l.arrived >= progressBytes && l.list != nil {
		l.arrived, l.since = 0, now
		l.list.MoveToBack(l.place)
	}
}

// Renew is Resize for a new use, which counts as progress.
func (l *Lease) Renew(bytes int64, now time.Time) (granted bool) {
	l.Progress(progressBytes, now)
	return l.Resize(bytes, now)
}

// Keep has the lease last until End.
func (l *Lease) Keep() {
	l.budget.buffers.mu.Lock()
	defer l.budget.buffers.mu.Unlock()
	l.evict = nil
	l.set(l.bytes, l.since)
}

// Ended reports whether it has been given or taken back.
func (l *Lease) Ended() bool {
	l.budget.buffers.mu.Lock()
	defer l.budget.buffers.mu.Unlock()
	return l.ended
}

// End gives the room back for good. The lease may be nil, or have ended.
func (l *Lease) End() {
	if l != nil {
		l.budget.buffers.mu.Lock()
		defer l.budget.buffers.mu.Unlock()
		l.end()
	}
}

func (l *Lease) end() {
	l.set(0, time.Time{})
	l.ended = true
}
