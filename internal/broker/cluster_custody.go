package broker

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/store"
)

// An annal is what a disk keeps, to refill Redis with, of the members that have no
// link: this shard, for its list of backups, and the removed, which must not return.
type annal map[uint32]cluster.Member

func (a annal) load(value []byte) error {
	var member cluster.Member
	err := json.Unmarshal(value, &member)
	a[member.Shard] = member
	return err
}

// keepAnnal follows the view, which forgets the removed in due course.
func (w *Worker) keepAnnal() {
	p := w.broker.cluster
	if p.view.Self.Incarnation == 0 || w.broker.journal.store == nil {
		return
	}
	now, self := make(annal), p.view.Self
	if !p.vouched {
		// The stored version says that messages may have been acknowledged under that list,
		// so that a takeover by an older one is suspect. This run has acknowledged none.
		self.Version = p.annal[self.Shard].Version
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
		if !m.StoredAs(p.annal[shard]) {
			w.putRow(store.TableCluster, replica.MemberKey(shard), mustJSON(m))
		}
	}
	for shard := range p.annal {
		if _, kept := now[shard]; !kept {
			w.putRow(store.TableCluster, replica.MemberKey(shard), nil)
		}
	}
	p.annal = now
}

// recallAnnal takes in the stored one, which counts only in the cluster that it is from.
func (p *peers) recallAnnal(rows *clusterRows) {
	if p.annal = rows.annal; rows.name == p.options.Cluster {
		p.options.Known = slices.AppendSeq(p.options.Known, maps.Values(rows.annal))
	}
}

// vouch lets the node go on joining once its backups have confirmed a commit, which
// shows that none of them has taken over. It is for the journal's goroutine.
func (w *Worker) vouch() {
	if p := w.broker.cluster; p != nil && !p.vouched {
		w.acquire(exclusive)
		p.vouched = true
		w.keepAnnal()
		w.advance()
	}
}

// Node returns the broker's place in its cluster; nil if it runs alone.
func (b *Broker) Node() *cluster.Node {
	if b.cluster == nil {
		return nil
	}
	return b.cluster.node
}
