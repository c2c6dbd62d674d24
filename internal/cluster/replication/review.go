package replication

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// A Promotion is the log's order to run a shard on one of this node's copies.
type Promotion[C Copy] struct {
	Shard metadata.Shard
	// Copy is the caller's until it calls [Replica.Demote]. Found is false if there is no such
	// copy any more, and then the node must report that the incarnation is down.
	Copy  C
	Found bool
}

// Review follows a state that lists the node's run. It is due with each new state, and about
// once a second. It fences the incarnations that are over, deletes the copies that the log has
// released, and returns a promotion, or nil.
//
// What [Replica.Held] returns afterwards is final for a shard that is down in that state.
func (r *Replica[C]) Review(now time.Time, state *metadata.State, self metadata.NodeID) *Promotion[C] {
	shard := state.Shard(r.shard)
	if shard == nil {
		return nil
	}
	ended := shard.Incarnation
	if shard.Live() {
		ended--
	}
	if ended > r.ended {
		r.ended = ended
		r.dropTarget()
	}
	// The primary may have seen a later plan than this node has.
	if r.target != nil && !r.target.store.Whole() && !slices.Contains(shard.Plan, self) && now.Sub(r.lastAppendAt) > minAnswerTimeout {
		r.dropTarget()
	}
	r.copies = slices.DeleteFunc(r.copies, func(c *held[C]) bool {
		listed := shard.Copy(metadata.CopyID{Node: self, Name: c.name})
		surplus := listed != nil && listed.Status == metadata.Surplus && !c.running
		if surplus {
			r.remove(c)
		}
		return surplus
	})
	for _, c := range r.copies {
		r.tend(now, c, shard)
	}
	if !shard.Live() || !shard.Promoted() || shard.Node != self || shard.Incarnation <= r.promoted {
		return nil
	}
	r.promoted = shard.Incarnation
	promotion := &Promotion[C]{Shard: *shard}
	if c := r.named(shard.Source); c != nil && c.open {
		r.ended = shard.Incarnation
		c.open, c.running, promotion.Copy, promotion.Found = false, true, c.store, true
	}
	return promotion
}

func (r *Replica[C]) named(name string) *held[C] {
	if at := slices.IndexFunc(r.copies, func(c *held[C]) bool { return c.name == name }); at >= 0 {
		return r.copies[at]
	}
	return nil
}

func (r *Replica[C]) tend(now time.Time, c *held[C], shard *metadata.Shard) {
	if !c.open && !c.running && !now.Before(c.reopenAt) {
		r.reopen(now, c)
	}
	if c.open {
		if err := c.store.Tidy(); err != nil {
			r.setAside(now, c, err)
		}
	}
	if c.progress = (metadata.Progress{}); shard.Phase == metadata.Down {
		c.progress = r.measure(now, c)
	}
}

// Running reports whether a copy is running as the shard. If the log has ended that
// incarnation, the node has not finished acting on that until it has called Demote.
func (r *Replica[C]) Running() bool {
	return slices.ContainsFunc(r.copies, func(c *held[C]) bool { return c.running })
}

// Demote takes back the copy of a promotion, which the caller has closed. The next Review
// opens it again, or one after a pause if it has failed.
func (r *Replica[C]) Demote(now time.Time, promotion *Promotion[C], failure error) {
	c := r.named(promotion.Shard.Source)
	if c.running, c.reopenAt = false, now; failure != nil {
		r.setAside(now, c, failure)
	}
}
