//go:build linux

// Package load drives many MQTT clients from one epoll loop.
//
// Everything runs on the caller's goroutine. A Client's methods only queue
// packets; sockets are read and written while the caller waits in Loop.Until or
// Loop.Pause. The first fault of any client ends that wait and every later one.
package load

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/heirmq/heirmq/bench/internal/wire"
)

const (
	// eventsPerTurn is small so that, with thousands of sockets ready, the broker
	// gets new work while the rest are still being read.
	eventsPerTurn = 32
	// longestSleep bounds the delay in noticing a cancelled context.
	longestSleep = 100 * time.Millisecond
)

// ErrSilent means that the broker sent nothing for the whole of Options.Patience.
var ErrSilent = errors.New("the broker fell silent")

// Options are what all clients of a Loop have in common.
type Options struct {
	Ports              []int // on 127.0.0.1, one for each of the broker's nodes
	Transport          Transport
	Roots              *x509.CertPool // what TLS trusts
	Version            wire.Version
	Username, Password string
	// UserOf, unless nil, gives each client a name in place of Username.
	UserOf       func(clientID string) string
	PayloadBytes int
	Patience     time.Duration
}

// Loop owns the sockets of its clients.
type Loop struct {
	ctx     context.Context
	options Options
	epoll   int
	clients []*Client // indexed by descriptor
	woken   []*Client // those that may have something to write
	fault   error

	awaited    int // CONNACKs, SUBACKs, UNSUBACKs, PINGRESPs and closes that are still due
	waiting    int // clients to which any of those is due
	deliveries uint64
	connects   int

	// Every client reads into the same memory.
	events  [eventsPerTurn]unix.EpollEvent
	inputs  [][]byte        // free buffers; one is enough for small packets
	sealed  [readBytes]byte // what is yet to go through a tunnel
	message wire.Publish
}

// NewLoop returns a loop with no clients. Cancelling ctx ends its waits.
func NewLoop(ctx context.Context, options Options) (*Loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("create epoll: %w", err)
	}
	return &Loop{ctx: ctx, options: options, epoll: epoll}, nil
}

// Close resets every connection and frees the loop.
func (l *Loop) Close() {
	for _, client := range l.clients {
		if client != nil {
			client.reset()
		}
	}
	_ = unix.Close(l.epoll)
}

// Deliveries counts the messages that all clients have received.
func (l *Loop) Deliveries() uint64 { return l.deliveries }

// Until serves the clients until done reports true.
func (l *Loop) Until(done func() bool) error {
	lastHeard := time.Now()
	for l.fault == nil && !done() {
		if l.turn(longestSleep) {
			lastHeard = time.Now()
		} else if time.Since(lastHeard) > l.options.Patience {
			l.fail(fmt.Errorf("%w for %v", ErrSilent, l.options.Patience))
		}
	}
	return l.fault
}

// Pause serves the clients for a fixed time.
func (l *Loop) Pause(duration time.Duration) error {
	end := time.Now().Add(duration)
	for left := duration; l.fault == nil && left > 0; left = time.Until(end) {
		l.turn(min(left+time.Millisecond, longestSleep))
	}
	return l.fault
}

// Answered waits for the broker's answer to every Connect and Subscribe so far.
func (l *Loop) Answered() error {
	return l.Until(func() bool { return l.awaited == 0 })
}

// Settle makes round trips on every connection until one round brings no
// message, so that a repeat which trails the last expected message is seen.
func (l *Loop) Settle() error {
	for {
		before := l.deliveries
		for _, client := range l.clients {
			if client != nil {
				client.ping()
			}
		}
		if err := l.Answered(); err != nil || l.deliveries == before {
			return err
		}
	}
}

// turn writes what is queued, then reads each ready socket once. It reports
// whether any socket was ready.
func (l *Loop) turn(timeout time.Duration) bool {
	l.flush()
	l.fail(l.ctx.Err())
	if l.fault != nil {
		return false
	}
	ready, err := unix.EpollWait(l.epoll, l.events[:], int(timeout.Milliseconds()))
	if err != nil {
		if !errors.Is(err, unix.EINTR) {
			l.fail(fmt.Errorf("wait on epoll: %w", err))
		}
		return false
	}
	for _, event := range l.events[:ready] {
		client := l.clients[event.Fd]
		if event.Events&unix.EPOLLOUT != 0 {
			client.wake()
		}
		if event.Events&^unix.EPOLLOUT != 0 {
			client.fail(client.read())
		}
	}
	return ready > 0
}

func (l *Loop) flush() {
	for _, client := range l.woken {
		client.awake = false
		if client.descriptor != closed {
			client.fail(client.flush())
		}
	}
	l.woken = l.woken[:0]
}

func (l *Loop) add(client *Client) {
	if missing := client.descriptor + 1 - len(l.clients); missing > 0 {
		l.clients = slices.Grow(l.clients, missing)[:client.descriptor+1]
	}
	l.clients[client.descriptor] = client
}

func (l *Loop) fail(err error) {
	if l.fault == nil {
		l.fault = err
	}
}
