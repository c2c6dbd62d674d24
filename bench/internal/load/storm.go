//go:build linux

package load

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heirmq/heirmq/bench/internal/wire"
)

const (
	attemptTimeout = 10 * time.Second
	retryDelay     = time.Second
	reviewInterval = 50 * time.Millisecond
)

// Storm is a crowd of clients that connect all at once, and try again if they
// are turned away or get no answer.
type Storm struct {
	// Retries counts the connections beyond each client's first.
	Retries int

	loop    *Loop
	prepare func(index int, client *Client)
	waiting []*attempt
}

type attempt struct {
	index  int
	client *Client // nil between two tries
	due    time.Time
}

// NewStorm opens count connections, and reads from none meanwhile. It calls
// prepare with each connection, now or at a retry, to queue its requests.
func (l *Loop) NewStorm(count int, prepare func(index int, client *Client)) *Storm {
	s := &Storm{loop: l, prepare: prepare}
	for index := range count {
		s.waiting = append(s.waiting, &attempt{index: index})
		s.try(s.waiting[index])
	}
	return s
}

func (s *Storm) try(a *attempt) {
	a.client, a.due = s.loop.Try(a.index, fmt.Sprint("storm-", a.index), Clean), time.Now().Add(attemptTimeout)
	s.prepare(a.index, a.client)
	s.loop.flush()
}

// Wait serves the clients until each has all its answers.
func (s *Storm) Wait() error {
	for progress := time.Now(); s.loop.fault == nil; {
		before := len(s.waiting)
		if s.waiting = slices.DeleteFunc(s.waiting, s.review); len(s.waiting) == 0 {
			break
		}
		if len(s.waiting) < before {
			progress = time.Now()
		} else if time.Since(progress) > s.loop.options.Patience {
			return fmt.Errorf("%w for %v, with %d clients unserved", ErrSilent, s.loop.options.Patience, before)
		}
		for next := time.Now().Add(reviewInterval); time.Now().Before(next) && s.loop.fault == nil; {
			if s.loop.turn(reviewInterval) && s.loop.awaited == 0 {
				break
			}
		}
	}
	return s.loop.fault
}

// review moves an attempt on, and reports whether its client is served.
func (s *Storm) review(a *attempt) bool {
	switch now := time.Now(); {
	case a.client == nil:
		if now.After(a.due) {
			s.Retries++
			s.try(a)
		}
	case a.client.descriptor != closed && a.client.awaited == 0:
		a.client.mayRetry = false
		return true
	case a.client.descriptor == closed || now.After(a.due):
		a.client.giveUp()
		a.client, a.due = nil, now.Add(retryDelay)
	}
	return false
}

func (c *Client) giveUp() {
	c.await(-c.awaited)
	c.reset()
}

func turnedAway(err error) bool {
	if refusal, ok := errors.AsType[wire.RefusedError](err); ok {
		return refusal.Unavailable()
	}
	return errors.Is(err, ErrClosed) || errors.Is(err, unix.ECONNRESET) || errors.Is(err, unix.ECONNREFUSED) || errors.Is(err, unix.EPIPE)
}
