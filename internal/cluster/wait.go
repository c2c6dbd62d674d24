package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	minPause = 2 * time.Millisecond
	maxPause = 100 * time.Millisecond
)

// A Signal wakes one goroutine. Raising it twice is the same as once.
type Signal chan struct{}

// NewSignal returns one that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// A backoff gives the growing pauses between tries.
type backoff struct{ last time.Duration }

func (b *backoff) next() time.Duration {
	b.last = min(max(2*b.last, minPause), maxPause)
	return b.last
}

func (b *backoff) wait(ctx context.Context) error { return sleep(ctx, b.next()) }

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return context.Cause(ctx)
}

// retry tries until it succeeds or ctx ends. Its error names the last failure too.
func retry(ctx context.Context, try func() error) error {
	var pauses backoff
	var last error
	for ctx.Err() == nil {
		err := try()
		if err == nil {
			return nil
		}
		if !errors.Is(err, ctx.Err()) {
			last = err
		}
		_ = pauses.wait(ctx)
	}
	if last == nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w (%w)", last, context.Cause(ctx))
}

// poll waits until a condition holds or ctx ends. Only Close waits in this way, and
// polling there saves the hot paths from signalling every change.
func poll(ctx context.Context, condition func() bool) {
	for !condition() {
		if sleep(ctx, time.Millisecond) != nil {
			return
		}
	}
}
