package broker

import (
	"time"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/stats"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/broker/users"
	"github.com/heirmq/heirmq/internal/store"
)

// These are the tables that others may read, under the state lock.

// Clients has the newest session of each client id: this node's, and the named ones of the others.
func (b *Broker) Clients() *btree.Map[string, *Subscriber] { return &b.clients }

// Participants has the sessions with a declaration or an offer, by client id and then by age.
func (b *Broker) Participants() *btree.Map[string, *Subscriber] { return &b.successions.participants }

// Users has each named user's connections to this node.
func (b *Broker) Users() *users.Table[*Subscriber] { return &b.users }

// Index has the subscriptions of all those sessions.
func (b *Broker) Index() *routing.Index[*Subscriber] { return &b.index }

// Tags is the tag table. Edits go through [Worker.EditTags].
func (b *Broker) Tags() *tagtable.Table { return &b.tags }

// Gaps has the publishers whose tags reach nobody. It needs no lock.
func (b *Broker) Gaps() *tagtable.Gaps { return &b.gaps }

// Admission has the bans and the counts of each user and address. Bans are added and
// lifted through [Worker.Ban] and [Worker.Unban].
func (b *Broker) Admission() *admission.Table { return b.admission }

// Losses returns where the broker counts them.
func (b *Broker) Losses() *stats.Losses { return b.stats.Losses }

// CountRefusedLogin counts one of a client that has no connection.
func (b *Broker) CountRefusedLogin() { b.stats.RefusedConnects.Add(1) }

// CountSocket counts a connection that a listener has accepted, whatever comes of it.
func (b *Broker) CountSocket() { b.stats.Sockets.Add(1) }

// DiskBytes is the size of the store. It needs no lock.
func (b *Broker) DiskBytes() uint64 {
	if b.store == nil {
		return 0
	}
	return b.store.DiskBytes()
}

// DiskSpace is the room that is left for it. It needs no lock.
func (b *Broker) DiskSpace() store.Space {
	if b.store == nil {
		return store.Space{}
	}
	return b.store.Space()
}

// Lose counts dropped messages that no session on this node can be charged with.
func (w *Worker) Lose(reason session.DropReason, count int) { w.counts.Lose(reason, count) }

// Totals needs the state lock.
func (b *Broker) Totals() stats.Totals {
	t := b.stats.Totals()
	t.Uptime, t.Online, t.MostOnline = time.Since(b.started).Round(time.Second), b.online, b.mostOnline
	t.Sessions, t.Subscriptions, t.Retained, t.TaggedClients = len(b.sessions), b.index.Count(), b.retained.Len(), b.tags.Len()
	t.Covered, t.Waiting, t.WillsAwaited = b.successions.covered, b.successions.registry.Waiting(), b.willsAwaited
	t.SharedSubscriptions, t.RetainedBytes, t.Backlog = b.index.SharedCount(), b.retained.Size(), b.counter.backlog
	t.MemoryBytes, t.MaxMemoryBytes, t.MemorySteps = b.memory.Bytes(), b.memory.MaxBytes(), b.memory.Steps()
	return t
}

// Connections are one user's sessions that are online, by client id.
type Connections = btree.Map[string, *Subscriber]
