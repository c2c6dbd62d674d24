package peering

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Join offers a restored broker to the control log.
func (p *Peering) Join() (err error) {
	p.options.Shard, p.options.Log = p.broker.Shard(), p.log
	if !p.Promoted() {
		p.options.Relay = p.relay
	}
	if p.node, err = cluster.Start(p.options); err != nil {
		p.cancel(err)
		return err
	}
	if p.source != nil {
		p.sender = replica.NewSender(p.node, p.source, p.log)
		p.broker.Go(func() { p.sender.Run(p.ctx) })
	}
	p.broker.Go(p.watchCluster)
	return nil
}

// AwaitJoin returns once the node serves clients, Redis is known to be away, other nodes must
// start first, or the wait is longer than a lease can explain.
func (p *Peering) AwaitJoin() {
	if p == nil || p.options.Agent.Options().VoteOnly {
		return
	}
	for patience := time.After(2*p.lease + time.Second); ; {
		view := p.node.View()
		if view.Problem != nil || errors.Is(view.Waiting, cluster.ErrBlocked) {
			return
		}
		select {
		case <-view.Outdated:
			continue
		case <-p.joined:
		case <-p.ctx.Done():
		case <-patience:
		}
		return
	}
}

func (p *Peering) watchCluster() {
	for {
		view := p.node.View()
		if view.Expelled != nil {
			p.cancel(view.Expelled)
			return
		}
		p.exclusively(func(w *worker) { w.observe(view) })
		select {
		case <-p.ctx.Done():
			return
		case <-view.Outdated:
		}
	}
}

func (w *worker) observe(view cluster.View) {
	p := w.p
	begins := p.view.Self.Incarnation == 0
	if p.view = view; view.Self.Incarnation == 0 {
		return
	}
	if begins {
		w.beginIncarnation()
	}
	w.followMembers()
	p.firstJoin = false
	w.resumeParked()
	w.followShortage()
	w.advance()
}

// renew says until when the node may serve. Until then nobody takes its client ids without it.
func (w *worker) renew() {
	p := w.p
	if p.stage != serving || p.view.Self.State != cluster.Up || p.view.Problem != nil {
		p.servesUntil.Store(0)
		return
	}
	served := p.serves(w.Now())
	p.servesUntil.Store(int64(p.broker.At(p.view.LeaseEnds)))
	if !served {
		p.resumeStalled()
		w.announceJoin()
	}
}

func (p *Peering) serves(now message.Time) bool { return now < message.Time(p.servesUntil.Load()) }

// Ready says why the node does not serve, if it does not.
func (p *Peering) Ready(now message.Time) error {
	if p == nil || p.serves(now) {
		return nil
	}
	if p.options.Agent.Options().VoteOnly {
		return errOnlyVotes
	}
	if view := p.node.View(); view.Problem != nil || view.Waiting != nil {
		return cmp.Or(view.Problem, view.Waiting)
	}
	select {
	case <-p.joined:
		return errLeaseOver
	default:
		return errJoining
	}
}

// advance takes a node that is joining as far as it can go.
func (w *worker) advance() {
	p := w.p
	if w.renew(); p.stage != catchingUp || p.view.Self.Incarnation == 0 || !p.confirmed && p.source != nil {
		return
	}
	// A refill finds twins. A promoted replica has none, and is in a hurry.
	if !w.knowsRosters() || !p.Promoted() && !p.listing.directory.Filled() {
		return
	}
	caughtUp := p.view.KnowsAll || p.currentPeer() != nil
	for _, l := range p.peers {
		caughtUp = caughtUp && (!l.member.Live() || l.conn != nil && l.conn.caughtUp && l.conn.counted)
	}
	if p.merge.begin(); caughtUp {
		// Deep, so that what this node had left unsent has reached the sessions
		// that have moved since, before anything new can.
		p.stage = inBarrier
		w.barrier(wire.Ping{Deep: true}, p.ifStillJoining((*worker).serveClients))
	}
}

// ifStillJoining returns a step that is left out if the node has had to begin again by then.
func (p *Peering) ifStillJoining(step func(*worker)) func(*worker) {
	joins := p.joins
	return func(w *worker) {
		if p.joins == joins {
			step(w)
		}
	}
}

// joinAgain follows the end of a peer that may not have been waiting for this node yet. It may
// have confirmed subscriptions of which no word has come.
func (w *worker) joinAgain(l *Peer) {
	p := w.p
	p.routing.table.Retire(l.routes)
	p.listing.directory.Missed(l.member.Shard)
	l.routes, l.guessed, l.rosterKnown, p.stage = nil, false, false, catchingUp
	p.joins++
}

func (w *worker) serveClients() {
	p := w.p
	if w.Closed() {
		return
	}
	if p.routing.newcomer {
		w.endNewcomer(p.ifStillJoining((*worker).serveClients))
		return
	}
	p.stage = serving
	p.merge.end()
	for _, q := range p.gated() { // first, since opening may end them
		w.reroute(q)
	}
	w.Open()
	w.awaitAccess()
	p.resumeMoves(w)
	if p.listing.returning {
		w.afterRound(func(*worker) { p.listing.sweepDue = true })
	}
	if p.upDue = w.NextCommit() != nil; !p.upDue {
		p.node.Up()
	}
	if p.Promoted() {
		w.ResumeHandOvers()
	}
}

// announceJoin acts on the first time that the node serves.
func (w *worker) announceJoin() {
	p := w.p
	select {
	case <-p.joined:
		return
	default:
		close(p.joined)
	}
	if p.Promoted() {
		w.Log(slog.LevelInfo, "serving the sessions of a node that is down", slog.Int("sessions", p.broker.SessionCount()))
		return
	}
	w.Log(slog.LevelInfo, "joined the cluster", slog.String("cluster", p.Name()), slog.String("node", p.view.Self.Name),
		slog.Int("others", len(slices.Collect(p.conns()))))
	for _, l := range p.peers {
		if l.conn == nil {
			w.Log(slog.LevelWarn, "a node is down", slog.String("node", l.member.Name))
		}
	}
}
