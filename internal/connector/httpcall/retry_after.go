package httpcall

import (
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
