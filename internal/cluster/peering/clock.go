package peering

import (
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// stamp returns one that is later than any that this node has made or seen.
func (w *worker) stamp() wire.Stamp {
	p := w.p
	raise(&p.clock, int64(p.broker.Now())+p.lead.Load())
	return wire.Stamp{Time: message.Time(p.clock.Add(1)), Shard: p.broker.Shard()}
}

// raiseClock sets the clock forward, and lets it run on from there. So all nodes keep the time
// of the one that is furthest ahead, to within the time that a frame takes, and a change is
// stamped later than an earlier one of which its node has yet to hear.
func (p *Peering) raiseClock(least message.Time) {
	if p.clock.Load() < int64(least) {
		raise(&p.lead, int64(least-p.broker.Now()))
		raise(&p.clock, int64(least))
	}
}

func raise(value *atomic.Int64, least int64) {
	for old := value.Load(); old < least && !value.CompareAndSwap(old, least); old = value.Load() {
		continue
	}
}

func (w *worker) clocks() wire.Clocks {
	if p := w.p; p.stage != serving { // after a restart, these may be all that is left of the latest stamps
		for _, until := range p.tables.heard {
			p.raiseClock(until)
		}
	}
	return wire.Clocks{Time: w.stamp().Time, Order: w.p.broker.LastSeq(), Term: w.p.broker.LastTerm()}
}

func (w *worker) setClocks(other wire.Clocks) {
	w.p.raiseClock(other.Time)
	w.p.broker.SkipSeq(other.Order)
	w.p.broker.SkipTerm(other.Term)
}
