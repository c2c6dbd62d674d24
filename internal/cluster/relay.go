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
	// listeners is how many of the longest-standing nodes subscribe. Only the first
	// relays; the second is there so that it can go on without a gap.
	listeners = 2
	// anyDepth leaves the limit on a topic's levels to the broker.
	anyDepth = math.MaxInt
)

// A relay passes what others publish on Redis channels to the broker.
type relay struct {
	redis    *backplane.Client
	log      *slog.Logger
	counters *counters
	filters  []string
	pass     func(ctx context.Context, topic string, payload []byte)
	view     func() View
	backlog  backlog
	// tried is raised when a subscription stands, has failed or is not needed.
	tried, promoted signal

	mutex  sync.Mutex
	wanted bool
	hangUp func()
}

func newRelay(redis *backplane.Client, log *slog.Logger, counters *counters, options Options, view func() View) *relay {
	return &relay{
		redis: redis, log: log, counters: counters, filters: options.Channels, pass: options.Relay, view: view,
		backlog: backlog{filled: newSignal()}, tried: newSignal(), promoted: newSignal(), hangUp: func() {},
	}
}

// rank tells the relay how many nodes would be the coordinator before this one.
func (r *relay) rank(seniors int) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.wanted = seniors < listeners && len(r.filters) > 0 && r.pass != nil; r.wanted {
		r.promoted.raise()
	} else {
		r.hangUp()
	}
}

// awaitFirstTry keeps a node from seeming ready before it has subscribed.
func (r *relay) awaitFirstTry() {
	select {
	case <-r.tried:
	case <-time.After(time.Second):
	}
}

// listen keeps a subscription for as long as one is wanted.
func (r *relay) listen(ctx context.Context) {
	var pauses backoff
	var warn sync.Once
	for ctx.Err() == nil {
		subscription, hangUp := context.WithCancel(ctx)
		r.mutex.Lock()
		wanted := r.wanted
		r.hangUp = hangUp
		r.mutex.Unlock()

		if wanted {
			// Other failures are Redis's as a whole, which the log has already.
			if err := r.subscribe(subscription); errors.Is(err, backplane.ErrUnfit) {
				warn.Do(func() { r.log.Warn("cannot subscribe to Redis channels", "error", err) })
			}
		}
		hangUp()
		r.tried.raise()
		if wanted {
			_ = pauses.wait(ctx)
			continue
		}
		select {
		case <-ctx.Done():
		case <-r.promoted:
		}
	}
}

func (r *relay) subscribe(ctx context.Context) error {
	var own echoes
	listener := backplane.Listener{
		Ready:  r.tried.raise,
		Marker: func(marker string) { own.expect(marker, time.Now()) },
		Message: func(m backplane.Message) {
			if own.cancel(m, time.Now()) || !r.matches(m.Channel) {
				return
			}
			if view := r.view(); view.Coordinates() && !r.backlog.add(m) {
				r.counters.channelDrops.Add(1)
			}
		},
	}
	for _, filter := range r.filters {
		listener.Prefixes = append(listener.Prefixes, literalPrefix(filter))
	}
	return r.redis.Listen(ctx, listener)
}

// literalPrefix returns how all that a filter matches starts. "a/#" matches "a".
func literalPrefix(filter string) string {
	if before, _, found := strings.Cut(filter, "+"); found {
		return before
	}
	return strings.TrimSuffix(strings.TrimSuffix(filter, "#"), "/")
}

func (r *relay) matches(channel string) bool {
	return topic.CheckName(channel, anyDepth) == nil &&
		slices.ContainsFunc(r.filters, func(filter string) bool { return topic.Match(filter, channel) })
}

// deliver runs apart from listen, so that a broker that blocks costs counted
// drops and not the subscription.
func (r *relay) deliver(ctx context.Context) {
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

func (r *relay) abandon() { r.counters.channelDrops.Add(r.backlog.close()) }
