package broker

import (
	"slices"
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// A subscription is one filter of one session.
type subscription struct {
	session.Subscription
	client *client
	// pattern is the filter without $share/GROUP/ and $tag/KEYS/; empty for a
	// $heir/ filter.
	pattern string
	// request is set for a $heir/ filter.
	request *succession.Request
	via     *session.Via
	// keys are the tag keys that the filter or its SUBSCRIBE gave.
	keys tag.Keys

	// list is the one in the index that holds it, at slot; nil if none does.
	list *members
	slot int
	// posted is its place in an index by tags.
	posted *tag.Entry[*subscription]
	// servedAt is its group's turn when it was last chosen.
	servedAt atomic.Uint64
}

func (s *subscription) shared() bool { return s.via != nil && s.via.Share != "" }

func (s *subscription) acknowledges() bool { return s.QoS > 0 }

// members is a list in no order, from which any can be removed at once.
type members []*subscription

func (m *members) add(s *subscription) {
	s.list, s.slot = m, len(*m)
	*m = append(*m, s)
}

func (m *members) remove(s *subscription) {
	last := len(*m) - 1
	(*m)[s.slot] = (*m)[last]
	(*m)[s.slot].slot = s.slot
	*m = slices.Delete(*m, last, last+1)
	s.list = nil
}

// A filter holds everyone who is subscribed to one pattern.
type filter struct {
	plain members
	rare  *rareFilter
}

// rareFilter is what most filters do not have, kept apart to keep them small.
type rareFilter struct {
	groups []*group
	tagged members
	byTags tag.Index[*subscription] // of tagged
	// standby filters get only what their client inherits. They are here to be explained.
	standby members
}

func (f *filter) more() *rareFilter {
	if f.rare == nil {
		f.rare = new(rareFilter)
	}
	return f.rare
}

// The index finds the subscriptions that match a topic. It changes only under
// the exclusive state lock.
type index struct {
	tree   topic.Tree[*filter]
	groups map[string]*group // by whole $share/ filter
	count  int               // of this node's own sessions
}

func (x *index) filterFor(pattern string) *filter {
	f := x.tree.Get(pattern)
	if f == nil {
		f = new(filter)
		x.tree.Set(pattern, f)
	}
	return f
}

func (b *Broker) groupFor(s *subscription) *group {
	x := &b.index
	g := x.groups[s.Filter]
	if g == nil {
		if x.groups == nil {
			x.groups = make(map[string]*group)
		}
		g = &group{strategy: b.settings.strategyOf(s.Filter), tagged: s.keys != nil}
		x.groups[s.Filter] = g
		rare := x.filterFor(s.pattern).more()
		rare.groups = append(rare.groups, g)
	}
	return g
}

// move puts a subscription in a list of its filter or group, and takes it out
// of any index by tags.
func (x *index) move(s *subscription, list *members) {
	if s.posted != nil {
		if s.shared() {
			x.groups[s.Filter].byTags.Remove(s.posted)
		} else {
			x.tree.Get(s.pattern).rare.byTags.Remove(s.posted)
		}
		s.posted = nil
	}
	if s.list == list {
		return
	}
	own := 1
	if s.client.ghost != nil {
		own = 0
	}
	if s.list != nil {
		s.list.remove(s)
		x.count -= own
	}
	if list != nil {
		list.add(s)
		x.count += own
	}
}

// remove takes a subscription out of the index, with whatever only it needed.
func (x *index) remove(s *subscription) {
	if s.list == nil {
		return
	}
	x.move(s, nil)
	f := x.tree.Get(s.pattern)
	if g := x.groups[s.Filter]; g != nil && len(g.online)+len(g.offline) == 0 {
		delete(x.groups, s.Filter)
		f.rare.groups = slices.DeleteFunc(f.rare.groups, func(other *group) bool { return other == g })
	}
	if f.rare != nil && len(f.rare.groups)+len(f.rare.tagged)+len(f.rare.standby) == 0 {
		f.rare = nil
	}
	if len(f.plain) == 0 && f.rare == nil {
		x.tree.Delete(s.pattern)
	}
}

// A stance is what a client asks of all its plain filters.
type stance struct {
	standby bool
	keys    tag.Keys
}

func (b *Broker) stanceOf(c *client) stance {
	terms := b.termsOf(c)
	return stance{standby: terms.Offer != nil && terms.Offer.Standby, keys: terms.TagKeys}
}

// keysOf returns the tag keys in force for a subscription; nil if it matches by topic alone.
func (st stance) keysOf(s *subscription) tag.Keys {
	if s.keys != nil || s.shared() {
		return s.keys
	}
	return st.keys
}

// relist puts each of a client's subscriptions where its state says it belongs.
func (w *Worker) relist(c *client) {
	st := w.broker.stanceOf(c)
	for s := range c.subscriptions.all {
		w.list(s, st)
	}
}

func (w *Worker) list(s *subscription, st stance) {
	x, c := &w.broker.index, s.client
	switch keys := st.keysOf(s); {
	case s.request != nil:
	case c.dissolving || c.left() || c.party != nil && !c.party.Collects():
		x.remove(s)
	case s.shared():
		w.listShared(s)
	case st.standby:
		x.move(s, &x.filterFor(s.pattern).more().standby)
	case keys != nil:
		rare := x.filterFor(s.pattern).more()
		x.move(s, &rare.tagged)
		s.posted = rare.byTags.Add(s, keys, c.tags.set())
	default:
		x.move(s, &x.filterFor(s.pattern).plain)
	}
}

func (w *Worker) listShared(s *subscription) {
	x, c, g := &w.broker.index, s.client, w.broker.groupFor(s)
	list := &g.offline
	if c.online() && !c.covered() {
		list = &g.online
	}
	// In a tagged group, each member may be the first for some publishers.
	// Members at QoS 0 have left the others' backlogs where they were.
	revives := list == &g.online && s.list != list &&
		(len(g.online) == 0 || g.tagged || s.acknowledges() && !slices.ContainsFunc(g.online, (*subscription).acknowledges))
	c.noteBacklog()
	x.move(s, list)
	if g.tagged {
		s.posted = g.byTags.Add(s, s.keys, c.tags.set())
	}
	if revives {
		w.gather(g)
	}
}
