package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cluster"
)

// Cluster describes the nodes. It answers even while Redis or other nodes do not.
func (b *Broker) Cluster(context.Context) api.Cluster {
	view, name := b.view()
	type census struct{ sessions, connections int }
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
	backlogs := b.backlogs()

	shown := api.Cluster{Name: name, Coordinator: view.Coordinator}
	for _, m := range append([]cluster.Member{view.Self}, view.Members...) {
		if m.State == cluster.Removed && m != view.Self {
			continue
		}
		if m.State == cluster.Removed {
			m.State = cluster.Down
		}
		shown.Nodes = append(shown.Nodes, api.Node{
			Name: m.Name, Group: m.Group, Address: m.Address, State: string(m.State), Mode: "local", Backups: []string{}, BacksUp: []string{},
			Sessions: counted[m.Shard].sessions, Connections: counted[m.Shard].connections,
			Backlog: backlogs[m.Shard].Messages, BacklogBytes: backlogs[m.Shard].Bytes,
		})
		shown.Groups = append(shown.Groups, api.Group{Name: m.Group, Representative: view.Representatives[m.Group]})
	}
	slices.SortStableFunc(shown.Nodes, func(a, b api.Node) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(shown.Groups, func(a, b api.Group) int { return cmp.Compare(a.Name, b.Name) })
	shown.Groups = slices.Compact(shown.Groups)
	return shown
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
