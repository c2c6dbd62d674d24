package broker

import "context"

// edit runs a procedure that changes rows of the operators' tables, and returns once
// every live node has the result. Of two nodes' changes to one row only the later
// is kept, so the coordinator makes them all, each on top of the one before.
func (p procedure[Request, Reply]) edit(ctx context.Context, request Request) (reply Reply, err error) {
	b := p.broker
	if err := b.inTouch(); err != nil {
		return reply, err
	}
	// This outwaits a coordinator that has died, and brings a new one up to date.
	if err := b.awaitFence(ctx, confirmPatience); err != nil {
		return reply, err
	}
	if reply, err = p.call(ctx, b.coordinator(), request); err != nil {
		return reply, err
	}
	return reply, b.confirm(ctx)
}

// coordinator returns the wire to that node; nil if it is this one, or out of reach.
func (b *Broker) coordinator() *peerConn {
	if b.cluster == nil {
		return nil
	}
	name := b.cluster.node.View().Coordinator
	for _, x := range b.liveNodes()[1:] {
		if x.member.Name == name {
			return x
		}
	}
	return nil
}
