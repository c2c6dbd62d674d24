// Package peering is a broker's side of a cluster. It implements [broker.Cluster], and owns
// all that passes between this node and its peers: messages, routes, word of named sessions,
// sessions that move, claims to client ids, and the tables that every node has. Package cluster gives
// it the members and the streams to them.
package peering

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/access/agreement"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/walk"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Peering is a broker's side of a cluster. A broker joins once: if the others
// declare it down, it fails, and a new one is restored from its store. It is nil for a
// broker that runs alone, and the methods that a caller needs either way allow that.
type Peering struct {
	broker *broker.Broker
	source replica.Source // nil without a store
	log    *slog.Logger
	onCall func(*Conn, wire.Kind, []byte) error
	counts struct{ forwarded, arrived, moves, takeovers atomic.Uint64 }
	// cut is the part of the batch that is being committed. It belongs to the commit stream.
	cut clusterCut
	// relayLogged is the time at which a refused message from a Redis channel was last logged.
	relayLogged atomic.Int64

	options cluster.Options
	lease   time.Duration
	node    *cluster.Node
	sender  *replica.Sender // nil without a store
	// ctx ends when the broker stops talking to the others.
	ctx    context.Context
	cancel context.CancelCauseFunc

	// clock is the time of the latest stamp, made here or seen, and lead is how far it runs
	// ahead of this machine's time.
	clock, lead atomic.Int64
	// servesUntil is a message.Time, before which the others wait for this node.
	servesUntil atomic.Int64
	// refusesFrom is a message.Time while the shard has too few copies, and otherwise 0.
	refusesFrom atomic.Int64
	joined      chan struct{}
	retired     chan struct{}

	// Changed only under the exclusive state lock.
	view  cluster.View
	stage stage
	// joins counts the times that it has gone back to catchingUp.
	joins int
	// confirmed is set once the backups have confirmed a commit.
	confirmed bool
	// firstJoin is set until the view that the shard's very first join gave.
	firstJoin bool
	// memberKeys are the rows about members that the store had in TableCluster.
	memberKeys []string
	// upDue is set until a commit takes all that the node has learned in joining.
	upDue bool
	// dismissedAt is when the clients were last closed for want of copies.
	dismissedAt message.Time
	// anyShortSince is since when some shard has been short of them, or 0.
	anyShortSince message.Time
	// leaseEnded is the end of the latest lease, and released that after which the clients were last closed.
	leaseEnded, released time.Time
	peers                map[uint32]*Peer
	// locals and remotes have the sessions that the node knows by their first ids, and stubs those
	// that have left this node by the id that they had here.
	locals  map[session.ID]*local
	remotes map[session.ID]*remote
	stubs   map[session.ID]*stub
	// outboundQueues also counts those of peers that have been removed.
	outboundQueues int
	restoring      bool
	claims         map[string]*claimQueue
	lastPing       uint64
	timer          *broker.Timer
	// refusing is set while any peer refuses messages.
	refusing bool

	listing listing
	routing routeState
	naming  naming
	rounds  rounds

	access access
	tables tables
	merge  merge
	twins  twins
	splits splits
	parked []parkedClaim
	drain  drain

	snapshots snapshots

	// mu is a leaf.
	mu        sync.Mutex
	congested int // peers
	stalled   []func()
	toReport  []*local
}

// A stage is how far a node has come in joining.
type stage byte

const (
	catchingUp stage = iota
	inBarrier
	serving
)

var (
	errJoining   = errors.New("the node is joining its cluster")
	errLeaseOver = errors.New("the node's lease has run out: Redis or its disk is slow, or most other nodes are away")
	errOnlyVotes = errors.New("this node only votes; ask another")
)

// New returns the side of a broker that has yet to start. The source is its store, or nil.
func New(b *broker.Broker, options cluster.Options, source replica.Source, log *slog.Logger) *Peering {
	p := &Peering{
		options: options, lease: options.Agent.Options().Lease, joined: make(chan struct{}), retired: make(chan struct{}),
		broker: b, source: source, log: log,
		peers: make(map[uint32]*Peer), claims: make(map[string]*claimQueue),
		locals: make(map[session.ID]*local), remotes: make(map[session.ID]*remote), stubs: make(map[session.ID]*stub),
	}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	p.timer = broker.NewTimer(func(w *broker.Worker) { p.due(workerOf(w)) })
	p.rounds.timer = broker.NewTimer(func(w *broker.Worker) { workerOf(w).suspectSilent() })
	p.access.table = agreement.NewTable(options.Agent.Options().Name, options.Access)
	p.listing.init()
	p.tables.init()
	p.merge.init()
	return p
}

