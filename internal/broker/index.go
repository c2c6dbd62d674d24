package broker

import (
	"slices"

	"github.com/heirmq/heirmq/internal/session"
	"github.com/heirmq/heirmq/internal/succession"
	"github.com/heirmq/heirmq/internal/topic"
)

// A subscription is one filter of one session.
type subscription struct {
	session.Subscription
	client *client
	// pattern is the filter without its $share/GROUP/; empty for a $heir/ filter.
	pattern string
	// request is set for a $heir/ filter.
	request *succession.Request
	via     *session.Via

	// list is the one in the index that holds it, at slot; nil if none does.
	list *members
	slot int
}

func (s *subscription) shared() bool { return s.via != nil && s.via.Share != "" }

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
	plain  members
	groups []*group
}

// The index finds the subscriptions that match a topic. It changes only under
// the exclusive state lock.
type index struct {
	tree   topic.Tree[*filter]
	groups map[string]*group // by whole $share/ filter
	count  int
}

func (x *index) filterFor(pattern string) *filter {
	f := x.tree.Get(pattern)
	if f == nil {
		f = new(filter)
		x.tree.Set(pattern, f)
	}
	return f
}

func (x *index) groupFor(s *subscription) *group {
	g := x.groups[s.Filter]
	if g == nil {
		if x.groups == nil {
			x.groups = make(map[string]*group)
		}
		g = new(group)
		x.groups[s.Filter] = g
		f := x.filterFor(s.pattern)
		f.groups = append(f.groups, g)
	}
	return g
}

// move puts a subscription in a list, or with nil takes it out of the index.
func (x *index) move(s *subscription, list *members) {
	if s.list == list {
		return
	}
	if s.list != nil {
		s.list.remove(s)
		x.count--
	}
	if list != nil {
		list.add(s)
		x.count++
		return
	}
	f := x.tree.Get(s.pattern)
	if g := x.groups[s.Filter]; g != nil && len(g.online)+len(g.offline) == 0 {
		delete(x.groups, s.Filter)
		f.groups = slices.DeleteFunc(f.groups, func(other *group) bool { return other == g })
	}
	if len(f.plain) == 0 && len(f.groups) == 0 {
		x.tree.Delete(s.pattern)
	}
}

// relist puts each of a client's subscriptions where its state says it belongs.
func (w *Worker) relist(c *client) {
	standby := w.broker.isStandby(c)
	for _, s := range c.subscriptions {
		w.list(s, standby)
	}
}

func (w *Worker) list(s *subscription, standby bool) {
	x, c := &w.broker.index, s.client
	switch {
	case s.request != nil:
	case c.dissolving || c.party != nil && !c.party.Collects() || standby && !s.shared():
		x.move(s, nil)
	case !s.shared():
		if s.list == nil {
			x.move(s, &x.filterFor(s.pattern).plain)
		}
	case c.conn == nil || c.heir != nil:
		x.move(s, &x.groupFor(s).offline)
	default:
		g := x.groupFor(s)
		revived := len(g.online) == 0
		if x.move(s, &g.online); revived {
			w.gather(g)
		}
	}
}
