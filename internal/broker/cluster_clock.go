package broker

import (
	"cmp"

	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// stamp returns one that is later than any that this node has made or seen.
func (w *Worker) stamp() wire.Stamp {
	clock := &w.broker.cluster.clock
	raise(clock, int64(w.now))
	return wire.Stamp{Time: message.Time(clock.Add(1)), Shard: w.broker.shard}
}

func raise[T cmp.Ordered](counter interface {
	Load() T
	CompareAndSwap(old, next T) bool
}, least T) {
	for old := counter.Load(); old < least && !counter.CompareAndSwap(old, least); old = counter.Load() {
		continue
	}
}

func (w *Worker) clocks() wire.Clocks {
	b := w.broker
	return wire.Clocks{Time: w.stamp().Time, Order: b.lastSeq.Load(), Term: b.estates.registry.LastTerm()}
}

func (w *Worker) setClocks(other wire.Clocks) {
	b := w.broker
	raise(&b.cluster.clock, int64(other.Time))
	raise(&b.lastSeq, other.Order)
	b.estates.registry.SkipTo(other.Term)
}
