package simulation

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// moveAway is the model of session moves. A promoted or draining shard gives its records to one
// that is up, deletes them once that one has confirmed them, and then retires.
func (s *incarnation) moveAway(state *metadata.State) {
	if !s.serving() || s.wants != metadata.Up || s.emptied || s.movingTo != nil && !s.movingTo.over {
		return
	}
	if s.stormy && !s.sealed && s.chance(0.5) { // Clients go on using it for a while.
		return
	}
	var targets []*incarnation
	for i := range state.Shards {
		shard := &state.Shards[i]
		target := s.running[incarnationID{shard.ID, shard.Incarnation}]
		if target != nil && target.promotion == nil && target.holdsData() && !target.draining && target.serving() && s.talksTo(target) {
			targets = append(targets, target)
		}
	}
	if s.sealed = s.sealed || len(targets) > 0; len(targets) == 0 || len(s.unconfirmed) > 0 {
		return
	}
	target, moved := pick(s.world, targets...), s.store.records
	if local := slices.IndexFunc(targets, func(t *incarnation) bool { return t.process == s.process }); local >= 0 {
		target = targets[local]
	}
	s.movingTo = target
	since := s.ledger.mark()
	target.commit(target.store.records.plus(moved), func() {
		s.note("shard %d has moved %d records into %d", s.shard, moved.count(), target.shard)
		s.ledger.move(move{moved, s.shard, target.shard, target.listed.Required}, since)
		if s.draining && target.listed.Required == 1 {
			s.ledger.settleForOne(target.shard)
		}
		s.retire(target)
	})
}

func (s *incarnation) retire(target *incarnation) {
	s.after(s.latency(), func() {
		switch {
		case s.over || s.movingTo != target:
		case !joined(s.node, target.node):
			s.after(s.lease/4, func() { s.retire(target) })
		default:
			s.emptied = true
			s.commit(records{}, func() {
				s.wants = metadata.Removed
				s.reviewSoon()
			})
		}
	})
}

// publish is the clients, which write numbered records to any shard that serves and has a disk.
func (w *world) publish() {
	w.after(w.between(0, w.lease/pick[time.Duration](w, 3, 10, 40)), w.publish)
	p := pick(w, w.nodes...).process
	if p == nil || p.paused || !p.holdsData() || len(p.shards) == 0 {
		return
	}
	s := pick(w, p.shards...)
	if !s.serving() || s.sealed || s.ledger.written == maxRecords || len(s.unconfirmed) > 4 {
		return
	}
	s.checkServing()
	record, since := s.ledger.written, s.ledger.mark()
	s.ledger.written++
	s.commit(s.store.records.plus(only(record)), func() { s.acknowledge(record, since) })
}
