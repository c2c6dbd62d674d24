package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cluster"
)

// Cluster describes the nodes. It answers even while Redis or other nodes do not.
func (b *Broker) Cluster(ctx context.Context) api.Cluster {
	backlogs := b.calls.backlogs.glance(ctx, struct{}{})
	backlogs[b.shard] = b.backlogs()
	counted := b.takeCensus()
	view, name := b.view()
	t := topologyOf(view)

	shown := api.Cluster{Name: name, Node: view.Self.Name, Coordinator: view.Coordinator, Nodes: t.describeNodes(), Takeovers: []api.Takeover{}}
	if err := b.inTouch(); err != nil {
		shown.Problem = err.Error()
	}
	if view.GroupProblem != nil {
		shown.GroupProblem = view.GroupProblem.Error()
	}
	for i := range shown.Nodes {
		node := &shown.Nodes[i]
		for _, m := range membersWhere(t.members, func(m cluster.Member) bool { return hostOf(m) == node.Name }) {
			node.Sessions += counted[m.Shard].sessions
			node.Connections += counted[m.Shard].connections
			for _, held := range backlogs {
				node.Backlog += held[m.Shard].Messages
				node.BacklogBytes += held[m.Shard].Bytes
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

// A census counts one shard's clients.
type census struct{ sessions, connections int }

// takeCensus meets each client once, so one that moves meanwhile is counted once.
func (b *Broker) takeCensus() map[uint32]census {
	counted := make(map[uint32]census)
	walk(b, &b.clients, "", func(_ *Worker, _ string, c *client) bool {
		shard := b.shardOf(c)
		count := counted[shard]
		if count.sessions++; c.online() {
			count.connections++
		}
		counted[shard] = count
		return true
	})
	return counted
}

// view returns the cluster as this node sees it, and its name.
func (b *Broker) view() (view cluster.View, name string) {
	if p := b.cluster; p != nil {
		return p.node.View(), p.options.Cluster
	}
	b.sharing(func(*Worker) {
		s := &b.settings
		view.Self = cluster.Member{Shard: b.shard, Name: s.Node, Group: s.Group, Address: s.Address, State: cluster.Up}
		view.Coordinator, view.Representatives = s.Node, map[string]string{s.Group: s.Node}
	})
	return view, ""
}

// hostName names the node whose process this is. It needs the state lock.
func (b *Broker) hostName() string {
	if b.cluster != nil && b.cluster.view.Self.Promoted() {
		return b.cluster.view.Self.Host.Name
	}
	return b.settings.Node
}

// shardOf says which shard holds a session.
func (b *Broker) shardOf(c *client) uint32 {
	if c.ghost != nil {
		return c.ghost.link.member.Shard
	}
	return b.shard
}

// A backlog is what a node holds for another, which has yet to store it.
type backlog struct {
	Messages int   `json:"messages"`
	Bytes    int64 `json:"bytes"`
}

func (b *Broker) backlogsHere(context.Context, struct{}) (map[uint32]backlog, error) {
	return b.backlogs(), nil
}

// backlogs measures this node's links, by shard.
func (b *Broker) backlogs() map[uint32]backlog {
	measured := make(map[uint32]backlog)
	if b.cluster == nil {
		return measured
	}
	b.sharing(func(*Worker) {
		for shard, l := range b.cluster.links {
			if q := l.queue; q != nil {
				mu := q.guard()
				measured[shard] = backlog{Messages: q.Queue.Len() + q.Window.Len(), Bytes: q.Queue.Bytes() + q.Window.Bytes()}
				mu.Unlock()
			}
		}
	})
	return measured
}
