package operations

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/trace"
	"github.com/heirmq/heirmq/internal/cluster/peering"
)

const (
	// The nodes are asked for events after traceInterval, or sooner if there were some.
	traceInterval     = 100 * time.Millisecond
	busyTraceInterval = 10 * time.Millisecond
	// traceLapse ends a tracer that nobody collects from.
	traceLapse = 3 * peering.CallPatience
	// maxTraceBytes is about the most text in one reply.
	maxTraceBytes = 1 << 20
)

// Trace reports a client's packets and drops, across its connections, until the
// context ends or each fails. It shows no payload and no password.
func (o *Operations) Trace(ctx context.Context, id string, each func(api.TraceEvent) error) (err error) {
	if o.peering != nil {
		return o.traceEverywhere(ctx, id, each)
	}
	var follower *trace.Follower
	if o.broker.Update(func(w *broker.Worker) { follower, err = follow(w, id) }); err != nil {
		return err
	}
	defer o.broker.Update(func(w *broker.Worker) { w.Unfollow(follower) })
	for err = each(api.TraceEvent{Time: time.Now().UTC(), Kind: "started"}); err == nil; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-o.broker.Stopping():
			return broker.ErrClosed
		case event := <-follower.Events():
			for found := true; found && err == nil && ctx.Err() == nil; event, found = follower.Next() {
				err = each(event)
			}
		}
	}
	return err
}

// A traceRequest collects a node's events for a trace. The first one starts a
// tracer there, so a node that joins later needs nothing else.
type traceRequest struct {
	Token    string `json:"token"`
	ClientID string `json:"client"`
	Stop     bool   `json:"stop,omitempty"`
}

// A tracer is one node's part in a trace of the cluster.
type tracer struct {
	*trace.Follower
	// lapse ends it if the trace never says that it is over.
	lapse *broker.Timer
}

func follow(w *broker.Worker, id string) (*trace.Follower, error) {
	follower, err := w.Follow(id)
	if err != nil {
		return nil, conflict("%v", err)
	}
	return follower, nil
}

// renewTracer finds or starts the tracer of a request, and puts off its lapse.
func (o *Operations) renewTracer(w *broker.Worker, request traceRequest) (*tracer, error) {
	t := o.tracers[request.Token]
	if t == nil {
		follower, err := follow(w, request.ClientID)
		if err != nil {
			return nil, err
		}
		t = &tracer{Follower: follower, lapse: broker.NewTimer(func(w *broker.Worker) { o.endTracer(w, request.Token) })}
		o.tracers[request.Token] = t
	}
	o.broker.Timers().Set(t.lapse, w.Now().Add(traceLapse))
	return t, nil
}

func (o *Operations) endTracer(w *broker.Worker, token string) {
	if t := o.tracers[token]; t != nil {
		o.broker.Timers().Set(t.lapse, 0)
		w.Unfollow(t.Follower)
		delete(o.tracers, token)
	}
}

func (o *Operations) traceHere(_ context.Context, request traceRequest) (events []api.TraceEvent, err error) {
	var t *tracer
	var node string
	o.broker.Update(func(w *broker.Worker) {
		if node = o.hostName(w); request.Stop {
			o.endTracer(w, request.Token)
		} else {
			t, err = o.renewTracer(w, request)
		}
	})
	if t == nil {
		return nil, err
	}
	for size := 0; size < maxTraceBytes && len(events) < trace.Backlog; {
		event, found := t.Next()
		if !found {
			break
		}
		event.Node = node
		events, size = append(events, event), size+len(event.Topic)+len(event.Detail)
	}
	return events, nil
}

// traceEverywhere follows a client on every node, in rounds.
//
// An event may cause another on a node that a round reaches later. So events are
// shown one round late, sorted among those of the next that came before them.
func (o *Operations) traceEverywhere(ctx context.Context, id string, each func(api.TraceEvent) error) error {
	request := traceRequest{Token: rand.Text(), ClientID: id}
	defer func() {
		stop := traceRequest{Token: request.Token, Stop: true}
		_, _ = o.traceHere(ctx, stop) // Stopping cannot fail.
		o.calls.trace.Glance(context.WithoutCancel(ctx), stop)
	}()
	first, err := o.calls.trace.CallAll(ctx, request)
	if err == nil {
		err = each(api.TraceEvent{Time: time.Now().UTC(), Kind: "started"})
	}
	byTime := func(a, b api.TraceEvent) int { return a.Time.Compare(b.Time) }
	for held := slices.Concat(first...); err == nil; {
		pause, due := traceInterval, time.Time{}
		if len(held) > 0 {
			pause, due = busyTraceInterval, slices.MaxFunc(held, byTime).Time
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-o.broker.Stopping():
			return broker.ErrClosed
		case <-time.After(pause):
		}
		held = append(held, o.traceRound(ctx, request)...)
		slices.SortStableFunc(held, byTime)
		for ; err == nil && len(held) > 0 && !held[0].Time.After(due); held = held[1:] {
			err = each(held[0])
		}
	}
	return err
}

// traceRound tells of a node that does not answer, and goes on with the others.
func (o *Operations) traceRound(ctx context.Context, request traceRequest) (events []api.TraceEvent) {
	for _, outcome := range o.calls.trace.CallEach(ctx, o.peering.LiveNodes(), request) {
		if events = append(events, outcome.Reply...); outcome.Err != nil && ctx.Err() == nil {
			events = append(events, api.TraceEvent{Time: time.Now().UTC(), Kind: "missed", Detail: outcome.Err.Error()})
		}
	}
	return events
}
