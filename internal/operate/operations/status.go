package operations

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/stats"
	"github.com/heirmq/heirmq/internal/cluster"
)

// Status returns the cluster's totals and sizes, as far as its nodes answer.
func (o *Operations) Status(ctx context.Context) api.Status {
	status, others := o.withBridges(o.NodeStatus()), o.calls.status.Glance(ctx, struct{}{})
	view, _ := o.view()
	for _, m := range view.Members {
		if other, answered := others[m.Shard]; answered {
			status.Add(other.Status)
		} else if m.State != cluster.Removed && (!m.Promoted() || o.sessionsOn(m.Shard) > 0) {
			status.Missing = append(status.Missing, m.Name)
		}
	}
	if o.peering != nil {
		status.Sessions = o.countSessions(others)
	}
	if len(status.LowDisks) == 0 {
		status.LargestQueues = nil
	}
	t := topologyOf(view)
	status.Missing, status.ShortOfBackups, status.TakingOver = slices.Compact(status.Missing), t.shortOfBackups(), namesOf(t.takeovers())
	return status
}

// countSessions counts this node's, those of the shards that have answered, and
// those that are being taken over. It goes by what the peers have announced, since the answers
// are of different moments and a session on the move could be in two of them, or none.
func (o *Operations) countSessions(answers map[uint32]nodeStatus) (sessions int) {
	o.broker.View(func(*broker.Worker) {
		sessions = o.broker.SessionCount() - o.broker.DeadLetters().Len()
		for shard, peer := range o.peering.Peers() {
			if answer, answered := answers[shard]; answered || peer.Member().Retired || peer.Member().CanBeTakenOver() {
				sessions += max(peer.SessionCount()-answer.DeadLetterQueues, 0)
			}
		}
	})
	return sessions
}

// sessionsOn counts another shard's.
func (o *Operations) sessionsOn(shard uint32) (sessions int) {
	o.broker.View(func(*broker.Worker) {
		if peer := o.peering.Peer(shard); peer != nil {
			sessions = peer.SessionCount()
		}
	})
	return sessions
}

// A nodeStatus is one node's part of the cluster's.
type nodeStatus struct {
	api.Status
	// DeadLetterQueues are among the sessions that it has announced, but are no clients.
	DeadLetterQueues int `json:"dead_letter_queues,omitempty"`
}

func (o *Operations) countDeadLetterQueues() (count int) {
	o.broker.View(func(*broker.Worker) { count = o.broker.DeadLetters().Len() })
	return count
}

func (o *Operations) statusHere(context.Context, struct{}) (nodeStatus, error) {
	o.peering.Announce() // for the asker's countSessions
	return nodeStatus{o.withBridges(o.NodeStatus()), o.countDeadLetterQueues()}, nil
}

// NodeStatus returns this node's own totals and sizes.
func (o *Operations) NodeStatus() (status api.Status) {
	o.broker.View(func(w *broker.Worker) {
		status = o.totals(w)
		space := o.broker.DiskSpace()
		status.Disk = api.Disk{Node: status.Node, FreeBytes: space.FreeBytes, TotalBytes: space.TotalBytes}
		if space.Low && !o.promoted() {
			status.LowDisks = []api.Disk{status.Disk}
		}
	})
	status.DiskBytes = o.broker.DiskBytes()
	if o.peering != nil {
		status.Peering = o.peeringStatus()
	}
	if err := o.broker.Ready(); err != nil {
		status.Problem = err.Error()
	}
	o.measureQueues(&status)
	return status
}

