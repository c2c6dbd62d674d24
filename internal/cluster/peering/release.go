package peering

import (
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster"
)

// maxEnded bounds the client ids that wait to be released. Any more stay in the directory, where
// they cost a question to this node when their clients come back, until its next start.
const maxEnded = 1 << 20

// A release takes the shard off the lists of client ids that it is done with. That waits until
// what the clients have published has arrived, and until the ends of their sessions are stored.
type release struct {
	// ended wait for the next round, and flushing are in or past one.
	ended, flushing map[string]struct{}
	inRound         bool
	// stored is set if any of ended has been in the store. storedIn is the batch that ends those of flushing.
	stored   bool
	storedIn uint64
	// stubs counts the stubs of each client id.
	stubs map[string]int
}

// end notes that a session or a claim is over.
func (r *release) end(clientID string, stored bool) {
	if r.ended == nil {
		r.ended = make(map[string]struct{})
	}
	if r.stored = r.stored || stored; len(r.ended) < maxEnded {
		r.ended[clientID] = struct{}{}
	} else {
		delete(r.flushing, clientID)
	}
}

func (r *release) endStub(clientID string) {
	if r.stubs[clientID]--; r.stubs[clientID] == 0 {
		delete(r.stubs, clientID)
	}
	r.end(clientID, true)
}

func (w *worker) releaseIDs() {
	p, r := w.p, &w.p.listing.release
	commits := p.broker.Commits()
	if r.flushing != nil && !r.inRound && commits.Committed() >= r.storedIn && !p.anyLags() {
		for id := range r.flushing {
			if !p.holds(id) {
				p.listing.directory.Remove(id)
			}
		}
		r.flushing = nil
		p.listing.wake()
	}
	if r.flushing != nil || r.ended == nil {
		return
	}
	if r.stored && p.broker.Stores() {
		r.storedIn = commits.Open()
		w.NextCommit()
	}
	r.flushing, r.ended, r.stored, r.inRound = r.ended, nil, false, true
	w.afterRound(func(*worker) { r.inRound = false })
}

func (p *Peering) anyLags() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(p.peers)), p.lags)
}

// holds reports whether the shard has anything of a client id, or has had since the last round began.
func (p *Peering) holds(id string) bool {
	if _, again := p.listing.ended[id]; again || p.claims[id] != nil || p.listing.stubs[id] > 0 {
		return true
	}
	here := func(s *broker.Subscriber) bool { return s.Local() != nil }
	return slices.ContainsFunc(slices.Collect(p.broker.SessionsOf(id)), here) || slices.ContainsFunc(p.broker.Twins()[id], here)
}

// heldIDs lists the client ids for which the directory must list the shard.
func (p *Peering) heldIDs() []string {
	r := &p.listing.release
	ids := make([]string, 0, len(p.locals))
	for _, l := range p.locals {
		ids = append(ids, l.ClientID)
	}
	for _, set := range []map[string]struct{}{r.ended, r.flushing} {
		ids = slices.AppendSeq(ids, maps.Keys(set))
	}
	return slices.AppendSeq(slices.AppendSeq(ids, maps.Keys(r.stubs)), maps.Keys(p.claims))
}

// sweepDirectory clears away what the shard's earlier incarnations, and the shards that have been removed, have left there.
func (w *worker) sweepDirectory() {
	p := w.p
	var removed []uint32
	for _, m := range p.view.Members {
		if m.State == cluster.Removed {
			removed = append(removed, m.Shard)
		}
	}
	p.listing.directory.Sweep(removed)
	p.listing.wake()
}
