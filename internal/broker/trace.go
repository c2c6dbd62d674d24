package broker

import (
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/internal/broker/trace"
)

const maxFollowers = 64

// ErrTooManyTraces is the failure of Follow.
var ErrTooManyTraces = fmt.Errorf("%d traces at once are the limit", maxFollowers)

// Follow starts a trace of a client id, under the exclusive state lock. The client need not exist.
func (w *Worker) Follow(id string) (*trace.Follower, error) {
	b := w.broker
	if len(b.followers) == maxFollowers {
		return nil, ErrTooManyTraces
	}
	follower := trace.NewFollower(id)
	b.followers = append(b.followers, follower)
	b.retrace(id)
	return follower, nil
}

// Unfollow ends one.
func (w *Worker) Unfollow(follower *trace.Follower) {
	b := w.broker
	b.followers = slices.DeleteFunc(b.followers, func(other *trace.Follower) bool { return other == follower })
	b.retrace(follower.ClientID)
}

// TraceOf returns nil for a client that nobody follows. It needs the state lock.
func (b *Broker) TraceOf(id string) *trace.Trace { return trace.Of(b.followers, id) }

func (b *Broker) retrace(id string) {
	for s := range b.SessionsOf(id) {
		if c := s.local; c != nil {
			if c.trace = b.TraceOf(id); c.conn != nil {
				c.conn.trace = c.trace
			}
		}
	}
}
