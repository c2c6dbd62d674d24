package broker

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// counts are a worker's own, so that counting a message touches no shared
// cache line. They are added to the broker's at each Flush.
type counts struct {
	received, sent               uint64
	controlReceived, controlSent uint64
	bytesReceived, bytesSent     uint64
	connects, refusedConnects    uint64
	inherited, setAside          uint64
	forwarded, arrived           uint64
	dropped                      [session.DropReasons]uint64
	anyDropped                   bool
}

type stats struct {
	received, sent                atomic.Uint64
	controlReceived, controlSent  atomic.Uint64
	tagMisses                     atomic.Uint64
	bytesReceived, bytesSent      atomic.Uint64
	connects, refusedConnects     atomic.Uint64
	inherited, setAside           atomic.Uint64
	handOvers, takeovers          atomic.Uint64
	forwarded, arrived, moves     atomic.Uint64
	sequenceRepeats               atomic.Uint64
	retainedExpired               atomic.Uint64
	commits                       atomic.Uint64
	refusalLogged                 [refusalKinds]logPace
	webLoginLogged, webTagsLogged logPace
	// An executor counts its losses as its host's, since they must outlast it.
	*losses
	own losses
}

type losses struct {
	dropped      [session.DropReasons]atomic.Uint64
	refused      [refusalKinds]atomic.Uint64
	sequenceGaps atomic.Uint64
}

func (s *stats) init(host *Broker) {
	if s.losses = &s.own; host != nil {
		s.losses = host.stats.losses
	}
}

func (s *stats) absorb(c *counts) {
	move := func(total *atomic.Uint64, count *uint64) {
		if *count > 0 {
			total.Add(*count)
			*count = 0
		}
	}
	move(&s.received, &c.received)
	move(&s.sent, &c.sent)
	move(&s.controlReceived, &c.controlReceived)
	move(&s.controlSent, &c.controlSent)
	move(&s.bytesReceived, &c.bytesReceived)
	move(&s.bytesSent, &c.bytesSent)
	move(&s.connects, &c.connects)
	move(&s.refusedConnects, &c.refusedConnects)
	move(&s.inherited, &c.inherited)
	move(&s.setAside, &c.setAside)
	move(&s.forwarded, &c.forwarded)
	move(&s.arrived, &c.arrived)
	if c.anyDropped {
		c.anyDropped = false
		for reason := range c.dropped {
			move(&s.dropped[reason], &c.dropped[reason])
		}
	}
}

// A logPace lets one kind of line into the log once a second.
type logPace struct{ last atomic.Int64 }

func (p *logPace) allows(now message.Time) bool {
	last := p.last.Load()
	return message.Time(last).Add(time.Second) <= now && p.last.CompareAndSwap(last, int64(now))
}

// Status returns the cluster's totals and sizes, as far as its nodes answer.
func (b *Broker) Status(ctx context.Context) api.Status {
	status, others := b.NodeStatus(), b.calls.status.glance(ctx, struct{}{})
	view, _ := b.view()
	for _, m := range view.Members {
		if other, answered := others[m.Shard]; answered {
			status.Add(other)
		} else if m.State != cluster.Removed && (!m.Promoted() || b.sessionsOn(m.Shard) > 0) {
			status.Missing = append(status.Missing, m.Name)
		}
	}
	if b.cluster != nil {
		status.Sessions = b.countSessions(others)
	}
	t := topologyOf(view)
	status.Missing, status.ShortOfBackups, status.TakingOver = slices.Compact(status.Missing), t.shortOfBackups(), namesOf(t.takeovers())
	return status
}

// countSessions counts this node's, those of the shards that have answered, and
// those that are being taken over. It goes by the ghosts, since the answers are
// of different moments and a session on the move could be in two of them, or none.
func (b *Broker) countSessions(answers map[uint32]api.Status) (sessions int) {
	b.sharing(func(*Worker) {
		sessions = b.ownSessions()
		for shard, l := range b.cluster.links {
			if _, answered := answers[shard]; answered || l.member.Retired || hasHeir(&b.cluster.view, l.member) {
				sessions += len(l.ghosts)
			}
		}
	})
	return sessions
}

// sessionsOn counts another shard's.
func (b *Broker) sessionsOn(shard uint32) (sessions int) {
	b.sharing(func(*Worker) {
		if l := b.cluster.links[shard]; l != nil {
			sessions = len(l.ghosts)
		}
	})
	return sessions
}

func (b *Broker) statusHere(context.Context, struct{}) (api.Status, error) {
	return b.NodeStatus(), nil
}

