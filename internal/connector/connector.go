// Package connector is the one mechanism by which messages leave for somewhere that does not
// come for them: a webhook, a SOAP subscriber or another broker.
//
// A connector is an endpoint: a durable session whose record says where its messages go. So it
// has a queue, tags, successors, dead letters, moves and takeovers as any session does, and runs
// once, on the node that has that session. This package runs it there. It connects, backs off,
// acknowledges what the target has taken, parks what the target never will, and calls on the
// successors of one that keeps failing. A [Kind] supplies only how to connect, how to send, and
// which answers blame a message.
package connector

import (
	"context"
	"errors"
	"time"

	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

// A Kind makes the Target of an endpoint, anew for each definition.
type Kind func(*inprocess.EndpointInfo) (Target, error)

// A Target is where one endpoint's messages go. Its methods are called from one goroutine.
type Target interface {
	// Connect comes before each attachment of the endpoint. Failed is set if that takes the
	// queue back from a successor, and so needs a sign of life.
	Connect(ctx context.Context, failed bool) (Connection, error)
	// Backoff is the wait after so many failures.
	Backoff(failures int) time.Duration
}

// A Connection lasts for one attachment.
type Connection interface {
	// Window is how many messages it may hold.
	Window() int
	// Send returns when ctx ends, which it does with the port, or when a method of the run says so.
	// Any other error counts as a failure, and a new connection follows.
	Send(ctx context.Context, run *Run) error
	Close()
}

// ErrReconnect is returned by a Send that wants a new connection, and has not failed.
var ErrReconnect = errors.New("connecting anew")
