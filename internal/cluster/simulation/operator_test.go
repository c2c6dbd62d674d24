package simulation

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/control"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// An operator starts nodes that have stopped, and otherwise does only what a status advises.
type operator struct {
	// recovering is set from a request for a recovery until the cluster is whole.
	recovering bool
	// blockedSince is when a status began to advise a recovery, or 0.
	blockedSince time.Duration
}

// operate is one look at the cluster, while there are no new faults.
func (w *world) operate() {
	for _, n := range w.present() {
		if n.process == nil {
			n.followRefusal()
			n.start()
		}
	}
	for _, n := range w.nodes {
		if n.away && w.lists(n.name()) {
			w.giveUp(n.name())
		}
	}
	w.recoverIfAdvised()
}

// lists reports whether a cluster has a node of that name, or waits for one.
func (w *world) lists(name string) bool {
	return slices.ContainsFunc(w.nodes, func(n *node) bool {
		if n.process == nil || !n.process.leased() {
			return false
		}
		state := n.process.status.State
		return state.Named(name) != nil || slices.ContainsFunc(state.Shards, func(s metadata.Shard) bool { return slices.Contains(s.Awaits, name) })
	})
}

func (n *node) followRefusal() {
	if n.refusal == nil {
		return
	}
	switch advice := n.refusal.Error(); {
	case strings.Contains(advice, "heirmq cluster remove") && n.ledger.losses > 0:
		n.giveUp(n.name())
	case strings.Contains(advice, "start with an empty one") && n.givenUp:
		n.note("OPERATOR moves the folder of %s away", n.name())
		n.disk, n.old, n.givenUp = newDisk(), nil, false
	default:
		n.fail("%s is refused for no good reason: %s", n.name(), advice)
	}
}

// giveUp is "heirmq cluster remove", on any node that has a lease.
func (w *world) giveUp(name string) {
	for _, n := range w.nodes {
		p := n.process
		if p == nil || !p.leased() || p.paused || p.remove != nil {
			continue
		}
		w.note("OPERATOR removes %s at %s", name, n.name())
		w.nodes[slices.IndexFunc(w.nodes, func(n *node) bool { return n.name() == name })].givenUp = true
		p.remove = []string{name}
		p.sendReport()
		p.after(w.lease/4, func() {
			p.remove = nil
			p.sendReport()
		})
		return
	}
}

func (w *world) recoverIfAdvised() {
	var advised []*process
	for _, n := range w.present() {
		if p := n.process; p != nil && errors.Is(p.status.Waiting, control.ErrBlocked) && strings.Contains(p.status.Waiting.Error(), "heirmq cluster recover") {
			advised = append(advised, p)
		}
	}
	o := &w.operator
	if len(advised) == 0 || o.blockedSince == 0 {
		o.blockedSince = w.now
	}
	if w.now-o.blockedSince < 4*w.lease {
		return
	}
	p := pick(w, advised...)
	if !w.majorityMayBeLost() {
		w.fail("no majority is lost, and yet %s is %v", p.name(), p.status.Waiting)
	}
	o.blockedSince = 0
	p.drive(func(now time.Time) {
		plan, err := p.machine.Recover(now)
		w.note("OPERATOR recovers at %s: %+v, %v", p.name(), plan, err)
		o.recovering = o.recovering || err == nil
		for _, n := range w.nodes {
			// The plan also gives up the id that a folder had before it was put back, to which it may go back again.
			n.givenUp = n.givenUp || n.away || n.everPutBack && slices.Contains(plan.GivenUp, n.name())
		}
	})
}

// majorityMayBeLost reports whether some folder's log has voters of which half are gone.
func (w *world) majorityMayBeLost() bool {
	lost := func(voters []metadata.NodeID) bool {
		gone := 0
		for _, id := range voters {
			if n := w.withID(id); n == nil || n.away || n.putBack {
				gone++
			}
		}
		return 2*gone >= len(voters)
	}
	for _, h := range w.history {
		if slices.ContainsFunc(h.electorates[max(len(h.electorates)-2, 0):], func(e electorate) bool { return lost(e.voters) }) {
			return w.ledger.losses > 0
		}
	}
	return false
}
