package admission

import (
	"hash/maphash"
	"sync"
	"time"
)

// An account is what one user or one address is using.
type account struct {
	key         uint64
	connections int
	connects    bucket

	// mu guards publishes. A user's is taken before an address's.
	mu        sync.Mutex
	publishes bucket
}

// A ledger holds the accounts of users, or those of addresses. The zero name has
// no account: it gets nil, which join and leave accept.
type ledger[Name comparable] struct {
	seed maphash.Seed
	live map[uint64]*account
	// idle accounts have no connection. They are kept so that reconnecting does
	// not refill a rate.
	idle recent[*account]
}

func newLedger[Name comparable]() ledger[Name] {
	return ledger[Name]{maphash.MakeSeed(), map[uint64]*account{}, newRecent[*account]()}
}

// open finds an account, or makes an idle one.
func (l *ledger[Name]) open(name Name) *account {
	var nobody Name
	if name == nobody {
		return nil
	}
	key := maphash.Comparable(l.seed, name)
	if found := l.live[key]; found != nil {
		return found
	}
	found, ok := l.idle.Get(key)
	if !ok {
		found = &account{key: key}
		l.idle.Add(key, found)
	}
	return found
}

func (l *ledger[Name]) join(a *account) {
	if a == nil {
		return
	}
	if a.connections++; a.connections == 1 {
		l.idle.Remove(a.key)
		l.live[a.key] = a
	}
}

func (l *ledger[Name]) leave(a *account) {
	if a == nil {
		return
	}
	if a.connections--; a.connections == 0 {
		delete(l.live, a.key)
		l.idle.Add(a.key, a)
	}
}

func (l *ledger[Name]) sweep(now time.Time) {
	l.idle.removeIf(func(a *account) bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return a.connects.full(now) && a.publishes.full(now)
	})
}

// atLimit reports whether one more connection would be too many, given that one
// connection of the account leaving is about to close.
func (a *account) atLimit(limit int, leaving *account) bool {
	if a == nil || limit <= 0 {
		return false
	}
	if a == leaving {
		return a.connections > limit
	}
	return a.connections >= limit
}
