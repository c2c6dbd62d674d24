package broker

import (
	"iter"
	"slices"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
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
	t := target{client: s.client, via: s.via, qos: s.QoS, keepRetain: s.RetainAsPublished, verdict: auth.Allow}
	if s.client.ghost == nil { // or else its own node asks the ACL, and counts the drop
		t.verdict = s.client.rights.Check(auth.Read, name)
	}
	return t
}

// merge folds another matching subscription of the same session in.
func (t *target) merge(s *subscription) {
	t.qos, t.keepRetain = max(t.qos, s.QoS), t.keepRetain || s.RetainAsPublished
	if s.ID != 0 { // even if another has the same [MQTT-3.3.4-4]
		t.via = &session.Via{SubscriptionIDs: append(slices.Clip(t.via.IDs()), s.ID)}
	}
}

// supersededIn reports whether the target is a device's old session, and its new
// one is among others.
func (t *target) supersededIn(others []target) bool {
	c := t.client
	return c.party != nil && c.party.ReplacedAt != 0 && slices.ContainsFunc(others, func(other target) bool {
		return other.client.ClientID == c.ClientID && c.olderThan(other.client)
	})
}

// refuses reports whether No Local keeps a publisher's message out [MQTT-3.8.3-3].
func (s *subscription) refuses(publisher string) bool {
	return s.NoLocal && s.client.ClientID == publisher
}

// A route is where one publisher's messages on one topic go. It is a worker's
// own and lasts only while that worker holds the state lock, so nothing ever
// invalidates it, and each message is judged against one version of everything.
type route struct {
	topic     string
	publisher string
	tags      *tagRow // the publisher's; nil if it has none
	// checked is the client that has been found to have the right to use it.
	checked *client

	targets []target
	pools   []pool
	// tagged is set if a tagged filter matches the topic, and reached if the
	// publisher's tags match one of those too, whose client can have the message.
	tagged, reached bool

	filters []*filter
	matches []*subscription
	byID    map[string]int // indexes into targets, once there are many
}

func (r *route) forget() {
	r.topic, r.checked, r.tags, r.tagged, r.reached = "", nil, nil, false, false
	r.targets, r.pools, r.filters, r.matches = emptied(r.targets), emptied(r.pools), emptied(r.filters), emptied(r.matches)
}

func (r *route) matched() bool { return len(r.targets) > 0 || len(r.pools) > 0 }

// lookUp makes w.route that of a topic, for a publisher that need not be connected.
func (w *Worker) lookUp(publisher, name string) {
	w.lookUpTagged(publisher, w.broker.tags.row(publisher), name)
}

func (w *Worker) lookUpTagged(publisher string, tags *tagRow, name string) {
	r := &w.route
	r.forget()
	r.topic, r.publisher, r.tags = name, publisher, tags
	r.filters = w.broker.index.tree.Match(r.filters, name)
	for _, f := range r.filters {
		// A client id is in one filter's list once, unless it has two sessions.
		distinct := len(r.targets) == 0 && w.broker.estates.overlapping == 0
		for _, s := range f.plain {
			if distinct && !s.refuses(publisher) {
				r.targets = append(r.targets, s.target(name))
			} else {
				r.add(s)
			}
		}
		if f.rare != nil {
			r.addRare(f.rare)
		}
	}
	if len(r.byID) > maxKeptIDs {
		r.byID = nil
	} else if len(r.byID) > 0 {
		clear(r.byID)
	}
}

func (r *route) addRare(f *rareFilter) {
	first := len(r.matches)
	if len(f.tagged) > 0 {
		r.tagged, r.matches = true, f.byTags.Match(r.matches, r.tags.set())
		for _, s := range r.matches[first:] {
			r.add(s)
		}
	}
	for _, g := range f.groups {
		var p pool
		p, r.matches = g.poolFor(r.tags.set(), r.matches)
		if r.tagged = r.tagged || g.tagged; len(p.online)+len(p.offline) > 0 {
			r.pools = append(r.pools, p)
		}
	}
	r.reached = r.reached || slices.ContainsFunc(r.matches[first:], func(s *subscription) bool {
		return !s.refuses(r.publisher) && s.client.rights.Check(auth.Read, r.topic) != auth.Deny
	})
}

const (
	// fewTargets are searched faster than they are hashed.
	fewTargets = 8
	// maxKeptIDs keeps one wide route from making the map slow to clear for all that follow.
	maxKeptIDs = 64
)

// add keeps one target for each client id. When a device has started a new
// session while its old one still collects for a successor, the new one wins.
func (r *route) add(s *subscription) {
	if s.refuses(r.publisher) {
		return
	}
	switch i := r.find(s.client.ClientID); {
	case i < 0:
		r.targets = append(r.targets, s.target(r.topic))
	case r.targets[i].client == s.client:
		r.targets[i].merge(s)
	case r.targets[i].client.olderThan(s.client):
		r.targets[i] = s.target(r.topic)
	}
}

// find returns the index of a client id's target, or -1.
func (r *route) find(id string) int {
	if len(r.targets) <= fewTargets {
		return slices.IndexFunc(r.targets, func(t target) bool { return t.client.ClientID == id })
	}
	if r.byID == nil {
		r.byID = make(map[string]int)
	}
	for i := len(r.byID); i < len(r.targets); i++ {
		r.byID[r.targets[i].client.ClientID] = i
	}
	if i, found := r.byID[id]; found {
		return i
	}
	return -1
}

// receivers lists who would get a message now, without moving any group on.
func (r *route) receivers(m *message.Message) iter.Seq[target] {
	return func(yield func(target) bool) {
		for _, t := range r.targets {
			if !yield(t) {
				return
			}
		}
		for i := range r.pools {
			if s := r.pools[i].peek(m); s != nil && !yield(s.target(m.Topic)) {
				return
			}
		}
	}
}
