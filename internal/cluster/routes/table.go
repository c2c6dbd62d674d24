package routes

import (
	"slices"

	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// A Table has the routes of all the other shards in one tree, so a lookup costs the same however
// many there are. Any number of goroutines may Match at once; a change needs it alone.
type Table[Peer any] struct {
	tree topic.Tree[*[]route[Peer]]
	// stale counts the routes of the sources that have been retired, and purge looks for them.
	stale int
	purge *topic.Cursor[*[]route[Peer]]
}

type route[Peer any] struct {
	source  *Source[Peer]
	demands Demands
}

// A Source is one shard's routes, as one connection has told them. They count from Activate until
// Retire, so one source takes the place of another at one instant.
type Source[Peer any] struct {
	peer            Peer
	active, retired bool
	count           int
	// alone has, for each of the demands, the list that all filters share which only this source has.
	alone [1 << kinds]*[]route[Peer]
}

// NewSource returns one with no routes.
func NewSource[Peer any](peer Peer) *Source[Peer] {
	s := &Source[Peer]{peer: peer}
	for demands := range s.alone {
		s.alone[demands] = &[]route[Peer]{{source: s, demands: Demands(demands)}}
	}
	return s
}

// Activate makes the source's routes count.
func (s *Source[Peer]) Activate() { s.active = true }

// Retire ends a source, which may be nil. Purge frees its memory.
func (t *Table[Peer]) Retire(s *Source[Peer]) {
	if s != nil && !s.retired {
		s.active, s.retired = false, true
		t.stale += s.count
	}
}

// Apply changes the routes of a source that has not been retired. It keeps none of their text.
func (t *Table[Peer]) Apply(s *Source[Peer], changes Changes) {
	for filter, demands := range changes {
		t.set(filter, route[Peer]{source: s, demands: demands % (1 << kinds)})
	}
}

// set also takes the stale routes off the filter.
func (t *Table[Peer]) set(filter string, r route[Peer]) {
	old := t.tree.Get(filter)
	var list []route[Peer]
	if old != nil {
		for _, other := range *old {
			switch {
			case other.source.retired:
				t.stale--
			case other.source == r.source:
				r.source.count--
			default:
				list = append(list, other)
			}
		}
	}
	if r.demands != 0 {
		r.source.count++
		list = append(list, r)
	}
	switch {
	case len(list) > 1:
		t.tree.Set(filter, new(slices.Clip(list)))
	case len(list) == 1:
		t.tree.Set(filter, list[0].source.alone[list[0].demands])
	case old != nil:
		t.tree.Delete(filter)
	}
}

// Purge looks at some filters for routes that no longer count, and reports whether any are left.
func (t *Table[Peer]) Purge(filters int) (more bool) {
	for ; filters > 0 && t.stale > 0; filters-- {
		if t.purge == nil {
			t.purge = t.tree.Cursor()
		}
		filter, list, found := t.purge.Next()
		if !found {
			t.purge = nil
		} else if slices.ContainsFunc(*list, func(r route[Peer]) bool { return r.source.retired }) {
			t.set(filter, route[Peer]{})
		}
	}
	if t.stale == 0 {
		t.purge = nil
	}
	return t.stale > 0
}

// A Match is a shard that has a route for a topic, with the demands of all its routes that match.
type Match[Peer any] struct {
	Peer    Peer
	Demands Demands
	source  *Source[Peer]
}

// A Lookup has the result of a Match, and memory for the next. The zero value is empty.
type Lookup[Peer any] struct {
	Matches []Match[Peer]
	lists   []*[]route[Peer]
}

// Match finds the shards for a topic, each once.
func (t *Table[Peer]) Match(l *Lookup[Peer], name string) {
	l.Matches, l.lists = l.Matches[:0], t.tree.Match(l.lists[:0], name)
	for _, list := range l.lists {
		earlier := len(l.Matches)
		for _, r := range *list {
			if !r.source.active {
				continue
			}
			if at := slices.IndexFunc(l.Matches[:earlier], func(m Match[Peer]) bool { return m.source == r.source }); at >= 0 {
				l.Matches[at].Demands |= r.demands
			} else {
				l.Matches = append(l.Matches, Match[Peer]{Peer: r.source.peer, Demands: r.demands, source: r.source})
			}
		}
	}
}
