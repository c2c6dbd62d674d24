package connector

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

// attachBackoff is for when it is the broker that is not ready.
var attachBackoff = sequence.Backoff{First: 50 * time.Millisecond, Most: time.Second}

// A route keeps one endpoint attached while it works, and tries it again while
// it does not. All but stop and nudge belongs to the goroutine of serve.
type route struct {
	id      string
	options *Options
	stop    context.CancelFunc
	// listed is the definition as the dispatcher last saw it, and belongs to that.
	listed definition

	mu sync.Mutex
	// interrupt ends the present attempt, and the wait after it.
	interrupt context.CancelFunc

	// definition is the endpoint that the rest is about. A new one resets it.
	definition definition
	target     Target
	health     health
	judge      judge
	round      round
	// retryAt is the end of the last pause that the endpoint has asked for.
	retryAt time.Time
}

// A definition tells one of an endpoint's from the next. Its revision does so even if
// nothing has changed, since defining it again is how an operator has it tried at once.
type definition struct {
	kind, url, secret, terms string
	revision                 uint64
}

func definitionOf(info *inprocess.EndpointInfo) definition {
	e := &info.Endpoint
	return definition{e.Kind, e.URL, e.Secret, e.Terms, info.Revision}
}

func (d definition) sameTarget(other definition) bool {
	d.revision = other.revision
	return d == other
}

// nudge cuts short whatever the route is doing without a port, since its endpoint has been redefined.
func (r *route) nudge() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.interrupt != nil {
		r.interrupt()
	}
}

func (r *route) backoff(failures int) time.Duration {
	if r.target == nil {
		return attachBackoff.After(failures)
	}
	return r.target.Backoff(failures)
}

func (r *route) serve(ctx context.Context) {
	for refusals := 0; ctx.Err() == nil; {
		unnudged, interrupt := context.WithCancel(ctx)
		r.mu.Lock()
		r.interrupt = interrupt
		r.mu.Unlock()

		err := r.attempt(ctx, unnudged)
		wait := r.backoff(r.health.failures)
		if err == nil {
			if refusals = 0; r.health.onProbation {
				wait = max(wait, time.Until(r.retryAt))
			}
		} else if refusals++; ctx.Err() == nil {
			wait = attachBackoff.After(refusals)
			r.options.Log.Debug("cannot attach an endpoint yet", "client", r.id, "cause", err)
		}
		_ = sleep(unnudged, wait)
		interrupt()
	}
}

// attempt returns only the broker's refusals.
func (r *route) attempt(ctx, unnudged context.Context) error {
	sessions := r.options.Sessions
	info, err := sessions.Endpoint(ctx, r.id)
	if err != nil {
		return err
	}
	// Otherwise a node that has lost its place could take the target's connection from the one that has it now.
	if err := sessions.CheckServing(); err != nil {
		return err
	}
	if info.Revision == 0 || info.Endpoint.Stopped { // it has left this node, or is about to lose its route
		return inprocess.ErrNoEndpoint
	}
	if now := definitionOf(&info); !now.sameTarget(r.definition) {
		r.definition, r.target, r.health, r.judge, r.round = now, nil, health{}, judge{}, round{}
	}
	r.retryAt = info.Trouble.RetryAt // the broker forgets it at each new definition
	if r.health.onProbation = r.health.onProbation || info.Failed; info.Failed && time.Now().Before(r.retryAt) {
		return nil
	}
	connection, err := r.connect(unnudged, &info)
	if err != nil {
		if errors.Is(r.failed(unnudged, err), errGivenUp) && !info.Failed {
			return sessions.FailEndpoint(ctx, r.id, info.Revision)
		}
		return nil
	}
	defer connection.Close()
	port, err := sessions.AttachEndpoint(ctx, r.id, info.Revision, connection.Window())
	if err != nil {
		return err
	}
	r.deliver(ctx, port, connection)
	return nil
}

func (r *route) connect(ctx context.Context, info *inprocess.EndpointInfo) (_ Connection, err error) {
	if r.target == nil {
		kind := r.options.Kinds[info.Endpoint.Kind]
		if kind == nil {
			return nil, fmt.Errorf("this version cannot run an endpoint of the kind %q", info.Endpoint.Kind)
		}
		if r.target, err = kind(info); err != nil {
			return nil, err
		}
	}
	return r.target.Connect(ctx, info.Failed)
}

// deliver runs the connection, and leaves the port closed.
func (r *route) deliver(ctx context.Context, port *inprocess.Port, connection Connection) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		select {
		case <-port.Done():
			cancel()
		case <-ctx.Done():
		}
	}()

	run := newRun(ctx, r, port)
	err := run.Pause(ctx)
	if err == nil {
		err = connection.Send(ctx, run)
	}
	if err != nil && !errors.Is(err, errGivenUp) && !errors.Is(err, inprocess.ErrPortClosed) && !errors.Is(err, ErrReconnect) {
		err = r.failed(ctx, err)
	}
	port.Close(errors.Is(err, errGivenUp))
	<-watched
}
