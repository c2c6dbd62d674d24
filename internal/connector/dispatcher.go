package connector

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/edge/inprocess"
)

// Options connect a dispatcher to its node.
type Options struct {
	Sessions *inprocess.Sessions
	// FailAfter is how long an endpoint may fail before it counts as a failed client.
	FailAfter func() time.Duration
	// Kinds are by the endpoint's.
	Kinds map[string]Kind
	Log   *slog.Logger
}

// A Dispatcher runs the endpoints that its broker says live here.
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

func (d *Dispatcher) reconcile(ctx context.Context, endpoints []inprocess.EndpointInfo) {
	old := d.routes
	d.routes = make(map[string]*route, len(endpoints))
	for _, info := range endpoints {
		if info.Endpoint.Stopped {
			continue
		}
		r := old[info.ID]
		if delete(old, info.ID); r == nil {
			routeCtx, stop := context.WithCancel(ctx)
			r = &route{id: info.ID, options: &d.options, stop: stop}
			d.running.Go(func() { r.serve(routeCtx) })
		} else if r.listed != definitionOf(&info) {
			r.nudge()
		}
		d.routes[info.ID], r.listed = r, definitionOf(&info)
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
func Adopt(port *inprocess.Port) {
	select {
	case <-port.Done():
	case <-time.After(adoptionTimeout):
		port.Close(false)
	}
}
