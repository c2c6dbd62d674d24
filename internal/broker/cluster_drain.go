package broker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// movesAtOnce bounds the sessions that are on their way out, and so how long one
// whose client has come for it waits behind the others.
const movesAtOnce = 512

var errDraining = errors.New("the node is drained of its clients; use another")

// An evacuation moves every session of a shard to other nodes, and then retires it.
// It is the end of a node that is drained, and of one that an heir has taken over.
type evacuation struct {
	draining atomic.Bool

	// Changed only under the exclusive state lock.
	pending   []*client
	scannedAt message.Time
	farewell  farewell
}

func (p *peers) evacuates() bool {
	return p.stage == serving && (p.executes() || p.evacuation.draining.Load())
}

func (p *peers) drains() bool { return p != nil && p.evacuation.draining.Load() }

// drainHere sends the clients elsewhere, and begins the evacuation.
func (b *Broker) drainHere(context.Context, struct{}) (_ struct{}, err error) {
	p := b.cluster
	if p.drains() {
		return struct{}{}, nil
	}
	b.exclusively(func(w *Worker) {
		switch {
		case b.closed:
			err = ErrClosed
		case p == nil || p.stage == serving && p.refuge() == nil:
			err = conflict("no other node is up that can take the sessions of node %q", b.settings.Node)
		case p.stage != serving:
			err = conflict("%v", errJoining)
		case !p.evacuation.draining.Swap(true):
			w.note(slog.LevelInfo, "draining this node", slog.Int("connections", b.online), slog.Int("sessions", b.ownSessions()))
			p.node.Post(func(n *cluster.Notice) { n.Draining = true })
			w.dismiss(packet.Errorf(packet.UseAnotherServer, "%v", errDraining))
			b.estates.registry.Resume()
			w.applyActions()
			b.timers.advance(&p.timer, w.now)
		}
	})
	return struct{}{}, err
}

// evacuate does the next part of an evacuation.
func (w *Worker) evacuate() {
	b, p := w.broker, w.broker.cluster
	e := &p.evacuation
	if len(e.pending) == 0 && b.ownSessions() > 0 && e.scannedAt.Add(gaugeInterval).Passed(w.now) {
		e.scannedAt = w.now
		for _, c := range b.sessions {
			if c.movable() {
				e.pending = append(e.pending, c)
			}
		}
		// In the store's order, each of its blocks is read once and each table emptied in turn.
		slices.SortFunc(e.pending, func(a, b *client) int { return cmp.Compare(a.Key, b.Key) })
	}
	moving := 0
	for _, c := range p.leaving {
		if l := p.links[c.Move.To]; l != nil && l.wire != nil {
			moving++
		}
	}
	for ; len(e.pending) > 0 && moving < movesAtOnce; e.pending[0], e.pending = nil, e.pending[1:] {
		to := p.refuge()
		if to == nil {
			break
		}
		if c := e.pending[0]; c.movable() {
			w.sendAway(c, to, nil)
			moving++
		}
	}
	w.bidFarewell()
}

// movable reports whether a session is this node's, and at rest.
func (c *client) movable() bool {
	r := c.resident
	return r != nil && c.durable && !c.gone && !c.dissolving && !c.left() && c.conn == nil && c.heir == nil && !r.following && !r.unsettled
}

// refuge chooses the node for the next session, or nil if there is none.
func (p *peers) refuge() *peerLink {
	self := p.view.Self
	var fit []*peerLink
	for x := range p.wires() {
		m := &x.link.member
		if x.counted && m.State == cluster.Up && !m.Promoted() && !m.Notice.Draining && !x.link.parting && !x.link.diskFull &&
			(self.Volatile || !m.Volatile) {
			fit = append(fit, x.link)
		}
	}
	if len(fit) == 0 {
		return nil
	}
	return slices.MinFunc(fit, func(a, b *peerLink) int {
		return cmp.Or(
			prefer(a.member.Notice.Global == self.Notice.Global, b.member.Notice.Global == self.Notice.Global),
			prefer(a.member.Group == self.Group, b.member.Group == self.Group),
			prefer(a.member.Shard == self.Host.Shard, b.member.Shard == self.Host.Shard),
			cmp.Compare(len(a.ghosts), len(b.ghosts)),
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
