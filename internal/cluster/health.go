package cluster

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
)

// A reporter is a component that uses Redis, and retries until it succeeds.
type reporter interface {
	// activity names what the part was doing, for the log.
	activity() string
}

func (*transport) activity() string    { return "reading the inbox" }
func (*stream) activity() string       { return "sending to another node" }
func (*groupMonitor) activity() string { return "writing to it" }

// A task is a reporter that has no state of its own.
type task string

func (t task) activity() string { return string(t) }

// health tracks whether one Redis works for this node. It counts as working only while the
// last command of every reporter has succeeded.
type health struct {
	ctx     context.Context
	log     *slog.Logger
	changed func()
	// failed and recovered are the log messages for the two changes of state.
	failed, recovered string
	// failing says whether there are failures, so that reporting a success usually takes no
	// lock.
	failing atomic.Bool

	mutex sync.Mutex
	// failures are oldest first, because the oldest most likely names the cause.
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
	if err == nil && !h.failing.Load() || h.ctx.Err() != nil {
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
	failing := len(h.failures) > 0
	turned := h.failing.Swap(failing) != failing
	h.mutex.Unlock()

	if turned && failing {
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
