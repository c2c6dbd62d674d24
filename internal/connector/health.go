package connector

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

var errGivenUp = errors.New("the endpoint has failed")

// health is how an endpoint's calls have gone since the last that succeeded.
type health struct {
	failures int
	since    time.Time
	last     inprocess.Trouble
	// onProbation is set once it has counted as a failed client. Its next
	// failure then counts at once.
	onProbation bool
	// excused is the sum of the waits that excuse has granted to one message.
	excused time.Duration
}

// succeeded also follows the parking of a message, which shows that the endpoint was not at fault.
func (r *route) succeeded() {
	if h := &r.health; h.last.Ongoing {
		h.last.Ongoing = false
		r.options.Sessions.ReportEndpoint(r.id, h.last)
		r.options.Log.Debug("an endpoint answers again", "client", r.id, "failures", h.failures)
	}
	r.health = health{}
}

// report shows a failed call to operators.
func (r *route) report(cause error) {
	// A cause may quote what the endpoint has sent.
	r.health.last = inprocess.Trouble{At: time.Now(), Cause: fmt.Sprintf("%.500s", cause), Ongoing: true, RetryAt: r.retryAt}
	r.options.Sessions.ReportEndpoint(r.id, r.health.last)
	r.options.Log.Debug("a call has failed", "client", r.id, "cause", r.health.last.Cause)
}

func (h *health) count() {
	if h.failures++; h.failures == 1 {
		h.since = time.Now()
	}
}

func (r *route) failed(ctx context.Context, cause error) error {
	if ctx.Err() != nil { // the call was cut short from this side
		return ctx.Err()
	}
	r.judge.interrupt(time.Now())
	r.report(cause)
	if r.health.count(); r.health.onProbation || r.overdue() {
		return errGivenUp
	}
	return nil
}

// excuse keeps the refusals of a message that has deliveries left from failing the endpoint,
// even a slow one or one on probation, until the waits between them add up to FailAfter. It
// returns the wait after so many.
func (r *route) excuse(refusals int) (wait time.Duration, excused bool) {
	h := &r.health
	if refusals == 1 {
		h.excused = 0
	}
	if wait = min(r.backoff(refusals), r.options.FailAfter()-h.excused); wait <= 0 {
		return 0, false
	}
	h.count()
	h.excused += wait
	return wait, true
}

// overdue reports whether calls have failed for so long that the endpoint has.
func (r *route) overdue() bool {
	h := &r.health
	if time.Since(h.since) < r.options.FailAfter() {
		return false
	}
	h.onProbation = true
	r.options.Log.Warn("an endpoint keeps failing, and counts as a failed client", "client", r.id, "cause", h.last.Cause)
	return true
}

// Failed notes a failed call that blames no message. If it returns an error, the
// sender must return that.
func (r *Run) Failed(ctx context.Context, cause error) error { return r.route.failed(ctx, cause) }

// Retry is Failed, and then the wait before the next attempt.
func (r *Run) Retry(ctx context.Context, cause error) error {
	if err := r.Failed(ctx, cause); err != nil {
		return err
	}
	h := &r.route.health
	// A long backoff must not put off the hand-over.
	wait := min(r.route.backoff(h.failures), time.Until(h.since.Add(r.route.options.FailAfter())))
	if err := sleep(ctx, wait); err != nil {
		return err
	}
	return r.Pause(ctx)
}

// PauseUntil notes that the endpoint has asked to be left alone.
func (r *Run) PauseUntil(end time.Time) { r.route.retryAt = end }

// Pause returns once the endpoint may be called again. If it returns an error, the
// sender must return that.
func (r *Run) Pause(ctx context.Context) error {
	for h := &r.route.health; time.Now().Before(r.route.retryAt); {
		// A successor must not be kept waiting by a pause.
		if h.failures > 0 && r.route.overdue() {
			return errGivenUp
		}
		// Short steps, since a reload may change when it is overdue.
		if err := sleep(ctx, min(time.Until(r.route.retryAt), time.Second)); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, wait time.Duration) error {
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
