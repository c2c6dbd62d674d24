package peering

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/store"
)

// A membership is what a disk keeps, to refill Redis with, of the members that have no
// peer: this shard, for its list of backups, and the removed, which must not return.
type membership map[uint32]cluster.Member

func (a membership) load(value []byte) error {
	var member cluster.Member
	err := json.Unmarshal(value, &member)
	a[member.Shard] = member
	return err
}

// storeMembership follows the view, which forgets the removed in due course.
func (w *worker) storeMembership() {
	p := w.p
	if p.view.Self.Incarnation == 0 || !w.p.broker.Stores() {
		return
	}
	now, self := make(membership), p.view.Self
	if !p.confirmed {
		// The stored version says that messages may have been acknowledged under that list,
		// so that a takeover by an older one is suspect. This run has acknowledged none.
		self.Version = p.membership[self.Shard].Version
	}
	if self.Version > 0 {
		now[self.Shard] = self
	}
	for _, m := range p.view.Members {
		if m.State == cluster.Removed && !m.Volatile {
			now[m.Shard] = m
		}
	}
	for shard, m := range now {
		if !m.StoredAs(p.membership[shard]) {
			w.PutRow(store.TableCluster, replica.MemberKey(shard), mustJSON(m))
		}
	}
	for shard := range p.membership {
		if _, kept := now[shard]; !kept {
			w.PutRow(store.TableCluster, replica.MemberKey(shard), nil)
		}
	}
	p.membership = now
}

// restoreMembership takes in the stored one, which counts only in the cluster that it is from.
func (p *Peering) restoreMembership(rows *clusterRows) {
	if p.membership = rows.membership; rows.name == p.options.Cluster {
		p.options.Known = slices.AppendSeq(p.options.Known, maps.Values(rows.membership))
	}
}

// noteConfirmed lets the node go on joining once its backups have confirmed a commit, which
// shows that none of them has taken over. It is for the commit stream's goroutine.
func (w *worker) noteConfirmed() {
	if p := w.p; !p.confirmed {
		w.Lock(broker.Exclusive)
		p.confirmed = true
		w.storeMembership()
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
