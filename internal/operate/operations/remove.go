package operations

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
)

// newsInterval is how often a node looks for the news that it awaits from the control log.
const newsInterval = 10 * time.Millisecond

// RemoveNode gives up a node that is down, with its sessions and all that waits
// for them. Of one that has been drained or taken over, only the name is left to give up.
func (o *Operations) RemoveNode(ctx context.Context, name string) (err error) {
	switch view, _ := o.view(); {
	case errors.Is(o.peering.InTouch(), peering.ErrDrained):
		return peering.ErrDrained
	case name == view.Self.Name:
		err = cluster.ErrNodeLive
	case o.peering == nil:
		err = cluster.ErrUnknownNode
	default:
		err = o.peering.Node().Agent().Remove(ctx, name)
	}
	switch view, _ := o.view(); {
	case errors.Is(err, cluster.ErrUnknownNode):
		return noNode(name)
	case errors.Is(err, cluster.ErrNodeLive):
		return conflict("node %q is running; stop it, and remove it once it is down", name)
	case errors.Is(err, cluster.ErrTakingOver):
		return conflict("%s; remove %q when the takeover has ended", topologyOf(view).explainTakeover(name), name)
	case err != nil:
		return err
	}
	if o.peering.InTouch() != nil || o.peering.Node().View().Self.Short { // Then no answer can be had.
		return nil
	}
	if err := o.confirmRemoval(ctx, name); err != nil {
		return fmt.Errorf("node %q is removed, but some nodes may not know yet: %w", name, err)
	}
	return nil
}

func noNode(name string) error { return notFound("the cluster has no node %q", name) }

// explainTakeover says who is taking over a node, and what that may be waiting for.
func (t topology) explainTakeover(name string) string {
	for _, m := range membersWhere(t.members, func(m cluster.Member) bool { return m.Name == name && !m.Retired }) {
		var who string
		switch held := slices.IndexFunc(m.Backups, func(backup cluster.Backup) bool { return backup.Running }); {
		case m.Live() && m.Promoted():
			who = fmt.Sprintf("node %q is taking over the sessions of node %q", m.Host.Name, name)
		case !m.Live() && held >= 0:
			who = fmt.Sprintf("node %q has a copy of the sessions of node %q, so a takeover is due", m.Backups[held].Name, name)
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

// confirmRemoval waits for the live nodes to act on what this one has just heard from the control log.
func (o *Operations) confirmRemoval(ctx context.Context, name string) error {
	for _, outcome := range o.calls.awaitRemoval.CallEach(ctx, o.peering.LiveShards(), name) {
		// One that has ended meanwhile, as a promoted replica does, has no need to know.
		if outcome.Err != nil && !errors.Is(outcome.Err, rpc.ErrDown) && !errors.Is(outcome.Err, peering.ErrMoving) {
			return outcome.Err
		}
	}
	return nil
}

// awaitRemovalHere returns once this node has heard of a removal, and stored its effects.
func (o *Operations) awaitRemovalHere(ctx context.Context, name string) (struct{}, error) {
	var stored <-chan struct{}
	err := o.awaitCondition(ctx, func(w *broker.Worker) bool {
		view := o.peering.View()
		// Other shards of that name may be live, or have a replica to promote. They stay.
		for _, peer := range o.peering.Peers() {
			if m := peer.Member(); m.Name == name && !m.Live() && !m.TakeoverDue && len(m.Backups) == 0 {
				return false
			}
		}
		if slices.ContainsFunc(view.Members, func(m cluster.Member) bool { return m.Name == name && m.Retired }) {
			return false
		}
		stored = w.NextCommit()
		return true
	})
	if err != nil {
		return struct{}{}, err
	}
	return struct{}{}, o.broker.Commits().Await(ctx, stored)
}

// awaitCondition is for news that comes from the control log. It asks under the shared state lock.
func (o *Operations) awaitCondition(ctx context.Context, holds func(*broker.Worker) bool) error {
	ctx, cancel := context.WithTimeout(ctx, peering.CallPatience)
	defer cancel()
	for {
		var held bool
		if o.broker.View(func(w *broker.Worker) { held = holds(w) }); held {
			return nil
		}
		select {
		case <-time.After(newsInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
