package broker

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// join announces a restored broker.
func (b *Broker) join() (err error) {
	p := b.cluster
	p.options.Shard, p.options.Volatile, p.options.Log = b.shard, b.journal.store == nil, b.log
	if !p.executes() {
		p.options.Relay = b.relay
	}
	b.exclusively(func(*Worker) {
		p.vouched = p.options.Volatile
		for _, l := range p.links {
			p.options.Known = append(p.options.Known, l.member)
		}
	})
	if p.node, err = cluster.Start(p.options); err != nil {
		p.cancel(err)
		return err
	}
	if !p.options.Volatile {
		p.sender = replica.NewSender(p.node, b.journal.store, p.options.Lease, b.log)
		b.running.Go(func() { p.sender.Run(p.ctx) })
	}
	b.running.Go(b.watchCluster)
	return nil
}

// AwaitJoin returns once the node serves clients, Redis is known to be away, or
// the wait for the other nodes is longer than a lease can explain.
func (b *Broker) AwaitJoin() {
	p := b.cluster
	if p == nil || p.node.View().Self.Incarnation == 0 {
		return
	}
	select {
	case <-p.joined:
	case <-p.ctx.Done():
	case <-time.After(2*p.options.Lease + time.Second):
	}
}

func (b *Broker) watchCluster() {
	for p := b.cluster; ; {
		view := p.node.View()
		if view.Expelled != nil {
			p.cancel(view.Expelled)
			return
		}
		b.exclusively(func(w *Worker) { w.observe(view) })
		select {
		case <-p.ctx.Done():
			return
		case <-p.node.Changed():
		}
	}
}

func (w *Worker) observe(view cluster.View) {
	p := w.broker.cluster
	lapsed := view.Lapses != p.view.Lapses
	p.view = view
	p.problem.Store(&view.Problem)
	for _, member := range view.Members {
		w.meet(member)
	}
	p.newcomer = p.newcomer && view.Self.Incarnation == 0
	w.keepAnnal()
	w.reviewHeirs()
	if lapsed {
		// Those who have given this node up meanwhile will not answer.
		w.fence(wire.Ping{}, func(w *Worker) {
			p.lapses = max(p.lapses, view.Lapses)
			w.renew()
		})
	}
	w.advance()
}

// renew says until when the node may acknowledge. Until then nobody can confirm
// a subscription or take a client id without it.
func (w *Worker) renew() {
	p := w.broker.cluster
	if p.stage != serving || p.view.Self.State != cluster.Up || p.view.Problem != nil || p.lapses != p.view.Lapses || p.meetsStranger() {
		p.servesUntil.Store(0)
		return
	}
	served := p.serves(w.now)
	p.servesUntil.Store(int64(message.Time(w.broker.started.UnixNano()).Add(p.view.LeaseEnds.Sub(w.broker.started))))
	if !served {
		p.resumeStalled()
		p.announceJoin()
	}
}

// meetsStranger reports whether a node has come up without catching up with this
// one, as it can if Redis had lost this one's record. Until the two have, neither
// knows the other's sessions.
func (p *peers) meetsStranger() bool {
	for x := range p.wires() {
		if x.link.member.State == cluster.Up && (!x.caughtUp || !x.counted) {
			return true
		}
	}
	return false
}

func (p *peers) serves(now message.Time) bool { return now < message.Time(p.servesUntil.Load()) }

// ready says why the node does not serve, if it does not.
func (p *peers) ready(now message.Time) error {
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

// advance takes a node that is joining, or has met a stranger, as far as it can go.
func (w *Worker) advance() {
	p := w.broker.cluster
	if w.renew(); p.stage != catchingUp || p.view.Self.Incarnation == 0 || !p.vouched {
		return
	}
	caughtUp := true
	for _, l := range p.links {
		if !l.acquainted {
			return
		}
		caughtUp = caughtUp && (!l.member.Live() || l.wire != nil && l.wire.caughtUp && l.wire.counted)
	}
	if p.merge.begin(); caughtUp {
		// Deep, so that what this node had left unsent has reached the sessions
		// that have moved since, before anything new can.
		p.stage = fencing
		w.fence(wire.Ping{Deep: true}, (*Worker).serveClients)
	}
}

func (w *Worker) serveClients() {
	b, p := w.broker, w.broker.cluster
	if b.closed {
		return
	}
	p.stage = serving
	p.merge.end()
	for _, c := range b.sessions { // first, since settling may end them
		w.reroute(c)
	}
	for _, c := range p.superseded {
		if !c.gone {
			w.giveWay(c)
		}
	}
	w.settleAll(p.restored)
	p.restored, p.superseded = nil, nil
	for _, c := range slices.Collect(maps.Values(b.sessions)) {
		w.resumeMove(c)
	}
	b.endpoints.notify()
	p.node.Up()
	if p.executes() {
		b.estates.registry.Resume()
		w.applyActions()
		w.note(slog.LevelInfo, "serving the sessions of a node that is down", slog.Int("sessions", b.ownSessions()))
		return
	}
	w.note(slog.LevelInfo, "joined the cluster", slog.String("cluster", p.options.Cluster), slog.String("node", p.options.Name),
		slog.Int("others", len(slices.Collect(p.wires()))))
	for _, l := range p.links {
		if l.wire == nil {
			w.note(slog.LevelWarn, "a node is down; if it is running, it is on another Redis or database", slog.String("node", l.member.Name))
		}
	}
}
