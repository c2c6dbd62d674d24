package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/control"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// minOperatorWait, and a lease, is how long the log gets to do what an operator asks.
const minOperatorWait = 3 * time.Second

func (a *Agent) operatorContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(a.options.Lease, time.Minute)+minOperatorWait)
}

// Remove takes a node that is not running out of the cluster for good, with its copies. It
// fails with ErrUnknownNode, ErrNodeLive, ErrTakingOver, or what keeps the log from working.
func (a *Agent) Remove(ctx context.Context, name string) error {
	ctx, cancel := a.operatorContext(ctx)
	defer cancel()
	status, err := a.Await(ctx, func(s *Status) bool { return s.Waiting == nil || errors.Is(s.Waiting, ErrBlocked) })
	if err = cmp.Or(status.Waiting, err); err != nil {
		return cmp.Or(status.Problem, err)
	}
	r := removal(name)
	if !r.listed(status) && !r.takingOver(status) {
		return ErrUnknownNode
	}
	if _, err = a.Await(ctx, func(s *Status) bool { return r.runs(s) || !r.takingOver(s) || r.awaited(s) }); err != nil {
		return ErrTakingOver
	}
	a.Update(func(r *metadata.Report) { r.Remove = append(slices.Clip(r.Remove), name) })
	defer a.Update(func(r *metadata.Report) {
		at := slices.Index(r.Remove, name)
		r.Remove = slices.Concat(r.Remove[:at], r.Remove[at+1:])
	})
	old := status.State.Named(name)
	status, err = a.Await(ctx, func(s *Status) bool { return r.runs(s) || !r.listed(s) && !r.undecided(s) })
	switch now := status.State.Named(name); {
	case old != nil && now != nil && now.ID != old.ID: // A new folder was waiting for the name.
		return nil
	case r.runs(status):
		return ErrNodeLive
	case r.listed(status):
		return cmp.Or(status.Problem, status.Waiting, err)
	}
	return nil
}

// A removal is the name of a node that is to be given up.
type removal string

func (r removal) runs(s *Status) bool {
	n := s.State.Named(string(r))
	return n != nil && n.Running
}

func (r removal) listed(s *Status) bool {
	return s.State.Named(string(r)) != nil || r.awaited(s) || r.anyShard(s, func(shard *metadata.Shard) bool { return shard.Retired })
}

// awaited reports whether some shard cannot start without the node.
func (r removal) awaited(s *Status) bool {
	return slices.ContainsFunc(s.State.Shards, func(shard metadata.Shard) bool {
		return shard.Phase == Down && slices.Contains(s.State.Awaited(&shard), string(r))
	})
}

func (r removal) takingOver(s *Status) bool {
	return r.anyShard(s, func(shard *metadata.Shard) bool {
		return shard.Live() && shard.Promoted() || s.State.TakeoverDue(shard)
	})
}

// undecided reports whether a shard of the node is left without a copy, and has yet to be removed.
func (r removal) undecided(s *Status) bool {
	return r.anyShard(s, func(shard *metadata.Shard) bool { return shard.Phase == Down && len(shard.Candidates()) == 0 })
}

func (r removal) anyShard(s *Status, holds func(*metadata.Shard) bool) bool {
	return slices.ContainsFunc(s.State.Shards, func(shard metadata.Shard) bool { return shard.Name == string(r) && holds(&shard) })
}

// Recover makes the running nodes the cluster, and returns once that has begun. Unless it is
// confirmed, it only says what would come of it.
func (a *Agent) Recover(ctx context.Context, confirmed bool) (control.Recovery, error) {
	ctx, cancel := a.operatorContext(ctx)
	defer cancel()
	type outcome struct {
		plan control.Recovery
		err  error
	}
	before, done := a.Status().State, make(chan outcome, 1)
	a.post(ctx, func(now time.Time) {
		var o outcome
		if confirmed {
			o.plan, o.err = a.machine.Recover(now)
		} else {
			o.plan, o.err = a.machine.PlanRecovery(now)
		}
		done <- o
	})
	var o outcome
	select {
	case o = <-done:
	case <-ctx.Done():
		o.err = ctx.Err()
	}
	if o.err != nil || !confirmed {
		return o.plan, o.err
	}
	// A run that was admitted ends with the recovery, and its agent is closed.
	_, err := a.Await(ctx, func(s *Status) bool { return s.State != nil && (before == nil || s.State.Cluster != before.Cluster) })
	return o.plan, err
}