const (
	// orderInterval is how often a node that is joining is told how far the others are.
	orderInterval = 10 * time.Millisecond
	// backlogInterval is how often the others are told of queues that they steer by.
	backlogInterval = 100 * time.Millisecond
)

func (p *Peering) due(w *worker) {
	interval := backlogInterval
	for x := range p.conns() {
		if p.stage != serving || x.peer.member.State == cluster.Joining {
			interval = orderInterval
			tell(w, x.peer, wire.KindOrder, wire.Order{Order: p.broker.LastSeq()})
		}
	}
	if w.resumeParked(); p.emptying() {
		interval = orderInterval
		w.moveSessionsOut()
	}
	w.advance()
	w.followShortage()
	w.refuseStuck()
	if twins, naming := w.reviewTwins(), w.reviewNames(); twins || naming || p.routing.table.Purge(walk.AtOnce) {
		interval = orderInterval
	}
	w.reviewSplits()
	w.reviewListing()
	w.announceCensus()
	w.releaseClients()
	w.checkBacklogs()
	p.reportBacklogs(w)
	w.tidyTables()
	if w.Disputed() { // the wait for a node that is down may be over
		w.reviewDispute()
	}
	p.broker.Timers().Set(p.timer, w.Now().Add(interval))
}

// patientLeases is for how many leases a node that has lost its lease keeps its
// clients. Most failovers are over by then.
const patientLeases = 10

// releaseClients closes the connections of a node that has long been cut off,
// since the others may be going on without it.
func (w *worker) releaseClients() {
	p := w.p
	if p.view.LeaseEnds.After(p.leaseEnded) {
		p.leaseEnded = p.view.LeaseEnds
	}
	ends := p.leaseEnded
	if ends.IsZero() || ends.Equal(p.released) || time.Since(ends) < (patientLeases-1)*p.lease {
		return
	}
	p.released = ends
	w.Log(slog.LevelWarn, "closing every connection, since this node has had no lease for too long", slog.Int("connections", p.broker.Totals().Online))
	w.DisconnectAll(packet.Errorf(packet.ServerUnavailable, "%v", errLeaseOver))
}

// Leave gives the others a moment to get all that a closed broker has to tell.
func (p *Peering) Leave() {
	defer p.cancel(broker.ErrClosed)
	if !p.Promoted() { // When all nodes stop together, none need be taken over.
		p.options.Agent.Update(func(r *metadata.Report) { r.Stopping = true })
	}
	ctx, cancel := context.WithTimeout(p.ctx, min(p.lease, 2*time.Second))
	defer cancel()
	var told <-chan struct{}
	p.exclusively(func(w *worker) {
		if p.serves(w.Now()) {
			told = w.Everywhere()
		}
	})
	_ = p.broker.Commits().Await(ctx, told) // What they lack, they get when the node returns.
}

// Stop implements [broker.Cluster].
func (p *Peering) Stop(cause error) { p.cancel(cause) }

// Close ends the broker's incarnation, or its shard if that has retired.
func (p *Peering) Close() {
	select {
	case <-p.retired:
		p.node.Retire()
	default:
		p.node.Close()
	}
}

// noteMember logs news of another node, unless the node that hosts this broker does.
func (w *worker) noteMember(level slog.Level, text string, l *Peer, attrs ...slog.Attr) {
	if !w.p.Promoted() {
		w.Log(level, text, append([]slog.Attr{slog.String("node", l.member.Name)}, attrs...)...)
	}
}

// expel fails the broker for a fault in its dealings with another node.
func (p *Peering) expel(l cluster.Member, fault error) {
	p.cancel(fmt.Errorf("node %q: %w", l.Name, fault))
}

// Cause says why the broker has stopped talking to the others, if it has.
func (p *Peering) Cause() error { return context.Cause(p.ctx) }

// Name is the cluster's.
func (p *Peering) Name() string { return p.options.Agent.Options().Cluster }

// ID is the cluster's. It needs the state lock.
func (p *Peering) ID() uint64 { return p.view.Log.Cluster.ID }

// View is what the node has last heard from the control log. It needs the state lock.
func (p *Peering) View() *cluster.View { return &p.view }

// Counts are the messages sent to other nodes and had from them, the sessions that have
// left, and the replicas that this node has promoted.
type Counts struct{ Forwarded, Arrived, Moves, Takeovers uint64 }

// Counts needs no lock.
func (p *Peering) Counts() Counts {
	c := &p.counts
	return Counts{Forwarded: c.forwarded.Load(), Arrived: c.arrived.Load(), Moves: c.moves.Load(), Takeovers: c.takeovers.Load()}
}

// CountTakeover notes that this node has promoted a replica.
func (p *Peering) CountTakeover() { p.counts.takeovers.Add(1) }
