package peering

import (
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/store"
)

// beginIncarnation marks the store as written by this incarnation, ahead of all that it does.
// By that mark the control log tells which of two copies is the later.
func (w *worker) beginIncarnation() {
	self := w.p.view.Self.Record
	for _, key := range append(w.p.memberKeys, store.KeyOpenedAt) {
		w.PutRow(store.TableCluster, key, nil)
	}
	w.PutRow(store.TableCluster, replica.MemberKey(self.Shard), mustJSON(self))
	w.NextCommit()
	w.p.memberKeys = nil
	w.beginRouting()
	w.beginListing()
}

// followMembers brings the peers in line with the view. One that the log has forgotten was removed long ago.
func (w *worker) followMembers() {
	p := w.p
	for _, member := range p.view.Members {
		if member.Incarnation != 0 {
			w.meet(member)
		}
	}
	for shard, l := range p.peers {
		if _, listed := p.view.Member(shard); !listed {
			member := l.member
			member.State = cluster.Removed
			w.meet(member)
		}
	}
}

// noteConfirmed lets the node go on joining once a commit has its copies. It is for the
// commit stream's goroutine.
func (w *worker) noteConfirmed() {
	if p := w.p; !p.confirmed {
		w.Lock(broker.Exclusive)
		p.confirmed = true
		w.advance()
	}
}

// Node returns the broker's place in its cluster; nil if it runs alone.
func (p *Peering) Node() *cluster.Node {
	if p == nil {
		return nil
	}
	return p.node
}
