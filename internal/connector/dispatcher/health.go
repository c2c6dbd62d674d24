package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heirmq/heirmq/internal/edge/websession"
)

var errGivenUp = errors.New("the endpoint has failed")

// health is how an endpoint's calls have gone since the last that succeeded.
type health struct {
	failures int
	since    time.Time
	last     websession.Trouble
	// onProbation is set once it has counted as a failed client. Its next
	// failure then counts at once.
	onProbation bool
}

func (r *route) succeeded() {
	if h := &r.health; h.failures > 0 {
		h.last.Ongoing = false
		r.options.Sessions.ReportEndpoint(r.id, h.last)
		r.options.Log.Debug("an endpoint answers again", "client", r.id, "failures", h.failures)
	}
	r.health = health{}
}

func (r *route) failed(ctx context.Context, cause error) error {
	if ctx.Err() != nil { // the call was cut short from this side
		return ctx.Err()
	}
	h, now := &r.health, time.Now()
	// A cause may quote what the endpoint has sent.
	h.last = websession.Trouble{At: now, Cause: fmt.Sprintf("%.500s", cause), Ongoing: true, RetryAt: r.retryAt}
	r.options.Sessions.ReportEndpoint(r.id, h.last)
	if h.failures++; h.failures == 1 {
		h.since = now
	}
	if h.onProbation || r.overdue() {
		return errGivenUp
	}
	r.options.Log.Debug("a call has failed", "client", r.id, "cause", h.last.Cause)
	return nil
}

// overdue reports whether calls have failed for so long that the endpoint has.
func (r *route) overdue() bool {
	h := &r.health
	if time.Since(h.since) < r.options.Settings().FailAfter {
		return false
	}
	h.onProbation = true
	r.options.Log.Warn("an endpoint keeps failing, and counts as a failed client", "client", r.id, "cause", h.last.Cause)
	return true
}

// A Run is one attachment of an endpoint, as its [Sender] sees it. Its methods
// are for one goroutine at a time.
type Run struct {
	// ID is the session's client id.
	ID   string
	Port *websession.Port

	route *route
}

// Client is the one to use for the next call; a reload changes it.
func (r *Run) Client() *Client { return r.route.options.Settings().Client }

// MaxBackoff is the longest that a sender should wait between two attempts.
func (r *Run) MaxBackoff() time.Duration { return r.route.options.Settings().MaxBackoff }

// Succeeded notes that the endpoint has taken a message.
func (r *Run) Succeeded(context.Context) { r.route.succeeded() }

// Failed notes a failed call, for operators to see. If it returns an error, the
// sender must return that.
func (r *Run) Failed(ctx context.Context, cause error) error { return r.route.failed(ctx, cause) }

// Retry is Failed, and then the wait before the next attempt.
func (r *Run) Retry(ctx context.Context, cause error) error {
	if err := r.Failed(ctx, cause); err != nil {
		return err
	}
	h := &r.route.health
	// A long backoff must not put off the hand-over.
	wait := min(r.route.backoff(h.failures), time.Until(h.since.Add(r.route.options.Settings().FailAfter)))
	if err := sleep(ctx, wait); err != nil {
		return err
	}
	return r.Pause(ctx)
}

func sleep(ctx context.Context, wait time.Duration) error {
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
