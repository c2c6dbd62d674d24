package memory

import (
	"log/slog"
	"slices"
	"time"
)

// A Member is a broker that holds memory under a budget. It is called from one goroutine, with no lock held.
type Member interface {
	// CountMemory adds all that it holds to a census. From Paging on, it first pages out what it can.
	CountMemory(*Census, Level)
	// ResumeWork follows, and lets go on what has waited for memory, as far as the level allows.
	ResumeWork(Level)
}

// Join has a member counted until it leaves. It may be called once more after that.
func (b *Budget) Join(m Member) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.members = append(slices.Clip(b.members), m)
	b.WantCensus()
}

// Leave undoes Join.
func (b *Budget) Leave(m Member) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.members = slices.DeleteFunc(slices.Clone(b.members), func(other Member) bool { return other == m })
	b.WantCensus()
}

const (
	// A census is followed by a rest, which is longer after a long one. While memory is
	// plentiful, it only keeps the figure fresh for operators.
	easyRest, easyRestFactor = time.Second, 200
	busyRest, busyRestFactor = 20 * time.Millisecond, 4
)

// Run takes each census and acts on it, until stop is closed.
func (b *Budget) Run(stop <-chan struct{}, log *slog.Logger) {
	defer close(b.ended)
	var census Census
	var policy Policy
	var logged stepLog
	rest := time.NewTimer(0)
	defer rest.Stop()
	for {
		select {
		case <-stop:
			return
		case <-b.wanted:
		case <-rest.C:
		}
		begun := time.Now()
		level := b.tend(&census, &policy)
		took := time.Since(begun)
		if logged.write(b, log, begun); level >= Slowing {
			rest.Reset(max(busyRest, busyRestFactor*took))
		} else {
			rest.Reset(max(easyRest, easyRestFactor*took))
		}
		// However often one is wanted, the clients get most of the time.
		select {
		case <-stop:
			return
		case <-time.After(min(max(2*took, 2*time.Millisecond), Patience/4)):
		}
	}
}

func (b *Budget) tend(census *Census, policy *Policy) Level {
	b.mu.Lock()
	members := b.members
	b.mu.Unlock()

	// What changes while the census goes on stays in the estimate, whether or not it is seen.
	var before Lasting
	for kind := range before {
		before[kind] = b.lasting[kind].Load()
	}
	level, grown := b.Limit().levelOf(b.used(b.reading.Load().traffic)), b.grown.Load()
	census.begin(b.Limit())
	for _, m := range members {
		m.CountMemory(census, level)
	}
	for kind, bytes := range census.Lasting {
		b.lasting[kind].Add(bytes - before[kind])
	}
	b.record(census.Traffic)
	b.grown.Add(-grown)

	if used := b.used(census.Traffic); level < Paging && used >= b.Limit().mark(Paging) {
		b.WantCensus() // nobody is closed before paging has been tried
	} else {
		for _, c := range policy.Choose(b.Limit(), used-census.Leaving, census.Traffic-census.Leaving, census.clients, time.Now()) {
			c.Conn.CloseForMemory(c.Bytes)
			b.WantCensus()
		}
	}
	census.clients = nil
	level = b.Level()
	for _, m := range members {
		m.ResumeWork(level)
	}
	return level
}
