package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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
	health   *health
	counters *counters
	// patience is how long subscribing may fail before the node stops being ready.
	patience time.Duration
	filters  []string
	pass     func(ctx context.Context, topic string, payload []byte)
	view     func() View
	backlog  backlog
	// tried is raised when a subscription has been made, has failed or is not needed. needed
	// is raised when this node should subscribe.
	tried, needed Signal

	mutex       sync.Mutex
	wanted      bool
	unsubscribe func()
}

func newChannelRelay(redis *backplane.Client, health *health, counters *counters, options Options, view func() View) *channelRelay {
	var prefixes []string
	for _, filter := range options.Channels {
		prefixes = append(prefixes, literalPrefix(filter))
	}
	redis.UseChannels(prefixes)
	return &channelRelay{
		redis: redis, log: health.log, health: health, counters: counters, patience: options.Agent.options.Lease,
		filters: options.Channels, pass: options.Relay, view: view,
		backlog: backlog{filled: NewSignal()}, tried: NewSignal(), needed: NewSignal(), unsubscribe: func() {},
	}
}

func (*channelRelay) activity() string { return "subscribing to Redis channels" }

// setRank tells the relay how many nodes would be the coordinator before this one.
func (r *channelRelay) setRank(rank int) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.wanted = rank < listeners && len(r.filters) > 0 && r.pass != nil; r.wanted {
		r.needed.Raise()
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
	for ctx.Err() == nil {
		term, unsubscribe := context.WithCancel(ctx)
		r.mutex.Lock()
		wanted := r.wanted
		r.unsubscribe = unsubscribe
		r.mutex.Unlock()

		if wanted {
			r.keepSubscribed(term)
			r.health.report(r, nil)
		}
		unsubscribe()
		r.tried.Raise()
		select {
		case <-ctx.Done():
		case <-r.needed:
		}
	}
}

// keepSubscribed subscribes again after each failure, until ctx ends. Redis keeps nothing
// for a subscriber that is away and does not say what it missed, so only the gaps can be
// counted, and not the messages in them.
func (r *channelRelay) keepSubscribed(ctx context.Context) {
	var pauses backoff
	silentSince, inGap := time.Now(), false
	for {
		var subscribed atomic.Bool
		since, closesGap := silentSince, inGap
		err := r.subscribe(ctx, func() {
			subscribed.Store(true)
			if closesGap {
				r.log.Info("subscribed to Redis channels again", "gap", time.Since(since).Round(time.Millisecond))
			}
			r.health.report(r, nil)
			r.tried.Raise()
		})
		switch {
		case ctx.Err() != nil:
			return
		case subscribed.Load():
			pauses, silentSince, inGap = backoff{}, time.Now(), true
			r.counters.channelGaps.Add(1)
			r.log.Warn("lost the subscription to Redis channels, and misses what is published until it is back; "+
				"if Redis itself is well, see its client-output-buffer-limit for pubsub", "error", err)
		case errors.Is(err, backplane.ErrUnfit), time.Since(silentSince) > r.patience:
			r.health.report(r, fmt.Errorf("cannot subscribe to Redis channels: %w", err))
		}
		r.tried.Raise()
		_ = pauses.wait(ctx)
	}
}

func (r *channelRelay) subscribe(ctx context.Context, ready func()) error {
	var own echoes
	listener := backplane.Listener{
		Ready:  ready,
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
