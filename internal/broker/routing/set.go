package routing

import (
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// maxListed is where a set's slice stops growing. An insert moves half of it, and
// while the collector runs it pays for each pointer that moves.
const maxListed = 16

// A Set is one session's subscriptions, by filter. Most sessions have
// few, and for those a map would cost more than all they hold.
type Set[C Client[C]] struct {
	listed []*Subscription[C] // sorted: those that found room, and every $heir/ filter
	more   map[string]*Subscription[C]
	bytes  int
	memory int64
}

// Bytes is the sum of their sizes.
func (x *Set[C]) Bytes() int { return x.bytes }

// Memory is the sum of theirs.
func (x *Set[C]) Memory() int64 { return x.memory }

// Len counts them.
func (x *Set[C]) Len() int { return len(x.listed) + len(x.more) }

func (x *Set[C]) search(filter string) (index int, found bool) {
	return slices.BinarySearchFunc(x.listed, filter, func(s *Subscription[C], filter string) int {
		return strings.Compare(s.Filter, filter)
	})
}

// Get returns nil if there is none.
func (x *Set[C]) Get(filter string) *Subscription[C] {
	if i, found := x.search(filter); found {
		return x.listed[i]
	}
	return x.more[filter]
}

// Add is for a filter that the set does not have.
func (x *Set[C]) Add(s *Subscription[C]) {
	x.memory += s.Memory()
	switch x.bytes += s.Size(); {
	case len(x.listed) < maxListed || s.Request != nil:
		i, _ := x.search(s.Filter)
		x.listed = slices.Insert(x.listed, i, s)
	case x.more == nil:
		x.more = map[string]*Subscription[C]{s.Filter: s}
	default:
		x.more[s.Filter] = s
	}
}

// Remove is for a subscription that the set has.
func (x *Set[C]) Remove(s *Subscription[C]) {
	x.bytes, x.memory = x.bytes-s.Size(), x.memory-s.Memory()
	if i, found := x.search(s.Filter); found {
		x.listed = slices.Delete(x.listed, i, i+1)
	} else if delete(x.more, s.Filter); len(x.more) == 0 {
		x.more = nil
	}
}

// All is an iterator, in no order. The set must not change under it.
func (x *Set[C]) All(yield func(*Subscription[C]) bool) {
	for _, s := range x.listed {
		if !yield(s) {
			return
		}
	}
	for _, s := range x.more {
		if !yield(s) {
			return
		}
	}
}

// Sorted returns them all in the order of their filters, in a new slice.
func (x *Set[C]) Sorted() []*Subscription[C] {
	return slices.SortedFunc(x.All, func(a, b *Subscription[C]) int { return strings.Compare(a.Filter, b.Filter) })
}

// Filters lists the filters in order.
func (x *Set[C]) Filters() (filters []string) {
	for s := range x.All {
		filters = append(filters, s.Filter)
	}
	slices.Sort(filters)
	return filters
}

// Asked lists the subscriptions as their client asked for them, in the order of their filters.
func (x *Set[C]) Asked() (all []session.Subscription) {
	for _, s := range x.Sorted() {
		all = append(all, s.Subscription)
	}
	return all
}

// Requests returns the $heir/ filters in order, until the set next changes.
func (x *Set[C]) Requests() []*Subscription[C] {
	first, _ := x.search(succession.Prefix)
	end := first
	for end < len(x.listed) && x.listed[end].Request != nil {
		end++
	}
	return x.listed[first:end]
}

// Tree indexes the filters that match topics by their patterns.
func (x *Set[C]) Tree() *topic.Tree[*[]*Subscription[C]] {
	tree := new(topic.Tree[*[]*Subscription[C]])
	for s := range x.All {
		if s.Request != nil {
			continue
		}
		list := tree.Get(s.Pattern)
		if list == nil {
			list = new([]*Subscription[C])
			tree.Set(s.Pattern, list)
		}
		*list = append(*list, s)
	}
	return tree
}
