package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cluster"
)

// Cluster describes the nodes. It answers even while Redis or other nodes do not.
func (b *Broker) Cluster(ctx context.Context) api.Cluster {
	backlogs := b.backlogs()
	for _, theirs := range b.calls.backlogs.glance(ctx, struct{}{}) {
		for shard, held := range theirs {
			backlogs[shard] = backlog{Messages: backlogs[shard].Messages + held.Messages, Bytes: backlogs[shard].Bytes + held.Bytes}
		}
	}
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

	shown := api.Cluster{Name: name, Coordinator: view.Coordinator}
	if err := b.cluster.ready(b.now()); err != nil {
		shown.Problem = err.Error()
	}
	for _, m := range membersOf(view) {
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

// membersOf lists this node, and the others that have not been removed.
func membersOf(view cluster.View) []cluster.Member {
	if view.Self.State == cluster.Removed {
		view.Self.State = cluster.Down
	}
	return slices.DeleteFunc(append([]cluster.Member{view.Self}, view.Members...), func(m cluster.Member) bool { return m.State == cluster.Removed })
}

// RemoveNode gives up a node that is down, with its sessions and all that waits for them.
func (b *Broker) RemoveNode(ctx context.Context, name string) (err error) {
	switch view, _ := b.view(); {
	case name == view.Self.Name:
		err = cluster.ErrNodeLive
	case b.cluster == nil:
		err = cluster.ErrUnknownNode
	default:
		err = b.cluster.node.Remove(ctx, name)
	}
	switch {
	case errors.Is(err, cluster.ErrUnknownNode):
		return notFound("the cluster has no node %q", name)
	case errors.Is(err, cluster.ErrNodeLive):
		return conflict("node %q is running; stop it, and remove it once it is down", name)
	case err != nil:
		return err
	}
	if _, err := b.calls.awaitRemoval.callAll(ctx, name); err != nil {
		return fmt.Errorf("node %q is removed, but some nodes may not know yet: %w", name, err)
	}
	return nil
}

// awaitRemovalHere returns once this node has heard of a removal from Redis, and stored its effects.
func (b *Broker) awaitRemovalHere(ctx context.Context, name string) (struct{}, error) {
	ctx, cancel := context.WithTimeout(ctx, callPatience)
	defer cancel()
	for {
		linked := false
		var stored <-chan struct{}
		b.sharing(func(w *Worker) {
			for _, l := range b.cluster.links {
				linked = linked || l.member.Name == name && !l.reachable()
			}
			if !linked {
				stored = w.nextCommit()
			}
		})
		if !linked {
			return struct{}{}, b.journal.await(ctx, stored)
		}
		select {
		case <-time.After(orderInterval):
		case <-ctx.Done():
			return struct{}{}, ctx.Err()
		}
	}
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
