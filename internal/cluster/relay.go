package cluster

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

const (
	// listeners is how many nodes subscribe: the senior, which relays, and the next in
	// line, so that it can take over without a gap.
	listeners = 2
	// anyDepth leaves the limit on a topic's levels to the broker.
	anyDepth = math.MaxInt
)

// A channelRelay passes to the broker what other Redis clients publish on the configured
// channels.
type channelRelay struct {
	redis    *backplane.Client
	log      *slog.Logger
	counters *counters
	filters  []string
	pass     func(ctx context.Context, topic string, payload []byte)
	view     func() View
	backlog  backlog
	// tried is raised when a subscription has been made, has failed or is not needed. needed
	// is raised when this node should subscribe.
	tried, needed signal

	mutex       sync.Mutex
	wanted      bool
	unsubscribe func()
}

func newChannelRelay(redis *backplane.Client, log *slog.Logger, counters *counters, options Options, view func() View) *channelRelay {
	return &channelRelay{
		redis: redis, log: log, counters: counters, filters: options.Channels, pass: options.Relay, view: view,
		backlog: backlog{filled: newSignal()}, tried: newSignal(), needed: newSignal(), unsubscribe: func() {},
	}
}

// setRank tells the relay how many nodes would be the coordinator before this one.
func (r *channelRelay) setRank(rank int) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.wanted = rank < listeners && len(r.filters) > 0 && r.pass != nil; r.wanted {
		r.needed.raise()
	} else {
		r.unsubscribe()
	}
}

// awaitFirstTry keeps a node from seeming ready before it has subscribed.
func (r *channelRelay) awaitFirstTry() {
	select {
	case <-r.tried:
	case <-time.After(time.Second):
	}
}

// listen keeps a subscription for as long as one is wanted.
func (r *channelRelay) listen(ctx context.Context) {
	var pauses backoff
	var warn sync.Once
	for ctx.Err() == nil {
		subscription, unsubscribe := context.WithCancel(ctx)
		r.mutex.Lock()
		wanted := r.wanted
		r.unsubscribe = unsubscribe
		r.mutex.Unlock()

		if wanted {
			// Any other failure affects Redis as a whole, and has been logged already.
			if err := r.subscribe(subscription); errors.Is(err, backplane.ErrUnfit) {
				warn.Do(func() { r.log.Warn("cannot subscribe to Redis channels", "error", err) })
			}
		}
		unsubscribe()
		r.tried.raise()
		if wanted {
			_ = pauses.wait(ctx)
			continue
		}
		select {
		case <-ctx.Done():
		case <-r.needed:
		}
	}
}

func (r *channelRelay) subscribe(ctx context.Context) error {
	var own echoes
	listener := backplane.Listener{
		Ready:  r.tried.raise,
		Marker: func(marker string) { own.expect(marker, time.Now()) },
		Message: func(m backplane.Message) {
			if own.cancel(m, time.Now()) || !r.matches(m.Channel) {
				return
			}
			if view := r.view(); view.IsSenior() && !r.backlog.add(m) {
				r.counters.channelDrops.Add(1)
			}
		},
	}
	for _, filter := range r.filters {
		listener.Prefixes = append(listener.Prefixes, literalPrefix(filter))
	}
	return r.redis.Listen(ctx, listener)
}

// literalPrefix returns the prefix of every topic that a filter matches. It drops the
// slash of "a/#", since that filter matches "a" too.
func literalPrefix(filter string) string {
	if before, _, found := strings.Cut(filter, "+"); found {
		return before
	}
	return strings.TrimSuffix(strings.TrimSuffix(filter, "#"), "/")
}

func (r *channelRelay) matches(channel string) bool {
	return topic.CheckName(channel, anyDepth) == nil &&
		slices.ContainsFunc(r.filters, func(filter string) bool { return topic.Match(filter, channel) })
}

// deliver passes the backlog to the broker. It has its own goroutine because Redis
// disconnects a slow subscriber. This way a broker that blocks causes drops, which are
// counted, and the subscription survives.
func (r *channelRelay) deliver(ctx context.Context) {
	for ctx.Err() == nil {
		messages := r.backlog.peek(1)
		if len(messages) == 0 {
			select {
			case <-ctx.Done():
			case <-r.backlog.filled:
			}
			continue
		}
		// Without a lease, another node may be the coordinator by now.
		if time.Now().Before(r.view().LeaseEnds) {
			r.pass(ctx, messages[0].Channel, []byte(messages[0].Payload))
			r.counters.relayed.Add(1)
		} else {
			r.counters.channelDrops.Add(1)
		}
		r.backlog.drop(1)
	}
}

func (r *channelRelay) abandon() { r.counters.channelDrops.Add(r.backlog.close()) }
