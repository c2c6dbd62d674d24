package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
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
	links    map[uint32]*peerLink
	// seats has each session of the cluster, by lineage, and leaving what has
	// stayed behind of those that have left this node, by their seat here.
	seats, leaving map[session.ID]*client
	// guests counts the ghosts and the links among the broker's sessions.
	guests     int
	restored   []restoredClient // to be settled once the node has joined
	superseded []*client        // to be ended then
	claims     map[string]*line
	lastPing   uint64
	fenced     map[*Conn]struct{}
	roster     wire.Roster // changes for the next commit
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
		links: make(map[uint32]*peerLink), claims: make(map[string]*line), roster: make(wire.Roster),
		seats: make(map[session.ID]*client), leaving: make(map[session.ID]*client),
	}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	p.timer.owner, p.announceJoin = p, sync.OnceFunc(func() { close(p.joined) })
	p.tables.init()
	p.merge.init()
	return p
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
			tell(w, x.link, wire.KindOrder, wire.Order{Order: w.broker.lastSeq.Load()})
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
func (w *Worker) noteMember(level slog.Level, text string, l *peerLink, attrs ...slog.Attr) {
	if !w.broker.cluster.executes() {
		w.note(level, text, append([]slog.Attr{slog.String("node", l.member.Name)}, attrs...)...)
	}
}

// expel fails the broker for a fault in its dealings with another node.
func (p *peers) expel(l cluster.Member, fault error) {
	p.cancel(fmt.Errorf("node %q: %w", l.Name, fault))
}
