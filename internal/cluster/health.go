package cluster

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
)

// A reporter is a part of a node that uses Redis, and tries again until it works.
type reporter interface {
	// activity names what the part was doing, for the log.
	activity() string
}

func (*Node) activity() string     { return "keeping the lease" }
func (*exchange) activity() string { return "reading the inbox" }
func (*pipe) activity() string     { return "sending to another node" }
func (*roster) activity() string   { return "writing the roster" }
func (*site) activity() string     { return "writing to it" }

// health knows whether a Redis works, which it does when it works for every part.
type health struct {
	ctx     context.Context
	log     *slog.Logger
	changed func()
	// failed and recovered are for the log.
	failed, recovered string
	// ailing spares a success the mutex.
	ailing atomic.Bool

	mutex sync.Mutex
	// failures are oldest first, for that one is most likely the cause.
	failures []failure
}

type failure struct {
	part reporter
	err  error
}

func newHealth(ctx context.Context, log *slog.Logger, changed func()) *health {
	return &health{ctx: ctx, log: log, changed: changed, failed: "Redis is not working", recovered: "Redis is working again"}
}

// report takes the result of a part's latest use of Redis. The caller holds no lock.
func (h *health) report(part reporter, err error) {
	if err == nil && !h.ailing.Load() || h.ctx.Err() != nil {
		return
	}
	h.mutex.Lock()
	i := slices.IndexFunc(h.failures, func(f failure) bool { return f.part == part })
	switch {
	case i < 0 && err != nil:
		h.failures = append(h.failures, failure{part, err})
	case i >= 0 && err != nil:
		h.failures[i].err = err
	case i >= 0:
		h.failures = slices.Delete(h.failures, i, i+1)
	}
	ailing := len(h.failures) > 0
	turned := h.ailing.Swap(ailing) != ailing
	h.mutex.Unlock()

	if turned && ailing {
		h.log.Warn(h.failed, "while", part.activity(), "error", err)
	} else if turned {
		h.log.Info(h.recovered)
	}
	if turned || i == 0 {
		h.changed()
	}
}

func (h *health) problem() error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if len(h.failures) == 0 {
		return nil
	}
	return h.failures[0].err
}
