package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
)

const (
	// A removal waits takeoverPatience for a takeover to end, and tries again after each takeoverPause.
	takeoverPatience = 5 * time.Second
	takeoverPause    = 100 * time.Millisecond
)

// RemoveNode gives up a node that is down, with its sessions and all that waits
// for them. Of one that has been taken over, only the name is left to give up.
func (b *Broker) RemoveNode(ctx context.Context, name string) (err error) {
	switch view, _ := b.view(); {
	case name == view.Self.Name:
		err = cluster.ErrNodeLive
	case b.cluster == nil:
		err = cluster.ErrUnknownNode
	default:
		err = b.removeAfterTakeover(ctx, name)
	}
	switch view, _ := b.view(); {
	case errors.Is(err, cluster.ErrUnknownNode):
		return noNode(name)
	case errors.Is(err, cluster.ErrNodeLive):
		return conflict("node %q is running; stop it, and remove it once it is down", name)
	case errors.Is(err, cluster.ErrTakingOver):
		return conflict("%s; remove %q when the takeover has ended", topologyOf(view).explainTakeover(name), name)
	case err != nil:
		return err
	}
	if err := b.confirmRemoval(ctx, name); err != nil {
		return fmt.Errorf("node %q is removed, but some nodes may not know yet: %w", name, err)
	}
	return nil
}

func noNode(name string) error { return notFound("the cluster has no node %q", name) }

func (b *Broker) removeAfterTakeover(ctx context.Context, name string) error {
	for until := time.Now().Add(takeoverPatience); ; {
		err := b.cluster.node.Remove(ctx, name)
		if !errors.Is(err, cluster.ErrTakingOver) || time.Now().After(until) {
			return err
		}
		select {
		case <-time.After(takeoverPause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// explainTakeover says who is taking over a node, and what that may be waiting for.
func (t topology) explainTakeover(name string) string {
	for _, m := range membersWhere(t.members, func(m cluster.Member) bool { return m.Name == name && !m.Retired }) {
		var who string
		switch held := slices.IndexFunc(m.Backups, func(backup cluster.Backup) bool { return t.holders[backup.Copy] != nil }); {
		case m.Live() && m.Inherited():
			who = fmt.Sprintf("node %q is taking over the sessions of node %q", m.Heir.Name, name)
		case !m.Live() && held >= 0:
			who = fmt.Sprintf("node %q has a copy of the sessions of node %q, so a takeover is due", t.holders[m.Backups[held].Copy].Name, name)
		default:
			continue
		}
		awaited := t.awaitedBy(m)
		if len(awaited) == 0 {
			return who + ", and they have yet to be moved"
		}
		for i, other := range awaited {
			awaited[i] = strconv.Quote(other)
		}
		return fmt.Sprintf("%s, and cannot end until node %s is up or removed", who, strings.Join(awaited, " and node "))
	}
	return fmt.Sprintf("a backup is taking over the sessions of node %q", name)
}

// confirmRemoval waits for the live nodes to act on what this one has just heard from Redis.
func (b *Broker) confirmRemoval(ctx context.Context, name string) error {
	var shards []uint32
	for _, m := range b.cluster.node.View().Members {
		if m.Name == name && m.State == cluster.Removed && !m.Retired {
			shards = append(shards, m.Shard)
		}
	}
	for _, o := range b.calls.awaitRemoval.callEach(ctx, b.liveNodes(), shards) {
		// One that has ended meanwhile, as an executor does, has no need to know.
		if o.err != nil && (o.wire == nil || o.wire.ctx.Err() == nil) {
			return o.err
		}
	}
	return nil
}

// awaitRemovalHere returns once this node has heard of a removal from Redis, and stored its effects.
func (b *Broker) awaitRemovalHere(ctx context.Context, shards []uint32) (struct{}, error) {
	ctx, cancel := context.WithTimeout(ctx, callPatience)
	defer cancel()
	for {
		var stored <-chan struct{}
		var known bool
		b.sharing(func(w *Worker) {
			known = slices.ContainsFunc(shards, func(shard uint32) bool {
				m, _ := b.cluster.view.Member(shard)
				return m.Retired || b.cluster.links[shard] != nil
			})
			if !known {
				stored = w.nextCommit()
			}
		})
		if !known {
			return struct{}{}, b.journal.await(ctx, stored)
		}
		select {
		case <-time.After(orderInterval):
		case <-ctx.Done():
			return struct{}{}, ctx.Err()
		}
	}
}
