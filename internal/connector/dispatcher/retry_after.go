package dispatcher

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"
)

// maxRetryAfter keeps one mistaken header from silencing an endpoint for days.
const maxRetryAfter = time.Hour

// retryAfter is how long a server that is busy asks to be left alone (RFC 9110, 10.2.3).
func (r *Reply) retryAfter(now time.Time) time.Duration {
	if r.Status != http.StatusTooManyRequests && r.Status != http.StatusServiceUnavailable {
		return 0
	}
	text := r.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	until, err := http.ParseTime(text)
	if err != nil {
		return 0
	}
	// The date is by the server's clock, which may differ from this one.
	if sent, err := http.ParseTime(r.Header.Get("Date")); err == nil {
		now = sent
	}
	return min(until.Sub(now), maxRetryAfter)
}

// Heed notes whether an answer asks for a pause. A sender gives it every answer.
func (r *Run) Heed(reply *Reply) {
	now := time.Now()
	if wait := reply.retryAfter(now); wait > 0 {
		r.route.retryAt = now.Add(wait)
	}
}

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
