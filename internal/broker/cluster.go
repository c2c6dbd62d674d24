package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/message"
	"github.com/heirmq/heirmq/internal/packet"
	"github.com/heirmq/heirmq/internal/peer"
	"github.com/heirmq/heirmq/internal/replica"
	"github.com/heirmq/heirmq/internal/session"
)

// peers is a broker's side of a cluster. A broker joins once: if the others
// declare it down, it fails, and a new one is restored from its store.
type peers struct {
	options cluster.Options
	node    *cluster.Node
	sender  *replica.Sender // nil without a store
	// ctx ends when the broker stops talking to the others.
	ctx    context.Context
	cancel context.CancelCauseFunc

	// clock is the time of the latest stamp, made here or seen.
	clock atomic.Int64
	// servesUntil is a message.Time, before which the others wait for this node.
	servesUntil atomic.Int64
	problem     atomic.Pointer[error]
	joined      chan struct{}
	// announceJoin closes joined.
	announceJoin func()
	retired      chan struct{}

	// Changed only under the exclusive state lock.
	view  cluster.View
	annal annal
	stage stage
	// vouched is set once the backups have confirmed a commit.
	vouched bool
	// newcomer is set until the view that the shard's very first join gave.
	newcomer bool
	lapses   uint64
	// released is the end of the lease after which the clients were last closed.
	released time.Time
	links    map[uint32]*link
	// seats has each session of the cluster, by lineage, and leaving what has
	// stayed behind of those that have left this node, by their seat here.
	seats, leaving map[session.Seat]*client
	// guests counts the ghosts and the links among the broker's sessions.
	guests     int
	restored   []restoredClient // to be settled once the node has joined
	superseded []*client        // to be ended then
	claims     map[string]*line
	lastPing   uint64
	fenced     map[*Conn]struct{}
	roster     peer.Roster // changes for the next commit
	recorded   bool        // Redis has been given the whole
	timer      timer
	// troubled is set while any link refuses messages.
	troubled bool

	tables      tables
	merge       merge
	interregnum interregnum
	evacuation  evacuation

	// mu is a leaf.
	mu        sync.Mutex
	congested int // links
	stalled   []func()
	gauged    []*client
}

// A stage is how far a node has come in joining.
type stage byte

const (
	catchingUp stage = iota
	fencing
	serving
)

// ErrExpelled is matched by the failure of a broker that must join its cluster anew.
var ErrExpelled = errors.New("the node has lost its place in the cluster")

var (
	errJoining   = errors.New("the node is joining its cluster")
	errLeaseOver = errors.New("the node's lease has run out: Redis is slow or away")
)

func newPeers(options cluster.Options) *peers {
	p := &peers{
		options: options, joined: make(chan struct{}), retired: make(chan struct{}), fenced: make(map[*Conn]struct{}),
		links: make(map[uint32]*link), claims: make(map[string]*line), roster: make(peer.Roster),
		seats: make(map[session.Seat]*client), leaving: make(map[session.Seat]*client),
	}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	p.timer.owner, p.announceJoin = p, sync.OnceFunc(func() { close(p.joined) })
	p.tables.init()
	p.merge.init()
	return p
}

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
		w.fence(peer.Ping{}, func(w *Worker) {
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
		w.fence(peer.Ping{Deep: true}, (*Worker).serveClients)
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

const (
	// orderInterval is how often a node that is joining is told how far the others are.
	orderInterval = 10 * time.Millisecond
	// gaugeInterval is how often the others are told of queues that they steer by.
	gaugeInterval = 100 * time.Millisecond
)

func (p *peers) due(w *Worker) {
	interval := gaugeInterval
	for x := range p.wires() {
		if p.stage != serving || x.link.member.State == cluster.Joining {
			interval = orderInterval
			tell(w, x.link, peer.KindOrder, peer.Order{Order: w.broker.lastSeq.Load()})
		}
	}
	if w.reviewHeirs(); p.evacuates() {
		interval = orderInterval
		w.evacuate()
	}
	w.releaseClients()
	w.checkLinks()
	w.reportGauges()
	w.tidyTables()
	w.broker.timers.set(&p.timer, w.now.Add(interval))
}

// patientLeases is for how many leases a node that has lost Redis keeps its
// clients. Most failovers are over by then.
const patientLeases = 10

// releaseClients closes the connections of a node that has long been cut off,
// since the others may be going on without it.
func (w *Worker) releaseClients() {
	b, p := w.broker, w.broker.cluster
	ends := p.view.LeaseEnds
	if ends.IsZero() || ends.Equal(p.released) || time.Since(ends) < (patientLeases-1)*p.options.Lease {
		return
	}
	p.released = ends
	w.note(slog.LevelWarn, "closing every connection, since Redis has been away for too long", slog.Int("connections", b.online))
	for _, c := range slices.Collect(maps.Values(b.sessions)) {
		if c.conn != nil && !c.embedded {
			w.disconnect(c.conn, byBroker, packet.Errorf(packet.ServerUnavailable, "%v", errLeaseOver))
		}
	}
}

// stamp returns one that is later than any that this node has made or seen.
func (w *Worker) stamp() peer.Stamp {
	clock := &w.broker.cluster.clock
	raise(clock, int64(w.now))
	return peer.Stamp{Time: message.Time(clock.Add(1)), Shard: w.broker.shard}
}

func raise[T cmp.Ordered](counter interface {
	Load() T
	CompareAndSwap(old, next T) bool
}, least T) {
	for old := counter.Load(); old < least && !counter.CompareAndSwap(old, least); old = counter.Load() {
		continue
	}
}

func (w *Worker) clocks() peer.Clocks {
	b := w.broker
	return peer.Clocks{Time: w.stamp().Time, Order: b.lastSeq.Load(), Term: b.estates.registry.LastTerm()}
}

func (w *Worker) setClocks(other peer.Clocks) {
	b := w.broker
	raise(&b.cluster.clock, int64(other.Time))
	raise(&b.lastSeq, other.Order)
	b.estates.registry.SkipTo(other.Term)
}

// leave gives the others a moment to get all that a closed broker has to tell.
func (b *Broker) leave() {
	p := b.cluster
	defer p.cancel(ErrClosed)
	ctx, cancel := context.WithTimeout(p.ctx, min(p.options.Lease, 2*time.Second))
	defer cancel()
	var told <-chan struct{}
	b.exclusively(func(w *Worker) {
		if p.serves(w.now) {
			told = w.everywhere()
		}
	})
	_ = b.journal.await(ctx, told) // What they lack, they get when the node returns.
}

// quit ends the broker's incarnation, or its shard if that has retired.
func (p *peers) quit() {
	select {
	case <-p.retired:
		p.node.Retire()
	default:
		p.node.Close()
	}
}

// noteMember logs news of another node, unless the node that hosts this broker does.
func (w *Worker) noteMember(level slog.Level, text string, l *link, attrs ...slog.Attr) {
	if !w.broker.cluster.executes() {
		w.note(level, text, append([]slog.Attr{slog.String("node", l.member.Name)}, attrs...)...)
	}
}

// expel fails the broker for a fault in its dealings with another node.
func (p *peers) expel(l cluster.Member, fault error) {
	p.cancel(fmt.Errorf("node %q: %w", l.Name, fault))
}
