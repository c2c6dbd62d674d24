package memory

import (
	"cmp"
	"slices"
	"time"
)

const (
	// Patience is how long a client may hold memory that others wait for, and do nothing to free it.
	Patience = time.Second
	// grace is how long slowed publishers give the consumers to catch up.
	grace = 3 * time.Second
)

// A Policy decides whom to close. It does no I/O, and has the time passed in.
//
// Clients that have stalled go first, and of those the ones that hold most. One that is only
// behind is closed if holding the publishers back has not helped for a while.
type Policy struct {
	// holdingSince is zero unless every census since then has been at Holding or above.
	holdingSince time.Time
}

// Choose returns the clients to close, given the bytes in use and how many of those are traffic.
// It reorders them.
func (p *Policy) Choose(limit Limit, used, traffic int64, clients []Client, now time.Time) []Client {
	level, patience := limit.levelOf(used), Patience
	if level < Holding {
		p.holdingSince, patience = time.Time{}, grace
	} else if p.holdingSince.IsZero() {
		p.holdingSince = now
	}
	if level < Slowing {
		return nil
	}
	rank := func(c Client) time.Duration { return min(c.Stalled/patience, 1) }
	slices.SortFunc(clients, func(a, b Client) int { return cmp.Or(cmp.Compare(rank(b), rank(a)), cmp.Compare(b.Bytes, a.Bytes)) })

	var largest int64
	for _, c := range clients {
		largest = max(largest, c.Bytes)
	}
	overdue := level >= Holding && now.Sub(p.holdingSince) >= grace
	// Those that have stalled would soon fill a small gap again, and publishers would be slowed all the while.
	chosen, relieved := clients[:0], used-traffic*3/4
	for _, c := range clients {
		// A client that holds little beside others is not the cause, even if it has stalled.
		if c.Bytes < largest/32 {
			continue
		}
		hopeless := c.Stalled >= grace && c.Bytes >= largest/2
		if stalled := rank(c) > 0; hopeless || stalled && used > relieved || overdue && used >= limit.mark(Slowing) {
			chosen, used = append(chosen, c), used-c.Bytes
		}
	}
	return chosen
}