func (o *Operations) peeringStatus() *api.Peering {
	view := o.peering.Node().View()
	counts, t, redis := o.peering.Counts(), topologyOf(view), o.peering.Node().Stats()
	shown := &api.Peering{
		Nodes:      map[string]int{api.NodeJoining: 0, api.NodeUp: 0, api.NodeDraining: 0, api.NodeDown: 0},
		CrossedOut: redis.CrossedOut, CrossedIn: redis.CrossedIn,
		CrossedBytesOut: redis.CrossedBytesOut, CrossedBytesIn: redis.CrossedBytesIn, TransitDrops: redis.TransitDrops,
		Takeovers: counts.Takeovers, GroupRedisFailing: view.GroupProblem != nil,
		Forwarded: counts.Forwarded, Arrived: counts.Arrived, Moves: counts.Moves,
		RedisCommands: redis.RedisCommands, BytesSent: redis.BytesSent, BytesReceived: redis.BytesReceived, Resends: redis.Resends,
		Mirrored: redis.Mirrored, Relayed: redis.Relayed, ChannelDrops: redis.ChannelDrops, ChannelGaps: redis.ChannelGaps,
	}
	o.broker.View(func(*broker.Worker) { shown.Routes, shown.RemoteSessions = o.peering.Sizes() })
	if !t.self.Retired { // or else its view stands still, and would keep an alert going
		shown.AccessDiffers = o.oddFiles(t.self.Name)
		shown.ShortOfBackups, shown.TakingOver = len(t.shortOfBackups()), len(t.takeovers())
		shown.Backups, shown.BackupsWanted, shown.Copies = len(backupsOf(t.self)), t.self.Notice.Wanted, o.peering.Node().Agent().CopiesHeld()
	}
	for _, m := range t.nodes() {
		shown.Nodes[stateOf(m)]++
	}
	for _, m := range membersWhere(t.takeovers(), func(m cluster.Member) bool { return m.Live() && m.Host.Shard == o.broker.Shard() }) {
		shown.TakeoverSessions += o.sessionsOn(m.Shard)
	}
	for _, held := range o.backlogs() {
		shown.Backlog, shown.BacklogBytes = shown.Backlog+held.Messages, shown.BacklogBytes+held.Bytes
	}
	return shown
}

// totals is the part of Status that costs the same however many clients there are.
func (o *Operations) totals(w *broker.Worker) api.Status {
	t, web := o.broker.Totals(), o.web.Totals()
	steps := make(map[string]uint64)
	maps.Copy(steps, t.MemorySteps)
	return api.Status{
		Node: w.Settings().Node, Uptime: api.Duration(t.Uptime),
		Online: t.Online, Sessions: t.Sessions - o.broker.DeadLetters().Len(), Subscriptions: t.Subscriptions,
		Retained: t.Retained, TaggedClients: t.TaggedClients,
		Covered: t.Covered, Waiting: t.Waiting,
		MessagesReceived: t.MessagesReceived, MessagesSent: t.MessagesSent,
		BytesReceived: t.BytesReceived, BytesSent: t.BytesSent,
		Connects: t.Connects, RefusedConnects: t.RefusedConnects,
		HandOvers: t.HandOvers, Inherited: t.Inherited, SetAside: t.SetAside,
		RetainedExpired: t.RetainedExpired, Commits: o.broker.Commits().Committed(), TagMisses: t.TagMisses,
		Sequences: web.Sequences, Held: web.Held, HeldBytes: web.HeldBytes,
		SequenceRepeats: web.Repeats, SequenceGaps: t.MissingNumbers, Endpoints: web.Endpoints,
		Dropped: t.Dropped, Refused: t.Refused, FailingEndpoints: web.FailingEndpoints,
		Parked: t.Parked, FailedDeliveries: t.FailedDeliveries, AckTimes: showHistogram(t.AckTimes),
		MemoryBytes: t.MemoryBytes, MaxMemoryBytes: t.MaxMemoryBytes, MemorySteps: steps,
	}
}

func showHistogram(h stats.Histogram) api.Histogram {
	shown := api.Histogram{SumSeconds: float64(h.Microseconds) * time.Microsecond.Seconds()}
	for i, count := range h.Counts {
		if shown.Count += count; i < stats.Buckets-1 {
			shown.Buckets = append(shown.Buckets, api.Bucket{UpTo: api.Duration(stats.Bound(i)), Count: shown.Count})
		}
	}
	return shown
}
