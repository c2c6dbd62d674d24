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
// for them. Of one that has been drained or taken over, only the name is left to give up.
func (b *Broker) RemoveNode(ctx context.Context, name string) (err error) {
	switch view, _ := b.view(); {
	case errors.Is(b.inTouch(), errDrained):
		return errDrained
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
		case m.Live() && m.Promoted():
			who = fmt.Sprintf("node %q is taking over the sessions of node %q", m.Host.Name, name)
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
	for _, o := range b.calls.awaitRemoval.callEach(ctx, b.liveShards(), name) {
		// One that has ended meanwhile, as an executor does, has no need to know.
		if o.err != nil && !errors.Is(o.err, errDown) && !errors.Is(o.err, errMoving) {
			return o.err
		}
	}
	return nil
}

// awaitRemovalHere returns once this node has heard of a removal from Redis, and stored its effects.
func (b *Broker) awaitRemovalHere(ctx context.Context, name string) (struct{}, error) {
	var stored <-chan struct{}
	err := b.awaitCondition(ctx, func(w *Worker) bool {
		view := &b.cluster.view
		// Other shards of that name may be live, or have an heir. They stay.
		for _, l := range b.cluster.links {
			if m := l.member; m.Name == name && !m.Live() && !hasHeir(view, m) {
				return false
			}
		}
		if slices.ContainsFunc(view.Members, func(m cluster.Member) bool { return m.Name == name && m.Retired }) {
			return false
		}
		stored = w.nextCommit()
		return true
	})
	if err != nil {
		return struct{}{}, err
	}
	return struct{}{}, b.journal.await(ctx, stored)
}

// awaitCondition is for news that comes from Redis. It asks under the shared state lock.
func (b *Broker) awaitCondition(ctx context.Context, holds func(*Worker) bool) error {
	ctx, cancel := context.WithTimeout(ctx, callPatience)
	defer cancel()
	for {
		var held bool
		if b.sharing(func(w *Worker) { held = holds(w) }); held {
			return nil
		}
		select {
		case <-time.After(orderInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
