package httpcall

import (
	"context"
	"time"

	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/connector"
	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

const (
	// window is how many messages an endpoint's sender may hold.
	window       = 256
	firstBackoff = 100 * time.Millisecond
)

// Settings are what a reload may change.
type Settings struct {
	Client *Client
	// MaxBackoff is the longest wait between two attempts.
	MaxBackoff time.Duration
}

// A Run is an attachment of an endpoint that is called over HTTP.
type Run struct {
	*connector.Run
	settings func() *Settings
}

// Client is the one to use for the next call; a reload changes it.
func (r *Run) Client() *Client { return r.settings().Client }

// MaxBackoff is the longest that a sender should wait between two attempts.
func (r *Run) MaxBackoff() time.Duration { return r.settings().MaxBackoff }

// Heed notes whether an answer asks for a pause. A sender gives it every answer.
func (r *Run) Heed(reply *Reply) {
	now := time.Now()
	if wait := reply.retryAfter(now); wait > 0 {
		r.PauseUntil(now.Add(wait))
	}
}

// Kind makes a kind of connector of a function like [connector.Connection]'s Send.
func Kind(settings func() *Settings, send func(context.Context, *Run) error) connector.Kind {
	return func(info *inprocess.EndpointInfo) (connector.Target, error) {
		return &target{url: info.Endpoint.URL, settings: settings, send: send}, nil
	}
}

// A target is its own connection, since the client makes and keeps the real ones.
type target struct {
	url      string
	settings func() *Settings
	send     func(context.Context, *Run) error
}

func (t *target) Connect(ctx context.Context, failed bool) (connector.Connection, error) {
	if failed {
		return t, t.settings().Client.Probe(ctx, t.url)
	}
	return t, nil
}

func (t *target) Backoff(failures int) time.Duration {
	return sequence.Backoff{First: firstBackoff, Most: t.settings().MaxBackoff}.After(failures)
}

func (t *target) Window() int { return window }

func (t *target) Send(ctx context.Context, run *connector.Run) error {
	return t.send(ctx, &Run{Run: run, settings: t.settings})
}

func (t *target) Close() {}
