package broker

import (
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/api"
)

const (
	// The nodes are asked for events after traceInterval, or sooner if there were some.
	traceInterval     = 100 * time.Millisecond
	busyTraceInterval = 10 * time.Millisecond
	// traceLapse ends a tracer that nobody collects from.
	traceLapse = 3 * callPatience
	// maxTraceBytes is about the most text in one reply.
	maxTraceBytes = 1 << 20
)

// A traceRequest collects a node's events for a trace. The first one starts a
// tracer there, so a node that joins later needs nothing else.
type traceRequest struct {
	Token    string `json:"token"`
	ClientID string `json:"client"`
	Stop     bool   `json:"stop,omitempty"`
}

func (b *Broker) traceHere(_ context.Context, request traceRequest) (events []api.TraceEvent, err error) {
	var follower *tracer
	var node string
	b.exclusively(func(w *Worker) {
		if i := slices.IndexFunc(b.tracers, func(t *tracer) bool { return t.token == request.Token }); i >= 0 {
			follower = b.tracers[i]
		} else if !request.Stop {
			follower, err = b.addTracer(request.ClientID, request.Token)
		}
		if node = b.hostName(); follower != nil && request.Stop {
			b.removeTracer(follower)
		} else if follower != nil {
			b.timers.set(&follower.lapse, w.now.Add(traceLapse))
		}
	})
	if follower == nil || request.Stop {
		return nil, err
	}
	for size := 0; size < maxTraceBytes && len(events) < traceBacklog; {
		event, found := follower.next()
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
func (b *Broker) traceEverywhere(ctx context.Context, id string, each func(api.TraceEvent) error) error {
	request := traceRequest{Token: rand.Text(), ClientID: id}
	defer func() {
		stop := traceRequest{Token: request.Token, Stop: true}
		_, _ = b.traceHere(ctx, stop) // Stopping cannot fail.
		b.calls.trace.glance(context.WithoutCancel(ctx), stop)
	}()
	first, err := b.calls.trace.callAll(ctx, request)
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
		case <-b.stop:
			return ErrClosed
		case <-time.After(pause):
		}
		held = append(held, b.traceRound(ctx, request)...)
		slices.SortStableFunc(held, byTime)
		for ; err == nil && len(held) > 0 && !held[0].Time.After(due); held = held[1:] {
			err = each(held[0])
		}
	}
	return err
}

// traceRound tells of a node that does not answer, and goes on with the others.
func (b *Broker) traceRound(ctx context.Context, request traceRequest) (events []api.TraceEvent) {
	for _, o := range b.calls.trace.callEach(ctx, b.liveNodes(), request) {
		if events = append(events, o.reply...); o.err != nil && ctx.Err() == nil {
			events = append(events, api.TraceEvent{Time: time.Now().UTC(), Kind: "missed", Detail: o.err.Error()})
		}
	}
	return events
}
