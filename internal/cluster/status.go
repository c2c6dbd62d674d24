package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/control"
)

// A Status is an agent's run as it last stood.
type Status struct {
	control.Status
	// Problem is why Redis does not work for the agent, or nil.
	Problem error
	// Outdated is closed when there is a newer Status.
	Outdated chan struct{}
}

// TakenOver reports whether a shard that began in this node's folder has gone on from another copy.
func (s *Status) TakenOver(home uint32) bool {
	if !s.Admitted {
		return false
	}
	shard := s.State.Shard(home)
	return shard != nil && !shard.Lost && (shard.Promoted() || shard.Phase == Removed)
}

// Status takes no lock.
func (a *Agent) Status() *Status { return a.status.Load() }

// publish replaces the Status, if it has changed.
func (a *Agent) publish() {
	old, next := a.Status(), &Status{Problem: a.carrier.health.problem(), Outdated: make(chan struct{})}
	if a.failure != nil { // What the machine has come to since it was last saved must not be acted on.
		next.Status = old.Status
		next.LeaseEnds, next.Ended = time.Time{}, cmp.Or(old.Ended, a.failure)
	} else {
		next.Status = a.machine.Status()
	}
	if next.Problem == nil && next.Ended == nil && !a.currentlyLeaving() {
		a.waits.note(a.log, next.Waiting, a.options.Lease)
	}
	if old != nil && old.State == next.State && old.Admitted == next.Admitted && old.LeaseEnds.Equal(next.LeaseEnds) && old.Leader == next.Leader &&
		old.Left == next.Left && slices.Equal(old.Absent, next.Absent) &&
		fmt.Sprint(old.Waiting, old.Problem, old.Ended) == fmt.Sprint(next.Waiting, next.Problem, next.Ended) {
		return
	}
	if a.status.Store(next); old != nil {
		close(old.Outdated)
	}
}

func (a *Agent) currentlyLeaving() bool {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return a.report.Leaving
}

// Await returns the first status for which a condition holds, or the last one and why it has given up.
func (a *Agent) Await(ctx context.Context, holds func(*Status) bool) (*Status, error) {
	for {
		status := a.Status()
		if holds(status) {
			return status, nil
		}
		select {
		case <-status.Outdated:
		case <-ctx.Done():
			return status, ctx.Err()
		case <-a.ctx.Done():
			return status, ErrClosed
		}
	}
}

// AwaitAdmission returns once the log lists the run, or the run has ended, or neither can be
// expected soon: Redis is away, or other nodes must start first.
func (a *Agent) AwaitAdmission() *Status {
	ctx, cancel := context.WithTimeout(a.ctx, admissionLeases*a.options.Lease+leaveTime)
	defer cancel()
	status, _ := a.Await(ctx, func(s *Status) bool {
		return s.Admitted || s.Ended != nil || s.Problem != nil || errors.Is(s.Waiting, ErrBlocked)
	})
	return status
}

// admissionLeases covers the end of an earlier run's lease, an election, and the listening of a founder.
const admissionLeases = 3

// A waitLog logs what a node is waiting for once that has lasted a moment, as a warning if an
// operator may have to act.
type waitLog struct {
	reason string
	since  time.Time
	logged bool
}

func (w *waitLog) note(log *slog.Logger, waiting error, lease time.Duration) {
	if waiting == nil {
		*w = waitLog{}
		return
	}
	if reason := waiting.Error(); reason != w.reason {
		*w = waitLog{reason: reason, since: time.Now()}
	}
	if w.logged || time.Since(w.since) < min(lease/4, time.Second) {
		return
	}
	if w.logged = true; errors.Is(waiting, ErrBlocked) {
		log.Warn(w.reason)
	} else {
		log.Info(w.reason)
	}
}
