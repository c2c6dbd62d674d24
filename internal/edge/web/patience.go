package web

import (
	"context"
	"sync/atomic"
	"time"
)

// patience gives the requests that begin together one context, and so one timer.
// It ends up to a sixteenth of the timeout late.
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
