package broker

import (
	"iter"
	"slices"

	"github.com/heirmq/heirmq/internal/auth"
	"github.com/heirmq/heirmq/internal/session"
)

// A target is one session that a message is for, with all of that session's
// matching subscriptions folded together [MQTT-3.3.4-2].
type target struct {
	client     *client
	via        *session.Via
	qos        byte
	keepRetain bool
	verdict    auth.Verdict
}

func (s *subscription) target(name string) target {
	return target{
		client: s.client, via: s.via, qos: s.QoS, keepRetain: s.RetainAsPublished,
		verdict: s.client.rights.Check(auth.Read, name),
	}
}

// merge folds another matching subscription of the same session in.
func (t *target) merge(s *subscription) {
	t.qos, t.keepRetain = max(t.qos, s.QoS), t.keepRetain || s.RetainAsPublished
	if s.ID != 0 && !slices.Contains(t.via.IDs(), s.ID) { // [MQTT-3.3.4-3]
		t.via = &session.Via{SubscriptionIDs: append(slices.Clip(t.via.IDs()), s.ID)}
	}
}

// A route is where a topic's messages go. It is a worker's own and lasts only
// while that worker holds the state lock, so nothing ever invalidates it.
type route struct {
	topic string
	// checked is the client that has been found to have the right to use it.
	checked *client
	targets []target
	groups  []*group

	filters []*filter
	byID    map[string]int // indexes into targets
}

func (r *route) forget() {
	r.topic, r.checked = "", nil
	r.targets, r.groups, r.filters = emptied(r.targets), emptied(r.groups), emptied(r.filters)
}

func (r *route) matched() bool { return len(r.targets) > 0 || len(r.groups) > 0 }

// lookUp makes w.route that of a topic.
func (w *Worker) lookUp(publisher, name string) {
	r := &w.route
	r.forget()
	r.topic = name
	r.filters = w.broker.index.tree.Match(r.filters, name)
	// A client id is in one filter's list once, unless it has two sessions.
	distinct := len(r.filters) == 1 && w.broker.estates.overlapping == 0
	for _, f := range r.filters {
		r.groups = append(r.groups, f.groups...)
		for _, s := range f.plain {
			switch {
			case s.NoLocal && s.client.ClientID == publisher: // [MQTT-3.8.3-3]
			case distinct:
				r.targets = append(r.targets, s.target(name))
			default:
				r.add(s)
			}
		}
	}
	if len(r.byID) > maxKeptIDs {
		r.byID = nil
	}
	clear(r.byID)
}

// maxKeptIDs keeps one wide route from making the map slow to clear for all that follow.
const maxKeptIDs = 64

// add keeps one target for each client id. When a device has started a new
// session while its old one still collects for a successor, the new one wins.
func (r *route) add(s *subscription) {
	if r.byID == nil {
		r.byID = make(map[string]int)
	}
	i, seen := r.byID[s.client.ClientID]
	switch {
	case !seen:
		r.byID[s.client.ClientID] = len(r.targets)
		r.targets = append(r.targets, s.target(r.topic))
	case r.targets[i].client == s.client:
		r.targets[i].merge(s)
	case r.targets[i].client.Key < s.client.Key:
		r.targets[i] = s.target(r.topic)
	}
}

// receivers lists who would get the next message, without moving any group on.
func (r *route) receivers(name string) iter.Seq[target] {
	return func(yield func(target) bool) {
		for _, t := range r.targets {
			if !yield(t) {
				return
			}
		}
		for _, g := range r.groups {
			if t, found := g.choose(name, g.turn.Load()); found && !yield(t) {
				return
			}
		}
	}
}
