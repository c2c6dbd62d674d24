package connector

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

// gatherTimeout bounds the wait for messages that have been sent to the port, and are held
// up by a commit.
const gatherTimeout = time.Second

// A Run is one attachment of an endpoint, as its [Connection] sees it. That sender asks Next
// or Due what to send, and tells what came of each call with Accepted, Refused or Retry.
// The run acknowledges, counts failed deliveries and parks. Its methods are for one
// goroutine at a time.
type Run struct {
	// ID is the session's client id.
	ID   string
	Port *inprocess.Port

	route *route
	judge *judge
	// ended is a context that has, with which the port is polled.
	ended context.Context
	// held are the messages that the port has given and the endpoint has not accepted,
	// and given is the position of the last that the port has.
	held  []*inprocess.Delivery
	given uint64
	// source is the sender's state as it last gave it.
	source sequence.SourceState
	// ruling and cause are those of the last refusal.
	ruling ruling
	cause  error
}

func newRun(ctx context.Context, r *route, port *inprocess.Port) *Run {
	ended, end := context.WithCancel(ctx)
	end()
	run := &Run{ID: r.id, Port: port, route: r, judge: &r.judge, ended: ended, source: port.Endpoint().Source}
	run.judge.Verdicts = run.source.Verdicts
	run.judge.interrupt(time.Now())
	return run
}

// Next waits for the message to send now. That is the oldest, unless it is a trial: one
// that goes ahead of its turn, to show whether the endpoint takes any.
func (r *Run) Next(ctx context.Context) (d *inprocess.Delivery, trial bool, err error) {
	for {
		if due := r.due(); len(due) > 0 {
			return due[0], due[0] != r.held[0], nil
		}
		if err := r.take(ctx); err != nil {
			return nil, false, err
		}
	}
}

// Due is Next for a sender that has several messages under way. It does not wait, and returns
// a trial alone, or else all that the endpoint has not accepted. The result is valid until
// the next call of a method.
func (r *Run) Due() ([]*inprocess.Delivery, error) {
	for {
		if err := r.take(r.ended); errors.Is(err, context.Canceled) {
			return r.due(), nil
		} else if err != nil {
			return nil, err
		}
	}
}

func (r *Run) take(ctx context.Context) error {
	d, err := r.Port.Next(ctx)
	if err != nil {
		return err
	}
	if r.given = d.Position; d.Position != r.judge.Ahead {
		r.held = append(r.held, &d)
	}
	return nil
}

func (r *Run) due() []*inprocess.Delivery {
	r.catchUp()
	for len(r.held) > 0 && !r.Port.Holds(r.held[0].Position) {
		r.held = slices.Delete(r.held, 0, 1)
	}
	if trial := r.judge.trial(); trial != 0 {
		i, found := slices.BinarySearchFunc(r.held, trial, byPosition)
		if found && r.Port.Holds(trial) {
			return r.held[i : i+1]
		}
		r.judge.interrupt(time.Now())
	}
	return r.held
}

// catchUp acknowledges a message that was accepted ahead of its turn, once that has come.
func (r *Run) catchUp() {
	ahead := r.judge.Ahead
	switch {
	case ahead == 0:
	case !r.Port.Holds(ahead):
		r.judge.caughtUp()
		r.Save(r.source)
	case !r.Port.HoldsBelow(ahead):
		r.judge.caughtUp()
		r.advance(r.source, ahead+1)
	}
}

// Save has the sender's state stored with the next commit, for which Port.Stored waits.
func (r *Run) Save(state sequence.SourceState) { r.advance(state, 0) }

func (r *Run) advance(state sequence.SourceState, end uint64) {
	r.source, state.Verdicts = state, r.judge.Verdicts
	r.Port.Advance(state, end)
}

// Accepted notes that the endpoint has taken the messages from one position to another,
// and saves the sender's state in the same commit.
func (r *Run) Accepted(first, last uint64, state sequence.SourceState) {
	r.catchUp()
	ahead, end := r.Port.HoldsBelow(first), last+1
	if ahead { // acknowledgements are cumulative, so this one has to wait
		last, end = first, 0
	}
	r.held = slices.DeleteFunc(r.held, func(d *inprocess.Delivery) bool { return first <= d.Position && d.Position <= last })
	guilty := r.judge.accepted(last, ahead)
	if r.advance(state, end); guilty != 0 {
		r.Port.Park(guilty)
	}
	r.catchUp()
	r.route.succeeded()
}

// Refused notes an answer that blames a message, or that the message cannot be encoded for
// the endpoint. The sender calls Rest before it sends another.
func (r *Run) Refused(ctx context.Context, d *inprocess.Delivery, cause error) {
	exhausted := r.Port.Fail(d, cause.Error())
	r.ruling, r.cause = r.judge.refused(d.Position, exhausted, r.waiting(ctx, exhausted), time.Now()), cause
	r.Save(r.source)
	if r.route.report(cause); r.ruling == park {
		r.Port.Park(d.Position)
		r.route.succeeded()
	}
}

// waiting lists the positions in held. To be whole, it first takes all that the session has sent.
func (r *Run) waiting(ctx context.Context, whole bool) (positions []uint64) {
	owed := r.Port.Positions()
	ctx, cancel := context.WithTimeout(ctx, gatherTimeout)
	defer cancel()
	for whole && len(owed) > 0 && r.given < owed[len(owed)-1] && r.take(ctx) == nil {
		continue
	}
	for _, d := range r.held {
		if _, found := slices.BinarySearch(owed, d.Position); found || len(owed) > 0 && d.Position > owed[len(owed)-1] {
			positions = append(positions, d.Position)
		}
	}
	return positions
}

// Rest is the wait, if any, that follows Refused. If it returns an error, the sender must
// return that.
func (r *Run) Rest(ctx context.Context) error {
	if r.ruling == goOn || r.ruling == park {
		return ctx.Err()
	}
	// So a crash forgets at most one failure.
	if err := r.Port.Stored(ctx); err != nil {
		return err
	}
	if r.ruling == tryAgain {
		if wait, excused := r.route.excuse(r.judge.hearing.refusals); excused {
			return sleep(ctx, wait)
		}
	}
	return r.Retry(ctx, r.cause)
}
