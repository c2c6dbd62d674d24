package web

import (
	"context"
	"sync/atomic"
	"time"
)

// patience limits how long a request waits for the broker. Requests that begin at
// about the same time share one context, which saves a timer for each of them. The
// price is that a request may wait up to a sixteenth longer than the timeout.
type patience struct{ latest atomic.Pointer[deadline] }

type deadline struct {
	ctx     context.Context
	timeout time.Duration
	made    time.Time
}

func (p *patience) of(timeout time.Duration) context.Context {
	slack := timeout / 16
	if d := p.latest.Load(); d != nil && d.timeout == timeout && time.Since(d.made) < slack {
		return d.ctx
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout+slack)
	context.AfterFunc(ctx, cancel) // nobody can tell when its last user has finished
	p.latest.Store(&deadline{ctx, timeout, time.Now()})
	return ctx
}
