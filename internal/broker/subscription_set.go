package broker

import (
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/succession"
)

// maxListed is where a set's slice stops growing. An insert moves half of it, and
// while the collector runs it pays for each pointer that moves.
const maxListed = 16

// A subscriptionSet is one session's subscriptions, by filter. Most sessions have
// few, and for those a map would cost more than all they hold.
type subscriptionSet struct {
	listed []*subscription // sorted: those that found room, and every $heir/ filter
	more   map[string]*subscription
	bytes  int
}

func (x *subscriptionSet) len() int { return len(x.listed) + len(x.more) }

func (x *subscriptionSet) search(filter string) (index int, found bool) {
	return slices.BinarySearchFunc(x.listed, filter, func(s *subscription, filter string) int {
		return strings.Compare(s.Filter, filter)
	})
}

// get returns nil if there is none.
func (x *subscriptionSet) get(filter string) *subscription {
	if i, found := x.search(filter); found {
		return x.listed[i]
	}
	return x.more[filter]
}

// add is for a filter that the set does not have.
func (x *subscriptionSet) add(s *subscription) {
	switch x.bytes += s.size(); {
	case len(x.listed) < maxListed || s.request != nil:
		i, _ := x.search(s.Filter)
		x.listed = slices.Insert(x.listed, i, s)
	case x.more == nil:
		x.more = map[string]*subscription{s.Filter: s}
	default:
		x.more[s.Filter] = s
	}
}

// remove is for a subscription that the set has.
func (x *subscriptionSet) remove(s *subscription) {
	x.bytes -= s.size()
	if i, found := x.search(s.Filter); found {
		x.listed = slices.Delete(x.listed, i, i+1)
	} else if delete(x.more, s.Filter); len(x.more) == 0 {
		x.more = nil
	}
}

// all is an iterator, in no order. The set must not change under it.
func (x *subscriptionSet) all(yield func(*subscription) bool) {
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

// sorted returns them all in the order of their filters, in a new slice.
func (x *subscriptionSet) sorted() []*subscription {
	return slices.SortedFunc(x.all, func(a, b *subscription) int { return strings.Compare(a.Filter, b.Filter) })
}

// requests returns the $heir/ filters in order, until the set next changes.
func (x *subscriptionSet) requests() []*subscription {
	first, _ := x.search(succession.Prefix)
	end := first
	for end < len(x.listed) && x.listed[end].request != nil {
		end++
	}
	return x.listed[first:end]
}
