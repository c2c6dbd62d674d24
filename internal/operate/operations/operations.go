// Package operations is what an operator can see and do: the clients, their messages, tags,
// bans and successors, and the nodes. It owns the procedures by which any node answers for the
// whole cluster, and the traces under way. Package admin serves it over HTTP.
package operations

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/walk"
	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/edge/websession"
	"github.com/heirmq/heirmq/internal/operate/rebalance"
)

// Operations shows and steers one broker, and through it the cluster.
type Operations struct {
	broker *broker.Broker
	// peering is nil for a broker that runs alone.
	peering *peering.Peering
	service *rpc.Service
	web     *websession.Sessions
	calls   procedures

	// tracers has this node's part in each trace of the cluster, by token. It needs the exclusive state lock.
	tracers map[string]*tracer
	// importing is held by the one large batch of tags that is being prepared.
	importing sync.Mutex
	rebalance *rebalance.Node
	reload    func(context.Context) error
	bridges   func() []api.Bridge
}

// New defines the operators' procedures, so it comes before the broker starts.
func New(calls *rpc.Service, web *websession.Sessions) *Operations {
	o := &Operations{broker: calls.Broker, peering: calls.Peering, service: calls, web: web, tracers: make(map[string]*tracer)}
	o.rebalance = rebalance.NewNode(o.broker)
	o.calls = defineProcedures(calls, o)
	watchDisk(o)
	return o
}

// Ready says why the broker cannot both route and store, if it cannot.
func (o *Operations) Ready() error { return o.broker.Ready() }

// CatchUp returns once all that any node had acknowledged has reached every
// live node, so that what is read next shows it.
func (o *Operations) CatchUp(ctx context.Context) error { return o.peering.CatchUp(ctx) }

// change makes an operator's change, and returns once it is stored, and every
// node that is up has applied it.
func (o *Operations) change(ctx context.Context, do func(*broker.Worker) error) error {
	if err := o.service.ChangeHere(ctx, do); err != nil {
		return err
	}
	return o.peering.Confirm(ctx)
}

// pageOf lists the items that show makes of a table's rows, where it says to.
func pageOf[V, T any](b *broker.Broker, table walk.Ordered[V], paging api.Paging, show func(*broker.Worker, string, V) (T, bool)) api.Page[T] {
	page, last := api.Page[T]{Items: []T{}}, ""
	walk.Table(b, table, paging.After, func(w *broker.Worker, key string, value V) bool {
		item, listed := show(w, key, value)
		if listed && len(page.Items) >= max(paging.Limit, 1) {
			page.Next = last
		} else if listed {
			page.Items, last = append(page.Items, item), key
		}
		return page.Next == ""
	})
	return page
}

// mergePages joins pages that begin after the same key, each from one node, in
// order and as far as all of them reach.
func mergePages[T any](pages []api.Page[T], keyOf func(T) string) (merged api.Page[T]) {
	merged.Items = []T{}
	for _, page := range pages {
		if merged.Items = append(merged.Items, page.Items...); page.Next != "" && (merged.Next == "" || page.Next < merged.Next) {
			merged.Next = page.Next
		}
	}
	merged.Items = slices.DeleteFunc(merged.Items, func(item T) bool { return merged.Next != "" && keyOf(item) > merged.Next })
	slices.SortStableFunc(merged.Items, func(a, b T) int { return strings.Compare(keyOf(a), keyOf(b)) })
	return merged
}

// cutPage leaves of a merged page as many items as were asked for.
func cutPage[T any](page api.Page[T], limit int, keyOf func(T) string) api.Page[T] {
	if limit = max(limit, 1); len(page.Items) > limit {
		page.Items, page.Next = page.Items[:limit], keyOf(page.Items[limit-1])
	}
	return page
}

// checkClientID refuses an id that no client could have.
func checkClientID(id string) error {
	if id == "" || len(id) > math.MaxUint16 || !utf8.ValidString(id) || strings.ContainsRune(id, 0) {
		return invalid("%.80q is not a client id, which is 1 to %d bytes of UTF-8 without U+0000", id, math.MaxUint16)
	}
	if strings.HasPrefix(id, session.DeadLetterPrefix) {
		return invalid("%.80q is not a client id, since those that begin with %s are reserved", id, session.DeadLetterPrefix)
	}
	return nil
}

func notFound(format string, args ...any) error {
	return &api.Error{Kind: api.ErrNotFound, Cause: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error {
	return &api.Error{Kind: api.ErrInvalid, Cause: fmt.Sprintf(format, args...)}
}

func conflict(format string, args ...any) error {
	return &api.Error{Kind: api.ErrConflict, Cause: fmt.Sprintf(format, args...)}
}