// NodeStatus returns this node's own totals and sizes.
func (b *Broker) NodeStatus() (status api.Status) {
	b.sharing(func(*Worker) { status = b.totals() })
	if store := b.journal.store; store != nil {
		status.DiskBytes = store.DiskBytes()
	}
	if b.cluster != nil {
		status.Peering = b.peering()
	}
	if err := b.Ready(); err != nil {
		status.Problem = err.Error()
	}
	count := func(c *client) {
		defer c.guard().Unlock()
		status.Queued += int64(c.Queue.Len() + c.Window.Len())
	}
	walk(b, &b.clients, "", func(_ *Worker, _ string, c *client) bool {
		count(c)
		return true
	})
	walk(b, &b.estates.parties, "", func(_ *Worker, _ string, c *client) bool {
		if c.party.ReplacedAt != 0 {
			count(c)
		}
		return true
	})
	return status
}

func (b *Broker) peering() *api.Peering {
	view := b.cluster.node.View()
	s, t, redis := &b.stats, topologyOf(view), b.cluster.node.Stats()
	peering := &api.Peering{
		Nodes:      map[string]int{api.NodeJoining: 0, api.NodeUp: 0, api.NodeDraining: 0, api.NodeDown: 0},
		CrossedOut: redis.CrossedOut, CrossedIn: redis.CrossedIn,
		CrossedBytesOut: redis.CrossedBytesOut, CrossedBytesIn: redis.CrossedBytesIn, TransitDrops: redis.TransitDrops,
		Takeovers: s.takeovers.Load(), GroupRedisFailing: view.GroupProblem != nil,
		Forwarded: s.forwarded.Load(), Arrived: s.arrived.Load(), Moves: s.moves.Load(),
		RedisCommands: redis.RedisCommands, BytesSent: redis.BytesSent, BytesReceived: redis.BytesReceived, Resends: redis.Resends,
		Mirrored: redis.Mirrored, Relayed: redis.Relayed, ChannelDrops: redis.ChannelDrops,
	}
	if !t.self.Retired { // or else its view stands still, and would keep an alert going
		peering.ShortOfBackups, peering.TakingOver = len(t.shortOfBackups()), len(t.takeovers())
		peering.Backups, peering.BackupsWanted, peering.Copies = len(t.backupsOf(t.self)), t.self.Notice.Wanted, len(t.self.Notice.Holds)
	}
	for _, m := range t.nodes() {
		peering.Nodes[stateOf(m)]++
	}
	for _, m := range membersWhere(t.takeovers(), func(m cluster.Member) bool { return m.Live() && m.Host.Shard == b.shard }) {
		peering.TakeoverSessions += b.sessionsOn(m.Shard)
	}
	for _, held := range b.backlogs() {
		peering.Backlog, peering.BacklogBytes = peering.Backlog+held.Messages, peering.BacklogBytes+held.Bytes
	}
	return peering
}

// totals is the part of Status that costs the same however many clients there are.
func (b *Broker) totals() api.Status {
	s := &b.stats
	status := api.Status{
		Node: b.settings.Node, Uptime: api.Duration(time.Since(b.started).Round(time.Second)),
		Online: b.online, Sessions: b.ownSessions(), Subscriptions: b.index.count,
		Retained: b.retained.Len(), TaggedClients: b.tags.rows.Len(),
		Covered: b.estates.covered, Waiting: b.estates.registry.Waiting(),
		MessagesReceived: s.received.Load(), MessagesSent: s.sent.Load(),
		BytesReceived: s.bytesReceived.Load(), BytesSent: s.bytesSent.Load(),
		Connects: s.connects.Load(), RefusedConnects: s.refusedConnects.Load(),
		HandOvers: s.handOvers.Load(), Inherited: s.inherited.Load(), SetAside: s.setAside.Load(),
		RetainedExpired: s.retainedExpired.Load(), Commits: s.commits.Load(), TagMisses: s.tagMisses.Load(),
		Sequences: len(b.sequences.byID), Held: b.sequences.held.Load(), HeldBytes: b.sequences.heldBytes.Load(),
		SequenceRepeats: s.sequenceRepeats.Load(), SequenceGaps: s.own.sequenceGaps.Load(), Endpoints: len(b.endpoints.here),
		Dropped: make(map[string]uint64), Refused: make(map[string]uint64),
	}
	for reason := range session.DropReasons {
		status.Dropped[reason.String()] = s.own.dropped[reason].Load()
	}
	for why := accepted + 1; why < refusalKinds; why++ {
		status.Refused[refusals[why].name] = s.own.refused[why].Load()
	}
	return status
}
