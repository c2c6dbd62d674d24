// Package routes keeps which shards have subscribers to which filters. A route stands for all the
// plain sessions of one shard that have the filter, and that shard gives a message to each.
// The package has no I/O, clock or goroutine.
package routes

import (
	"maps"
	"math/bits"
	"slices"
)

// Demands are what the subscriptions behind a route ask for, taken together. Zero is no route.
type Demands byte

// The demands.
const (
	// Delivery is asked for by every subscription.
	Delivery Demands = 1 << iota
	// Acknowledgement is asked for by one at QoS 1 or 2.
	Acknowledgement
	// Durability is asked for by one that outlives its node's process.
	Durability

	kinds = iota
)

// Changes has the new demands of some filters.
type Changes map[string]Demands

// Own counts a shard's subscriptions, and knows which of its routes the others have yet to hear of.
// The zero value has none.
type Own struct {
	counts map[string][kinds]uint32
	// told has, for the filters that have changed since the last Take, what was said of them before.
	told Changes
}

// Replace counts one subscription to a filter with other demands than before.
func (o *Own) Replace(filter string, before, after Demands) {
	if o.counts == nil {
		o.counts = make(map[string][kinds]uint32)
	}
	counts := o.counts[filter]
	old := demandsOf(counts)
	for changed := byte(before ^ after); changed != 0; changed &= changed - 1 {
		if kind := bits.TrailingZeros8(changed); after&(1<<kind) != 0 {
			counts[kind]++
		} else {
			counts[kind]--
		}
	}
	now := demandsOf(counts)
	if now == 0 {
		delete(o.counts, filter)
	} else {
		o.counts[filter] = counts
	}
	if _, noted := o.told[filter]; !noted && now != old {
		if o.told == nil {
			o.told = make(Changes)
		}
		o.told[filter] = old
	}
}

func demandsOf(counts [kinds]uint32) (d Demands) {
	for kind, count := range counts {
		if count > 0 {
			d |= 1 << kind
		}
	}
	return d
}

// Len counts the routes.
func (o *Own) Len() int { return len(o.counts) }

// Changed reports whether Take may have anything.
func (o *Own) Changed() bool { return len(o.told) > 0 }

// Take returns the changes since the last call.
func (o *Own) Take() Changes {
	changes := o.told
	for filter, before := range changes {
		if changes[filter] = demandsOf(o.counts[filter]); changes[filter] == before {
			delete(changes, filter)
		}
	}
	o.told = nil
	return changes
}

// Filters lists those that have a route, in no order.
func (o *Own) Filters() []string { return slices.Collect(maps.Keys(o.counts)) }

// Present returns the routes that some filters have now. It must follow a Take.
func (o *Own) Present(filters []string) Changes {
	present := make(Changes, len(filters))
	for _, filter := range filters {
		if counts, found := o.counts[filter]; found {
			present[filter] = demandsOf(counts)
		}
	}
	return present
}
