package peering

import (
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// stamp returns one that is later than any that this node has made or seen.
func (w *worker) stamp() wire.Stamp {
	w.p.raiseClock(w.Now())
	return wire.Stamp{Time: message.Time(w.p.clock.Add(1)), Shard: w.p.broker.Shard()}
}

func (p *Peering) raiseClock(least message.Time) {
	for old := p.clock.Load(); old < int64(least) && !p.clock.CompareAndSwap(old, int64(least)); old = p.clock.Load() {
		continue
	}
}

func (w *worker) clocks() wire.Clocks {
	return wire.Clocks{Time: w.stamp().Time, Order: w.p.broker.LastSeq(), Term: w.p.broker.LastTerm()}
}

func (w *worker) setClocks(other wire.Clocks) {
	w.p.raiseClock(other.Time)
	w.p.broker.SkipSeq(other.Order)
	w.p.broker.SkipTerm(other.Term)
}
