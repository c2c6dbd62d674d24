package directory

import (
	"cmp"
	"slices"
	"time"
)

// The routing lease lets a shard confirm a subscription without a peer that is silent. A shard
// acknowledges messages only for a short time after it has last renewed its lease in Redis. If it
// has not done so for that long, another may leave it a notice, and it is then excused: it finds
// the notice with its next renewal, and acknowledges nothing until it has asked that other shard,
// and so heard of all its routes. A shard that keeps renewing never gets a notice.

const (
	// shortestLease is the lease where Redis is near. Elsewhere it is leaseRoundTrips long.
	shortestLease   = 400 * time.Millisecond
	leaseRoundTrips = 4
	// renewals is how often a lease is renewed within its length.
	renewals = 3
	// lookInterval is how often the lease of a suspected peer is looked at. It counts from the first look at its last renewal.
	lookInterval = 25 * time.Millisecond
	// driftMargin lengthens the wait for another's lease by 1/driftMargin, since clocks run at different rates.
	driftMargin = 20
)

type lease struct {
	longest, length time.Duration
	renewAt, ends   time.Time
	// withheld is set while it is not to be renewed.
	withheld bool
	// roundTrips are the latest. The least counts, so that a pause does not lengthen the lease.
	roundTrips []time.Duration
}

// A watch is what a shard knows of a peer's lease.
type watch struct {
	suspected, excused bool
	// noticeSent is set while a notice is on its way that the peer has not asked about.
	noticeSent bool
	// renewal is the last that has been seen, and endsBy is when that has surely run out; zero if none has been seen.
	renewal uint64
	endsBy  time.Time
	lookAt  time.Time
}

func (w *watch) lapsed(now time.Time) bool { return !w.endsBy.IsZero() && !now.Before(w.endsBy) }

func (l *lease) forget() { l.ends, l.renewAt = time.Time{}, time.Time{} }

// RoutesEnd is the time until which the shard has every route that any peer has confirmed to a client.
func (d *Directory) RoutesEnd() time.Time {
	for _, p := range d.peers {
		if p.unsynced {
			return time.Time{}
		}
	}
	return d.lease.ends
}

// Withhold lets the lease run out, or renews it again. That is for a shard that cannot answer its peers.
func (d *Directory) Withhold(withheld bool) { d.lease.withheld = withheld }

// Suspect begins or ends the attempt to excuse a peer that does not answer. Only a shard that
// the others would await may begin it.
func (d *Directory) Suspect(shard uint32, suspected bool) {
	if p := d.peers[shard]; p != nil && p.suspected != suspected {
		p.suspected, p.endsBy = suspected, time.Time{}
	}
}

// Excused reports whether a peer acknowledges no message until it has asked this shard a Question.
func (d *Directory) Excused(shard uint32) bool {
	p := d.peers[shard]
	return p != nil && p.excused
}

// watched is false for a peer that is unsynced, since that may be renewing on another server.
func (p *peer) watched() bool { return p.suspected && !p.excused && !p.unsynced && p.Incarnation != 0 }

func (d *Directory) requestLease(now time.Time, r *Request) {
	l := &d.lease
	for shard, p := range d.peers {
		if p.watched() && (!now.Before(p.lookAt) || p.lapsed(now)) {
			p.noticeSent, p.lookAt = p.lapsed(now), now.Add(lookInterval)
			r.Watches = append(r.Watches, Watch{Member: Member{Shard: shard, Incarnation: p.Incarnation}, Notice: p.noticeSent, Renewal: p.renewal})
		}
	}
	slices.SortFunc(r.Watches, func(a, b Watch) int { return cmp.Compare(a.Shard, b.Shard) })
	if now.Before(l.renewAt) {
		return
	}
	if l.length = shortestLease; len(l.roundTrips) > 0 {
		l.length = max(l.length, leaseRoundTrips*slices.Min(l.roundTrips))
	}
	l.length = min(l.length, l.longest)
	if l.renewAt = now.Add(l.length / renewals); !l.withheld {
		r.Lease = max(l.length, l.ends.Sub(now))
	}
}

func (d *Directory) renewed(now time.Time, r *Request, reply *Reply) {
	const remembered = 8
	l := &d.lease
	l.roundTrips = append(l.roundTrips[max(len(l.roundTrips)-remembered+1, 0):], now.Sub(d.sentAt))
	l.ends = later(l.ends, d.sentAt.Add(l.length))
	for shard, p := range d.peers {
		if number := reply.Notices[shard]; number != p.noticed {
			p.noticed, p.unsynced, p.question, p.askAt = number, p.matters(), 0, time.Time{}
		}
		p.final = p.Incarnation == 0 && !p.unsynced && r.Seq > p.downAt
	}
}

func (d *Directory) saw(now time.Time, w Watch, seen Renewal) {
	switch p := d.peers[w.Shard]; {
	case p == nil || p.Incarnation != w.Incarnation:
	case p.noticeSent && seen.Number == w.Renewal:
		p.excused, d.out.Excused = true, true
	case p.endsBy.IsZero() || seen.Number != p.renewal:
		p.renewal, p.endsBy = seen.Number, now.Add(seen.Lease+seen.Lease/driftMargin)
	}
}
