package peering

import (
	"log/slog"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Join announces a restored broker.
func (p *Peering) Join() (err error) {
	p.options.Shard, p.options.Volatile, p.options.Log = p.broker.Shard(), p.source == nil, p.log
	if !p.Promoted() {
		p.options.Relay = p.relay
	}
	p.exclusively(func(*worker) {
		p.confirmed = p.options.Volatile
		for _, l := range p.peers {
			p.options.Known = append(p.options.Known, l.member)
		}
	})
	if p.node, err = cluster.Start(p.options); err != nil {
		p.cancel(err)
		return err
	}
	if !p.options.Volatile {
		p.sender = replica.NewSender(p.node, p.source, p.options.Lease, p.log)
		p.broker.Go(func() { p.sender.Run(p.ctx) })
	}
	p.broker.Go(p.watchCluster)
	return nil
}

// AwaitJoin returns once the node serves clients, Redis is known to be away, or
// the wait for the other nodes is longer than a lease can explain.
func (p *Peering) AwaitJoin() {
	if p == nil || p.node.View().Self.Incarnation == 0 {
		return
	}
	select {
	case <-p.joined:
	case <-p.ctx.Done():
	case <-time.After(2*p.options.Lease + time.Second):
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
		case <-p.node.Changed():
		}
	}
}

func (w *worker) observe(view cluster.View) {
	p := w.p
	lapsed := view.Lapses != p.view.Lapses
	p.view = view
	p.problem.Store(&view.Problem)
	for _, member := range view.Members {
		w.meet(member)
	}
	p.firstJoin = p.firstJoin && view.Self.Incarnation == 0
	w.storeMembership()
	w.reviewFailover()
	if lapsed {
		// Those who have given this node up meanwhile will not answer.
		w.barrier(wire.Ping{}, func(w *worker) {
			p.lapses = max(p.lapses, view.Lapses)
			w.renew()
		})
	}
	w.advance()
}

// renew says until when the node may acknowledge. Until then nobody can confirm
// a subscription or take a client id without it.
func (w *worker) renew() {
	p := w.p
	if p.stage != serving || p.view.Self.State != cluster.Up || p.view.Problem != nil || p.lapses != p.view.Lapses || p.meetsUnsynced() {
		p.servesUntil.Store(0)
		return
	}
	served := p.serves(w.Now())
	p.servesUntil.Store(int64(p.broker.At(p.view.LeaseEnds)))
	if !served {
		p.resumeStalled()
		p.announceJoin()
	}
}

// meetsUnsynced reports whether a node has come up without catching up with this
// one, as it can if Redis had lost this one's record. Until the two have, neither
// knows the other's sessions.
func (p *Peering) meetsUnsynced() bool {
	for x := range p.conns() {
		if x.peer.member.State == cluster.Up && (!x.caughtUp || !x.counted) {
			return true
		}
	}
	return false
}

func (p *Peering) serves(now message.Time) bool { return now < message.Time(p.servesUntil.Load()) }

// Ready says why the node does not serve, if it does not.
func (p *Peering) Ready(now message.Time) error {
	if p == nil || p.serves(now) {
		return nil
	}
	if problem := p.problem.Load(); problem != nil && *problem != nil {
		return *problem
	}
	select {
	case <-p.joined:
		return errLeaseOver
	default:
		return errJoining
	}
}

// advance takes a node that is joining, or has met one that it has not caught up with, as far as it can go.
func (w *worker) advance() {
	p := w.p
	if w.renew(); p.stage != catchingUp || p.view.Self.Incarnation == 0 || !p.confirmed {
		return
	}
	caughtUp := true
	for _, l := range p.peers {
		if !l.rosterKnown {
			return
		}
		caughtUp = caughtUp && (!l.member.Live() || l.conn != nil && l.conn.caughtUp && l.conn.counted)
	}
	if p.merge.begin(); caughtUp {
		// Deep, so that what this node had left unsent has reached the sessions
		// that have moved since, before anything new can.
		p.stage = inBarrier
		w.barrier(wire.Ping{Deep: true}, (*worker).serveClients)
	}
}

func (w *worker) serveClients() {
	p := w.p
	if w.Closed() {
		return
	}
	p.stage = serving
	p.merge.end()
	for _, q := range p.gated() { // first, since opening may end them
		w.reroute(q)
	}
	w.Open()
	p.resumeMoves(w)
	p.node.Up()
	if p.Promoted() {
		w.ResumeHandOvers()
		w.Log(slog.LevelInfo, "serving the sessions of a node that is down", slog.Int("sessions", p.broker.SessionCount()))
		return
	}
	w.Log(slog.LevelInfo, "joined the cluster", slog.String("cluster", p.options.Cluster), slog.String("node", p.options.Name),
		slog.Int("others", len(slices.Collect(p.conns()))))
	for _, l := range p.peers {
		if l.conn == nil {
			w.Log(slog.LevelWarn, "a node is down; if it is running, it is on another Redis or database", slog.String("node", l.member.Name))
		}
	}
}
