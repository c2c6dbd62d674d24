package operations

import (
	"cmp"
	"context"
	"slices"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/walk"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/cluster/peering"
)

// Cluster describes the nodes. It answers even while Redis or other nodes do not.
func (o *Operations) Cluster(ctx context.Context) api.Cluster {
	byShard := o.calls.holdings.Glance(ctx, struct{}{})
	byShard[o.broker.Shard()] = o.holdings()
	counted := o.takeCensus()
	view, name := o.view()
	t := topologyOf(view)

	shown := api.Cluster{Name: name, Node: view.Self.Name, Coordinator: view.Coordinator, Nodes: t.describeNodes(), Takeovers: []api.Takeover{}}
	if err := o.peering.Health(o.broker.Now()); err != nil {
		shown.Problem = err.Error()
	}
	if o.peering != nil {
		shown.Notices = notices(&view)
		o.showDifferences(&shown)
	}
	if view.GroupProblem != nil {
		shown.GroupProblem = view.GroupProblem.Error()
	}
	for i := range shown.Nodes {
		node := &shown.Nodes[i]
		if slices.Contains(view.Absent, node.Name) {
			node.State = api.NodeDown
		}
		for _, m := range membersWhere(t.members, func(m cluster.Member) bool { return hostOf(m) == node.Name }) {
			node.Sessions += max(counted[m.Shard].sessions-byShard[m.Shard].DeadLetterQueues, 0)
			node.Connections += counted[m.Shard].connections
			for _, held := range byShard {
				node.Backlog += held.Backlogs[m.Shard].Messages
				node.BacklogBytes += held.Backlogs[m.Shard].Bytes
			}
		}
		shown.Groups = append(shown.Groups, api.Group{Name: node.Group, Representative: view.Representatives[node.Group]})
	}
	for _, m := range t.takeovers() {
		shown.Takeovers = append(shown.Takeovers, api.Takeover{Node: m.Name, Heir: m.Host.Name, Sessions: counted[m.Shard].sessions, WaitingFor: t.awaitedBy(m)})
	}
	slices.SortFunc(shown.Groups, func(a, b api.Group) int { return cmp.Compare(a.Name, b.Name) })
	shown.Groups = slices.Compact(shown.Groups)
	return shown
}

// VoteOnlyNodes names the nodes that only vote.
func (o *Operations) VoteOnlyNodes() (names []string) {
	view, _ := o.view()
	for _, node := range topologyOf(view).describeNodes() {
		if node.VoteOnly && o.peering != nil {
			names = append(names, node.Name)
		}
	}
	return names
}

// notices says what the shards that are down wait for, and what the cluster could not survive.
func notices(view *cluster.View) (said []string) {
	log := view.Log
	for i := range log.Shards {
		if err := cluster.ExplainAwaited(log, &log.Shards[i]); err != nil {
			said = append(said, err.Error())
		}
	}
	draining := func(n metadata.Node) bool { return n.Running && n.Draining }
	if slices.ContainsFunc(log.Nodes, draining) && !slices.ContainsFunc(log.Nodes, func(n metadata.Node) bool { return n.Running && !n.Draining && !n.VoteOnly }) {
		said = append(said, "every running node is draining, so none can take the sessions; start another node, or restart one to cancel its drain")
	}
	if len(log.Voters()) == 2 && log.TieBreaker.Server == "" {
		said = append(said, "there is no tie-breaker, so neither of the two voting nodes can go on if the other dies; "+
			"let both use one Redis server that answers INFO, or add a node that only votes")
	}
	return said
}

// A census counts one shard's clients.
type census struct{ sessions, connections int }

// takeCensus adds the sessions that this node knows to the plain ones that the others have counted.
// One that moves is named, and so is counted once.
func (o *Operations) takeCensus() map[uint32]census {
	counted := make(map[uint32]census)
	if o.peering != nil {
		o.broker.View(func(*broker.Worker) {
			for shard, peer := range o.peering.Peers() {
				counted[shard] = census{sessions: peer.Census().Sessions, connections: peer.Census().Online}
			}
		})
	}
	walk.Table(o.broker, o.broker.Clients(), "", func(_ *broker.Worker, _ string, c *broker.Subscriber) bool {
		shard := shardOf(o.broker, c)
		count := counted[shard]
		if count.sessions++; c.Online() {
			count.connections++
		}
		counted[shard] = count
		return true
	})
	return counted
}

// view returns the cluster as this node sees it, and its name.
func (o *Operations) view() (view cluster.View, name string) {
	if p := o.peering; p != nil {
		return p.Node().View(), p.Name()
	}
	o.broker.View(func(w *broker.Worker) {
		s := w.Settings()
		view.Self = cluster.Member{Record: cluster.Record{Shard: o.broker.Shard(), Name: s.Node, Group: s.Group, Address: s.Address, State: cluster.Up}}
		view.Coordinator, view.Representatives = s.Node, map[string]string{s.Group: s.Node}
	})
	return view, ""
}

// promoted reports whether this broker is a promoted replica, which shares its host's process and disk.
// It needs the state lock.
func (o *Operations) promoted() bool { return o.peering != nil && o.peering.View().Self.Promoted() }

// hostName names the node whose process this is.
func (o *Operations) hostName(w *broker.Worker) string {
	if o.promoted() {
		return o.peering.View().Self.Host.Name
	}
	return w.Settings().Node
}

// nodeOf names the node whose process has a session.
func (o *Operations) nodeOf(w *broker.Worker, c *broker.Subscriber) string {
	if peer := peering.PeerOf(c); peer != nil {
		return hostOf(peer.Member())
	}
	return o.hostName(w)
}

// shardOf says which shard holds a session.
func shardOf(b *broker.Broker, c *broker.Subscriber) uint32 {
	if peer := peering.PeerOf(c); peer != nil {
		return peer.Member().Shard
	}
	return b.Shard()
}

// A backlog measures messages that wait, such as those that a node holds for another.
type backlog struct {
	Messages int   `json:"messages"`
	Bytes    int64 `json:"bytes"`
}

func (b backlog) plus(other backlog) backlog {
	return backlog{Messages: b.Messages + other.Messages, Bytes: b.Bytes + other.Bytes}
}

// holdings are what a node has besides its clients' sessions.
type holdings struct {
	Backlogs         map[uint32]backlog `json:"backlogs"`
	DeadLetterQueues int                `json:"dead_letter_queues,omitempty"`
}

func (o *Operations) holdings() holdings { return holdings{o.backlogs(), o.countDeadLetterQueues()} }

func (o *Operations) holdingsHere(context.Context, struct{}) (holdings, error) {
	o.peering.Announce() // for the asker's census
	return o.holdings(), nil
}

// backlogs measures this node's queues for its peers, by shard.
func (o *Operations) backlogs() map[uint32]backlog {
	measured := make(map[uint32]backlog)
	if o.peering == nil {
		return measured
	}
	o.broker.View(func(*broker.Worker) {
		for shard, peer := range o.peering.Peers() {
			messages, bytes := peer.Backlog()
			measured[shard] = backlog{Messages: messages, Bytes: bytes}
		}
	})
	return measured
}
