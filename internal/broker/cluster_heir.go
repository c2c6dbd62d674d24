package broker

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// heirPatience bounds how long new connections wait for each step of a takeover,
// besides the time that a node is given to return.
const heirPatience = 5 * time.Second

// An interregnum lasts from a node's end until its heir serves. No client id is
// claimed meanwhile: its session may be there, and its will must go out before
// anything that the new connection publishes.
type interregnum struct {
	lasts bool
	// ended counts those that are over.
	ended  uint64
	parked []parkedClaim
}

type parkedClaim struct {
	own  *claim
	told *wire.Claim
}

// executes reports whether this broker runs another node's shard, for its heir.
func (p *peers) executes() bool { return p != nil && p.options.Claim.Epoch > 0 }

func (p *peers) awaitsHeir(l *peerLink, now message.Time) bool {
	switch m := &l.member; {
	case l.changedAt.Add(heirPatience + replica.ReturnLeases*p.options.Lease).Passed(now):
		return false
	case m.Live(): // without a wire it is down, and the view has yet to say so
		return l.wire == nil || m.Promoted() && m.State == cluster.Joining
	default:
		return !m.Unsure && slices.ContainsFunc(m.Backups, func(backup cluster.Backup) bool {
			_, held := p.view.Holder(backup)
			return held
		})
	}
}

// reviewHeirs begins and ends an interregnum.
func (w *Worker) reviewHeirs() {
	p := w.broker.cluster
	i, lasts := &p.interregnum, false
	for _, l := range p.links {
		lasts = lasts || p.awaitsHeir(l, w.now)
	}
	if lasts == i.lasts {
		return
	}
	if i.lasts = lasts; lasts {
		return
	}
	i.ended++
	for _, parked := range i.parked {
		if parked.own.conn.phase == arriving {
			w.fenceClaim(parked.own, parked.told)
		}
	}
	i.parked = nil
}

// repeatsClaim has a claim's fence made again if it may have missed an heir.
// The count is that of the interregna that were over when the fence began.
func (w *Worker) repeatsClaim(own *claim, told *wire.Claim, ended uint64) bool {
	switch i := &w.broker.cluster.interregnum; {
	case i.lasts:
		i.parked = append(i.parked, parkedClaim{own, told})
	case i.ended != ended:
		w.fenceClaim(own, told)
	default:
		return false
	}
	own.until = 0
	return true
}
