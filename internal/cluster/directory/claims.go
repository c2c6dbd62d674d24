package directory

import (
	"maps"
	"slices"
)

// A Listing is the directory's answer to a claim. The id is the shard's once each of the Others
// has said that it does not make the claim wait. Of two claims to one id, the later always sees
// the shard of the earlier, so they take turns.
type Listing struct {
	ID     string
	Number uint64
	Others []uint32
}

type claimState byte

const (
	queued claimState = iota
	asked
	listed
)

type claim struct {
	id     string
	state  claimState
	number uint64
}

type claims struct {
	byID map[string]*claim
	// waiting may also have some that have ended.
	waiting []*claim
}

// Claim lists the shard for an id, and leads to a [Listing]. It replaces an earlier claim to that id.
func (d *Directory) Claim(id string) {
	d.keep(id)
	c := &claim{id: id}
	d.claims.byID[id] = c
	if len(d.claims.waiting) > 2*len(d.claims.byID) { // while the directory cannot be used
		d.claims.waiting = slices.DeleteFunc(d.claims.waiting, d.claims.ended)
	}
	d.claims.waiting = append(d.claims.waiting, c)
}

// End ends a claim. The shard stays listed until Remove.
func (d *Directory) End(id string) { delete(d.claims.byID, id) }

// Precedes reports whether another shard's claim, with a number, must wait for this one's. That
// can change with this one's Listing, and with its End.
func (d *Directory) Precedes(id string, number uint64) bool {
	c := d.claims.byID[id]
	return c != nil && (c.state != listed || c.number < number)
}

func (cs *claims) ended(c *claim) bool { return cs.byID[c.id] != c }

func (cs *claims) queue(c *claim) {
	if c.state != queued && !cs.ended(c) {
		c.state, cs.waiting = queued, append(cs.waiting, c)
	}
}

func (cs *claims) take(most int) []*claim {
	count := min(len(cs.waiting), most)
	taken := slices.DeleteFunc(cs.waiting[:count:count], cs.ended)
	if cs.waiting = cs.waiting[count:]; len(cs.waiting) == 0 {
		cs.waiting = nil
	}
	for _, c := range taken {
		c.state = asked
	}
	return taken
}

// restart queues every claim again, and returns the ids of those that have had a Listing.
func (cs *claims) restart() (ids []string) {
	for _, id := range slices.Sorted(maps.Keys(cs.byID)) {
		if cs.byID[id].state == listed {
			ids = append(ids, id)
		}
		cs.queue(cs.byID[id])
	}
	return ids
}
