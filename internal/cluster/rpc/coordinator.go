package rpc

import (
	"context"
	"errors"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/peering"
)

// ChangeHere makes a change on this node under the exclusive state lock, and returns once
// it is stored.
func (b *Service) ChangeHere(ctx context.Context, do func(*broker.Worker) error) (err error) {
	var stored <-chan struct{}
	b.Broker.Update(func(w *broker.Worker) {
		if err = b.Peering.InTouch(); w.Closed() && !errors.Is(err, peering.ErrDrained) {
			err = broker.ErrClosed
		}
		if err == nil {
			err = do(w)
		}
		if err == nil {
			stored = w.NextCommit()
		}
	})
	if err != nil {
		return err
	}
	return b.Broker.Commits().Await(ctx, stored)
}

// Edit runs a procedure that changes rows of the operators' tables, and returns once
// every live node has the result. Of two nodes' changes to one row only the later
// is kept, so the longest-standing node makes them all, each on top of the one before.
func (p Procedure[Request, Reply]) Edit(ctx context.Context, request Request) (reply Reply, err error) {
	b := p.service
	if err := b.Peering.InTouch(); err != nil {
		return reply, err
	}
	// This outwaits one that has died, and brings a new one up to date.
	if err := b.Peering.AwaitBarrier(ctx, peering.ConfirmPatience); err != nil {
		return reply, err
	}
	if reply, err = p.Call(ctx, b.senior(), request); err != nil {
		return reply, err
	}
	return reply, b.Peering.Confirm(ctx)
}

// senior returns the connection to that node; nil if it is this one, or out of reach.
func (b *Service) senior() *peering.Conn {
	if b.Peering == nil {
		return nil
	}
	name := b.Peering.Node().View().Senior
	for _, x := range b.Peering.LiveNodes()[1:] {
		if x.Member().Name == name {
			return x
		}
	}
	return nil
}
