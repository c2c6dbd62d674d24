// Package dispatcher takes messages to the sessions that are HTTP endpoints:
// webhooks and SOAP subscribers. An endpoint's definition is a part of its
// session, so the dispatcher only runs those that the broker says live here.
package dispatcher

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/edge/websession"
)

// Settings are what a reload may change.
type Settings struct {
	Client *Client
	// MaxBackoff is the longest wait between two attempts.
	MaxBackoff time.Duration
	// FailAfter is how long an endpoint's calls may fail before it has failed.
	FailAfter time.Duration
}

// A Sender delivers to one kind of endpoint, for as long as one port is open. It
// returns when ctx ends, which it does with the port, or when [Run.Failed], [Run.Retry] or
// [Run.Rest] say so. Any other error counts as a failed call, and the sender
// is started again on a new port.
type Sender func(ctx context.Context, run *Run) error

// Options connect a dispatcher to its node.
type Options struct {
	Sessions *websession.Sessions
	Settings func() *Settings
	// Senders are by the endpoint's kind.
	Senders map[string]Sender
	Log     *slog.Logger
}

// A Dispatcher runs the endpoints of one broker.
type Dispatcher struct {
	options Options
	// routes, by client id, belong to the goroutine of follow.
	routes  map[string]*route
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Start runs the broker's endpoints until Close.
func Start(options Options) *Dispatcher {
	ctx, stop := context.WithCancel(context.Background())
	d := &Dispatcher{options: options, stop: stop}
	d.running.Go(func() { d.follow(ctx) })
	return d
}

// Close is called after the broker's Close, so that no endpoint seems to have left of its own accord.
func (d *Dispatcher) Close() {
	d.stop()
	d.running.Wait()
}

func (d *Dispatcher) follow(ctx context.Context) {
	for {
		endpoints, changed := d.options.Sessions.LocalEndpoints()
		d.reconcile(ctx, endpoints)
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (d *Dispatcher) reconcile(ctx context.Context, endpoints []websession.EndpointInfo) {
	old := d.routes
	d.routes = make(map[string]*route, len(endpoints))
	for _, info := range endpoints {
		r := old[info.ID]
		if delete(old, info.ID); r == nil {
			routeCtx, stop := context.WithCancel(ctx)
			r = &route{id: info.ID, options: &d.options, stop: stop, nudges: make(chan struct{}, 1)}
			d.running.Go(func() { r.serve(routeCtx) })
		} else if info.Online {
			r.nudge()
		}
		d.routes[info.ID] = r
	}
	for _, gone := range old {
		gone.stop()
	}
}

// adoptionTimeout bounds the wait for the dispatcher to take up a new definition.
const adoptionTimeout = time.Second

// Adopt leaves the port that has defined an endpoint open for the dispatcher to take
// over. So the session is never offline, when it would miss QoS 0 messages and could
// call on its successors.
func Adopt(port *websession.Port) {
	select {
	case <-port.Done():
	case <-time.After(adoptionTimeout):
		port.Close(false)
	}
}
