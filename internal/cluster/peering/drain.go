package peering

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// movesAtOnce bounds the sessions that are on their way out, and so how long one
// whose client has come for it waits behind the others.
const movesAtOnce = 512

// A drain moves every session of a shard to other nodes, and then retires it.
// It is the end of a node that is drained, and of one that a promoted replica has taken over.
type drain struct {
	draining atomic.Bool

	// Changed only under the exclusive state lock.
	pending    []*local
	scannedAt  message.Time
	retirement retirement
}

func (p *Peering) emptying() bool {
	return p.stage == serving && (p.Promoted() || p.drain.draining.Load())
}

// Draining reports whether the node is giving its sessions to the others.
func (p *Peering) Draining() bool { return p != nil && p.drain.draining.Load() }

// NoTarget is the failure to drain a node whose sessions have nowhere to go.
func NoTarget(node string) error {
	return &api.Error{Kind: api.ErrConflict, Cause: fmt.Sprintf("no other node is up that can take the sessions of node %q", node)}
}

// Drain sends the clients elsewhere, and begins to move the sessions.
func (p *Peering) Drain() (err error) {
	if p.Draining() {
		return nil
	}
	p.exclusively(func(w *worker) {
		switch {
		case w.Closed():
			err = broker.ErrClosed
		case p.stage != serving:
			err = &api.Error{Kind: api.ErrConflict, Cause: errJoining.Error()}
		case p.target() == nil:
			err = NoTarget(w.Settings().Node)
		case !p.drain.draining.Swap(true):
			w.Log(slog.LevelInfo, "draining this node", slog.Int("connections", p.broker.Totals().Online), slog.Int("sessions", p.broker.SessionCount()))
			p.options.Agent.Update(func(r *metadata.Report) { r.Settings.Draining = true })
			w.Drain()
			p.broker.Timers().Advance(p.timer, w.Now())
		}
	})
	return err
}

// moveSessionsOut does the next part of a drain.
func (w *worker) moveSessionsOut() {
	p := w.p
	e := &p.drain
	if len(e.pending) == 0 && p.broker.SessionCount() > 0 && e.scannedAt.Add(backlogInterval).Passed(w.Now()) {
		e.scannedAt = w.Now()
		for _, c := range p.locals {
			if c.Movable() {
				e.pending = append(e.pending, c)
			}
		}
		// In the store's order, each of its blocks is read once and each table emptied in turn.
		slices.SortFunc(e.pending, func(a, b *local) int { return cmp.Compare(a.Key, b.Key) })
	}
	moving := 0
	for _, c := range p.stubs {
		if l := p.peers[c.Move.To]; l != nil && l.conn != nil {
			moving++
		}
	}
	for ; len(e.pending) > 0 && moving < movesAtOnce; e.pending[0], e.pending = nil, e.pending[1:] {
		to := p.target()
		if to == nil {
			break
		}
		if c := e.pending[0]; c.Movable() {
			c.sendAway(w, to, nil)
			moving++
		}
	}
	w.tryToRetire()
}

// target chooses the node for the next session, or nil if there is none.
func (p *Peering) target() *Peer {
	self := p.view.Self
	var fit []*Peer
	for x := range p.conns() {
		m := &x.peer.member
		if x.counted && m.State == cluster.Up && !m.Short && !m.Promoted() && !m.Notice.Draining && !x.peer.retiring && !x.peer.census.DiskFull &&
			(self.Volatile || !m.Volatile) {
			fit = append(fit, x.peer)
		}
	}
	if len(fit) == 0 {
		return nil
	}
	return slices.MinFunc(fit, func(a, b *Peer) int {
		return cmp.Or(
			prefer(a.member.Replicated() == self.Replicated(), b.member.Replicated() == self.Replicated()),
			prefer(a.member.Group == self.Group, b.member.Group == self.Group),
			prefer(a.member.Shard == self.Host.Shard, b.member.Shard == self.Host.Shard),
			cmp.Compare(a.SessionCount(), b.SessionCount()),
		)
	})
}

// prefer orders what has a quality before what lacks it.
func prefer(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
