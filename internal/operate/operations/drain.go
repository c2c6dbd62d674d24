package operations

import (
	"context"
	"errors"
	"fmt"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/peering"
)

// DrainNode has a node give its sessions to the others, and leave the cluster. It
// returns once every live node knows that the drain has begun.
func (o *Operations) DrainNode(ctx context.Context, name string) error {
	view, _ := o.view()
	node, found := topologyOf(view).node(name)
	switch {
	case !found:
		return noNode(name)
	case o.peering == nil:
		return conflict("this broker runs alone, so no node can take its sessions")
	case node.Shard == 0:
		return conflict("node %q only votes, and has nothing to drain; stop it, and then remove it", name)
	case node.Retired:
		return nil
	}
	x, err := o.connToDrain(node)
	if err != nil {
		return err
	}
	// A node with little to give may be gone before its answer is.
	if _, err = o.calls.drain.Call(ctx, x, struct{}{}); err != nil && !o.service.HasRetired(node.Shard) {
		return err
	}
	if _, err = o.calls.awaitDrain.CallAll(ctx, node.Shard); err != nil && !errors.Is(err, peering.ErrRetired) {
		return fmt.Errorf("node %q is draining, but some nodes may not know yet: %w", name, err)
	}
	return nil
}

// connToDrain returns nil for this node.
func (o *Operations) connToDrain(node cluster.Member) (x *peering.Conn, err error) {
	if node.Shard == o.broker.Shard() && o.peering.Draining() {
		return nil, nil
	}
	if err := o.peering.InTouch(); err != nil || node.Shard == o.broker.Shard() {
		return nil, err
	}
	o.broker.View(func(*broker.Worker) {
		switch peer := o.peering.Peer(node.Shard); {
		case peer == nil:
			err = conflict("node %q has just joined or left; try again", node.Name)
		case !runsItself(node) || !peer.Reachable():
			err = conflict("node %q is %s, and only a node that is up can be drained", node.Name, peer.Absence())
		default:
			x = peer.Conn()
		}
	})
	return x, err
}

func (o *Operations) drainHere(context.Context, struct{}) (struct{}, error) {
	return struct{}{}, o.peering.Drain()
}

// awaitDrainHere returns once this node has heard that a shard is draining, or has ended.
func (o *Operations) awaitDrainHere(ctx context.Context, shard uint32) (struct{}, error) {
	return struct{}{}, o.awaitCondition(ctx, func(*broker.Worker) bool {
		view := o.peering.Node().View()
		m, _ := view.Member(shard)
		return m.Notice.Draining || !runsItself(m)
	})
}
