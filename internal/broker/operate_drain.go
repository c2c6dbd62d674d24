package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/heirmq/heirmq/internal/cluster"
)

// DrainNode has a node give its sessions to the others, and leave the cluster. It
// returns once every live node knows that the drain has begun.
func (b *Broker) DrainNode(ctx context.Context, name string) error {
	view, _ := b.view()
	node, found := topologyOf(view).node(name)
	switch {
	case !found:
		return noNode(name)
	case b.cluster == nil:
		return conflict("this broker runs alone, so no node can take its sessions")
	case node.Retired:
		return nil
	}
	x, err := b.wireToDrain(node)
	if err != nil {
		return err
	}
	// A node with little to give may be gone before its answer is.
	if _, err = b.calls.drain.call(ctx, x, struct{}{}); err != nil && !b.hasRetired(node.Shard) {
		return err
	}
	if _, err = b.calls.awaitDrain.callAll(ctx, node.Shard); err != nil && !errors.Is(err, errRetired) {
		return fmt.Errorf("node %q is draining, but some nodes may not know yet: %w", name, err)
	}
	return nil
}

// wireToDrain returns nil for this node.
func (b *Broker) wireToDrain(node cluster.Member) (x *peerConn, err error) {
	if node.Shard == b.shard && b.cluster.drains() {
		return nil, nil
	}
	if err := b.inTouch(); err != nil || node.Shard == b.shard {
		return nil, err
	}
	b.sharing(func(*Worker) {
		switch l := b.cluster.links[node.Shard]; {
		case l == nil:
			err = conflict("node %q has just joined or left; try again", node.Name)
		case !runsItself(node) || !l.reachable():
			err = conflict("node %q is %s, and only a node that is up can be drained", node.Name, l.absence())
		default:
			x = l.wire
		}
	})
	return x, err
}

// errDrained is the answer of a process that outlives its node.
var errDrained = errors.New("this node has been drained, and has left the cluster; ask another")

// inTouch says why this node cannot speak for the cluster, if it cannot.
func (b *Broker) inTouch() error {
	select {
	case <-b.Retired():
		return errDrained
	default:
		return b.cluster.ready(b.now())
	}
}

// awaitDrainHere returns once this node has heard from Redis that a shard is draining, or has ended.
func (b *Broker) awaitDrainHere(ctx context.Context, shard uint32) (struct{}, error) {
	return struct{}{}, b.awaitCondition(ctx, func(*Worker) bool {
		view := b.cluster.node.View()
		m, _ := view.Member(shard)
		return m.Notice.Draining || !runsItself(m)
	})
}
