package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/edge/websession"
)

const (
	// window is how many messages an endpoint's sender may hold.
	window       = 256
	firstBackoff = 100 * time.Millisecond
)

// A route keeps one endpoint attached while it works, and tries it again while
// it does not. All but stop and nudge belongs to the goroutine of serve.
type route struct {
	id      string
	options *Options
	stop    context.CancelFunc
	nudges  chan struct{}

	// definition is the endpoint that health and judge are about. A new one resets them.
	definition definition
	health     health
	judge      judge
	// retryAt is the end of the last pause that the endpoint has asked for.
	retryAt time.Time
}

type definition struct{ kind, url, secret, terms string }

// nudge cuts short a wait with no port, since whoever has one now is redefining the endpoint.
func (r *route) nudge() {
	select {
	case r.nudges <- struct{}{}:
	default:
	}
}

func (r *route) backoff(attempts int) time.Duration {
	return sequence.Backoff{First: firstBackoff, Most: r.options.Settings().MaxBackoff}.After(attempts)
}

func (r *route) serve(ctx context.Context) {
	for refusals := 0; ctx.Err() == nil; {
		if err := r.attempt(ctx); err == nil {
			refusals = 0
		} else if refusals++; ctx.Err() == nil {
			r.options.Log.Debug("cannot attach an endpoint yet", "client", r.id, "cause", err)
		}
		wait := r.backoff(max(refusals, r.health.failures))
		if r.health.onProbation && refusals == 0 {
			wait = max(wait, time.Until(r.retryAt))
		}
		select {
		case <-time.After(wait):
		case <-r.nudges:
		case <-ctx.Done():
		}
	}
}

// attempt returns only the broker's refusals.
func (r *route) attempt(ctx context.Context) error {
	sessions := r.options.Sessions
	info, err := sessions.Endpoint(ctx, r.id)
	if err != nil {
		return err
	}
	e := &info.Endpoint
	if now := (definition{e.Kind, e.URL, e.Secret, e.Terms}); now != r.definition {
		r.definition, r.health, r.judge = now, health{}, judge{}
	}
	r.retryAt = info.Trouble.RetryAt // the broker forgets it at each new definition
	// Attaching takes the queue back from a successor, so it needs a sign of life.
	if info.Failed {
		r.health.onProbation = true
		if time.Now().Before(r.retryAt) {
			return nil
		}
		if err := r.options.Settings().Client.Probe(ctx, e.URL); err != nil {
			_ = r.failed(ctx, err)
			return nil
		}
	}
	port, err := sessions.AttachEndpoint(ctx, r.id, window)
	if err != nil {
		return err
	}
	r.deliver(ctx, port)
	return nil
}

// deliver runs the endpoint's sender, and leaves the port closed.
func (r *route) deliver(ctx context.Context, port *websession.Port) {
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

	kind := port.Endpoint().Kind
	err := fmt.Errorf("this version cannot call an endpoint of the kind %q", kind)
	if send := r.options.Senders[kind]; send != nil {
		run := newRun(ctx, r, port)
		if err = run.Pause(ctx); err == nil {
			err = send(ctx, run)
		}
	}
	if err != nil && !errors.Is(err, errGivenUp) && !errors.Is(err, websession.ErrPortClosed) {
		err = r.failed(ctx, err)
	}
	port.Close(errors.Is(err, errGivenUp))
	<-watched
}
