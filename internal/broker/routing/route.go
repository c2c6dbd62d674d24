package routing

import (
	"iter"
	"slices"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A Target is one session that a message is for, with all of that session's
// matching subscriptions folded together [MQTT-3.3.4-2].
type Target[C Client[C]] struct {
	Client     C
	Via        *session.Via
	QoS        byte
	KeepRetain bool
	Verdict    auth.Verdict
}

// Target is for a message on a topic that the subscription matches.
func (s *Subscription[C]) Target(name string) Target[C] {
	t := Target[C]{Client: s.Client, Via: s.Via, QoS: s.QoS, KeepRetain: s.RetainAsPublished, Verdict: auth.Allow}
	if !s.remote { // or else its own node asks the ACL, and counts the drop
		t.Verdict = s.Client.MayRead(name)
	}
	return t
}

// Merge folds another matching subscription of the same session in.
func (t *Target[C]) Merge(s *Subscription[C]) {
	t.QoS, t.KeepRetain = max(t.QoS, s.QoS), t.KeepRetain || s.RetainAsPublished
	if s.ID != 0 { // even if another has the same [MQTT-3.3.4-4]
		t.Via = &session.Via{SubscriptionIDs: append(slices.Clip(t.Via.IDs()), s.ID)}
	}
}

// SupersededIn reports whether the target is a device's old session, and its new
// one is among others.
func (t *Target[C]) SupersededIn(others []Target[C]) bool {
	c := t.Client
	return c.Replaced() && slices.ContainsFunc(others, func(other Target[C]) bool {
		return other.Client.ID() == c.ID() && c.OlderThan(other.Client)
	})
}

// A Route is where one publisher's messages on one topic go. It is a worker's
// own and lasts only while that worker holds the state lock, so nothing ever
// invalidates it, and each message is judged against one version of everything.
type Route[C Client[C]] struct {
	Topic     string
	Publisher string
	Tags      *tagtable.Row // the publisher's; nil if it has none
	// Checked is for the caller to set, once it has found that the publisher may use the route.
	Checked C

	Targets []Target[C]
	Pools   []Pool[C]
	// Tagged is set if a tagged filter matches the topic, and Reached if the
	// publisher's tags match one of those too, whose client can have the message.
	Tagged, Reached bool
	// Elsewhere is for the caller to set, if another node has a route for the topic.
	Elsewhere bool

	filters []*filter[C]
	matches []*Subscription[C]
	byID    map[string]int // indexes into targets, once there are many
}

// Forget lets go of all that it refers to.
func (r *Route[C]) Forget() {
	var nobody C
	r.Topic, r.Checked, r.Tags, r.Tagged, r.Reached, r.Elsewhere = "", nobody, nil, false, false, false
	r.Targets, r.Pools, r.filters, r.matches = emptied(r.Targets), emptied(r.Pools), emptied(r.filters), emptied(r.matches)
}

// Matched reports whether it leads anywhere.
func (r *Route[C]) Matched() bool { return len(r.Targets) > 0 || len(r.Pools) > 0 || r.Elsewhere }

// LookUp makes it that of a publisher and a topic. Overlapping says whether any client id has
// two sessions in the index.
func (r *Route[C]) LookUp(x *Index[C], publisher string, tags *tagtable.Row, name string, overlapping bool) {
	r.Forget()
	r.Topic, r.Publisher, r.Tags = name, publisher, tags
	r.filters = x.tree.Match(r.filters, name)
	for _, f := range r.filters {
		// A client id is in one filter's list once, unless it has two sessions.
		distinct := len(r.Targets) == 0 && !overlapping
		for _, s := range f.plain {
			if distinct && !s.Refuses(publisher) {
				r.Targets = append(r.Targets, s.Target(name))
			} else {
				r.add(s)
			}
		}
		if f.rare != nil {
			r.addRare(f.rare, x.Disputed)
		}
	}
	r.forgetIDs()
}

// LookUpAmong is LookUp for the subscriptions that a test admits. It leaves out the shared groups.
func (r *Route[C]) LookUpAmong(x *Index[C], publisher string, tags *tagtable.Row, name string, admits func(*Subscription[C]) bool) {
	r.Forget()
	r.Topic, r.Publisher, r.Tags = name, publisher, tags
	r.filters = x.tree.Match(r.filters, name)
	for _, f := range r.filters {
		distinct := len(r.Targets) == 0
		for _, s := range f.plain {
			switch {
			case !admits(s):
			case distinct && !s.Refuses(publisher):
				r.Targets = append(r.Targets, s.Target(name))
			default:
				r.add(s)
			}
		}
		if f.rare != nil && len(f.rare.tagged) > 0 {
			r.matches = f.rare.byTags.Match(r.matches, tags.Set())
		}
	}
	for _, s := range r.matches {
		if admits(s) {
			r.add(s)
		}
	}
	r.forgetIDs()
}

func (r *Route[C]) forgetIDs() {
	if len(r.byID) > maxKeptIDs {
		r.byID = nil
	} else if len(r.byID) > 0 {
		clear(r.byID)
	}
}

func (r *Route[C]) addRare(f *rareFilter[C], disputed bool) {
	first := len(r.matches)
	if len(f.tagged) > 0 {
		r.Tagged, r.matches = true, f.byTags.Match(r.matches, r.Tags.Set())
		for _, s := range r.matches[first:] {
			r.add(s)
		}
	}
	for _, g := range f.groups {
		var p Pool[C]
		p, r.matches = g.PoolFor(r.Tags.Set(), r.matches)
		if r.Tagged = r.Tagged || g.tagged; len(p.online)+len(p.offline) > 0 {
			p.Disputed = disputed
			r.Pools = append(r.Pools, p)
		}
	}
	r.Reached = r.Reached || slices.ContainsFunc(r.matches[first:], func(s *Subscription[C]) bool {
		return !s.Refuses(r.Publisher) && s.Client.MayRead(r.Topic) != auth.Deny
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
func (r *Route[C]) add(s *Subscription[C]) {
	if s.Refuses(r.Publisher) {
		return
	}
	switch i := r.find(s.Client.ID()); {
	case i < 0:
		r.Targets = append(r.Targets, s.Target(r.Topic))
	case r.Targets[i].Client == s.Client:
		r.Targets[i].Merge(s)
	case r.Targets[i].Client.OlderThan(s.Client):
		r.Targets[i] = s.Target(r.Topic)
	}
}

// find returns the index of a client id's target, or -1.
func (r *Route[C]) find(id string) int {
	if len(r.Targets) <= fewTargets {
		return slices.IndexFunc(r.Targets, func(t Target[C]) bool { return t.Client.ID() == id })
	}
	if r.byID == nil {
		r.byID = make(map[string]int)
	}
	for i := len(r.byID); i < len(r.Targets); i++ {
		r.byID[r.Targets[i].Client.ID()] = i
	}
	if i, found := r.byID[id]; found {
		return i
	}
	return -1
}

// Receivers lists who would get a message now, without moving any group on.
func (r *Route[C]) Receivers(m *message.Message) iter.Seq[Target[C]] {
	return func(yield func(Target[C]) bool) {
		for _, t := range r.Targets {
			if !yield(t) {
				return
			}
		}
		for i := range r.Pools {
			if s := r.Pools[i].Peek(m); s != nil && !yield(s.Target(m.Topic)) {
				return
			}
		}
	}
}

// emptied readies a scratch slice for reuse, without keeping its items alive.
func emptied[T any](scratch []T) []T {
	clear(scratch)
	return scratch[:0]
}
