// Package routing finds who gets a message. It owns the subscriptions, their index by topic
// and by tags, the shared groups and their strategies. It knows a session only as a Client,
// and takes no lock: the broker's state lock covers it.
package routing

import (
	"slices"

	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// members is a list in no order, from which any can be removed at once.
type members[C Client[C]] []*Subscription[C]

func (m *members[C]) add(s *Subscription[C]) {
	s.list, s.slot = m, int32(len(*m))
	*m = append(*m, s)
}

func (m *members[C]) remove(s *Subscription[C]) {
	last := len(*m) - 1
	(*m)[s.slot] = (*m)[last]
	(*m)[s.slot].slot = s.slot
	*m = slices.Delete(*m, last, last+1)
	s.list = nil
}

// A filter holds everyone who is subscribed to one pattern.
type filter[C Client[C]] struct {
	plain members[C]
	rare  *rareFilter[C]
}

// rareFilter is what most filters do not have, kept apart to keep them small.
type rareFilter[C Client[C]] struct {
	groups []*Group[C]
	tagged members[C]
	byTags tag.Index[*Subscription[C]] // of tagged
	// standby filters get only what their client inherits. They are here to be explained.
	standby members[C]
}

func (f *filter[C]) more() *rareFilter[C] {
	if f.rare == nil {
		f.rare = new(rareFilter[C])
	}
	return f.rare
}

// An Index finds the subscriptions that match a topic. It changes only under
// the exclusive state lock.
type Index[C Client[C]] struct {
	tree   topic.Tree[*filter[C]]
	groups map[string]*Group[C] // by whole $share/ filter
	count  int                  // of this node's own sessions
	shared int                  // those of them that are a group's
	// Disputed is for the caller to set, while the ACLs of a cluster's nodes differ.
	Disputed bool
}

func (x *Index[C]) filterFor(pattern string) *filter[C] {
	f := x.tree.Get(pattern)
	if f == nil {
		f = new(filter[C])
		x.tree.Set(pattern, f)
	}
	return f
}

// move puts a subscription in a list of its filter or group, and takes it out
// of any index by tags.
func (x *Index[C]) move(s *Subscription[C], list *members[C]) {
	if s.plain = false; s.posted != nil {
		if s.Shared() {
			x.groups[s.Filter].byTags.Remove(s.posted)
		} else {
			x.tree.Get(s.Pattern).rare.byTags.Remove(s.posted)
		}
		s.posted = nil
	}
	if s.list == list {
		return
	}
	if s.list != nil {
		s.list.remove(s)
		x.tally(s, -1)
	}
	if list != nil {
		list.add(s)
		x.tally(s, 1)
	}
}

func (x *Index[C]) tally(s *Subscription[C], change int) {
	if s.remote {
		return
	}
	if x.count += change; s.Shared() {
		x.shared += change
	}
}

// Remove takes a subscription out of the index, with whatever only it needed.
func (x *Index[C]) Remove(s *Subscription[C]) {
	if s.list == nil {
		return
	}
	x.move(s, nil)
	f := x.tree.Get(s.Pattern)
	if g := x.groups[s.Filter]; g != nil && len(g.online)+len(g.offline) == 0 {
		delete(x.groups, s.Filter)
		f.rare.groups = slices.DeleteFunc(f.rare.groups, func(other *Group[C]) bool { return other == g })
	}
	if f.rare != nil && len(f.rare.groups)+len(f.rare.tagged)+len(f.rare.standby) == 0 {
		f.rare = nil
	}
	if len(f.plain) == 0 && f.rare == nil {
		x.tree.Delete(s.Pattern)
	}
}

// Count is the number of subscriptions of this node's own sessions.
func (x *Index[C]) Count() int { return x.count }

// SharedCount is how many of those are shared.
func (x *Index[C]) SharedCount() int { return x.shared }

// Group finds one by its whole $share/ filter, or returns nil.
func (x *Index[C]) Group(sharedFilter string) *Group[C] { return x.groups[sharedFilter] }

// SetStrategies chooses that of each group anew.
func (x *Index[C]) SetStrategies(of func(sharedFilter string) Strategy) {
	for name, g := range x.groups {
		g.strategy = of(name)
	}
}

// List puts a subscription that is not shared where its client's stance says it belongs.
func (x *Index[C]) List(s *Subscription[C], st Stance) {
	switch f, keys := x.filterFor(s.Pattern), s.KeysUnder(st); {
	case st.Standby:
		x.move(s, &f.more().standby)
	case keys != nil:
		x.move(s, &f.more().tagged)
		s.posted = f.rare.byTags.Add(s, keys, s.Client.Tags())
	default:
		x.move(s, &f.plain)
		s.plain = true
	}
}

// ListShared puts a subscription in its group, which gets the strategy if it is new. If the
// member may take what the offline ones have collected, it returns those.
func (x *Index[C]) ListShared(s *Subscription[C], online bool, strategy Strategy) (revived []*Subscription[C]) {
	g := x.groups[s.Filter]
	if g == nil {
		if x.groups == nil {
			x.groups = make(map[string]*Group[C])
		}
		g = &Group[C]{strategy: strategy, tagged: s.Keys != nil}
		x.groups[s.Filter] = g
		rare := x.filterFor(s.Pattern).more()
		rare.groups = append(rare.groups, g)
	}
	list := &g.offline
	if online {
		list = &g.online
	}
	// In a tagged group, each member may be the first for some publishers.
	// Members at QoS 0 have left the others' backlogs where they were.
	revives := online && s.list != list &&
		(len(g.online) == 0 || g.tagged || s.Acknowledges() && !slices.ContainsFunc(g.online, (*Subscription[C]).Acknowledges))
	if x.move(s, list); g.tagged {
		s.posted = g.byTags.Add(s, s.Keys, s.Client.Tags())
	}
	if revives {
		return g.offline
	}
	return nil
}

// SharingFilters lists the clients that have a tagged filter, not a shared one, in common
// with some subscriptions. It may list one several times.
func SharingFilters[C Client[C]](some []*Subscription[C]) (sharing []C) {
	lists := make(map[*members[C]]bool)
	for _, s := range some {
		if s.posted != nil && !s.Shared() && !lists[s.list] {
			lists[s.list] = true
			for _, other := range *s.list {
				sharing = append(sharing, other.Client)
			}
		}
	}
	return sharing
}
