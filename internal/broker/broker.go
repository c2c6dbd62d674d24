// Package broker is the core: one node's MQTT server, without its sockets. It owns the
// sessions, routes messages to them, hands them to successors, and has them stored.
//
// It knows nothing of what is built on it. A transport gives it a [Link] for each
// connection. A [Cluster] and an [Extension] are called through the interfaces that it
// declares. Anything else reads it in [Broker.View] and changes it in [Broker.Update].
//
// # Locks
//
// There are three levels, always taken in this order, and none is held over I/O.
//
//  1. The state lock. Publishing, delivering and acknowledging share it. Whatever
//     changes who is connected, subscribed or standing in for whom holds it
//     alone, and so needs no other lock on a session. So does the cutting of a
//     batch, which makes each batch a consistent state of the whole.
//     The mutex of a web publisher's sequence comes after it.
//  2. A session's guard. Never two at once: a session that has a successor is
//     guarded by the successor's mutex, and work that reaches another session is
//     deferred to Worker.settle.
//     The guard of a queue for another node comes after it.
//  3. The leaves: an outbox, the timers, the lists of changes, the retained index.
//
// All work is done through a [Worker], which holds level 1 for its goroutine.
package broker

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/broker/commit"
	"github.com/heirmq/heirmq/internal/broker/deadline"
	"github.com/heirmq/heirmq/internal/broker/hint"
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/stats"
	"github.com/heirmq/heirmq/internal/broker/sys"
	"github.com/heirmq/heirmq/internal/broker/tagtable"
	"github.com/heirmq/heirmq/internal/broker/trace"
	"github.com/heirmq/heirmq/internal/broker/users"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Broker serves the connections that a transport gives it.
type Broker struct {
	log           *slog.Logger
	started       time.Time
	shard         uint32
	lastSeq       atomic.Uint64
	bulkyArrivals atomic.Int32

	store     commit.Store // nil if all state is in memory
	cluster   Cluster      // nil for a broker that runs alone
	extension Extension
	site      string // in a cluster, what Site said when a connection last began to relay

	memory  *memory.Budget
	counter counter
	// routeBytes is the memory of the other nodes' routes.
	routeBytes atomic.Int64
	// copyTurn is set while one large copy may be made although memory is short.
	copyTurn atomic.Bool

	state              sync.RWMutex
	settings           rules.Settings
	arriving           map[*Conn]struct{} // connections that have yet to be accepted
	clients            btree.Map[string, *Subscriber]
	twins              map[string][]*Subscriber
	sessions           map[session.Key]*Session
	remotes            map[session.Key]*RemoteSession
	queues             map[session.Key]*StoredQueue // that are no client's
	deadLetters        btree.Map[string, *Session]
	lastSession        session.Key
	online, mostOnline int
	users              users.Table[*Subscriber]
	tags               tagtable.Table
	tokens             tokens.Table
	audit              auditRows
	followers          []*trace.Follower
	sys                *sys.Reporter
	sysTimer           *Timer
	index              routing.Index[*Subscriber]
	successions        successions
	admission          *admission.Table
	accounts           *auth.Accounts
	willsAwaited       int // by an ACL hook
	// Until the broker is open, the restored sessions wait, since their wills must reach every node's clients.
	restored     []*Session
	open, closed bool

	// admitting is a leaf. With the shared state lock, it allows a change to admission.
	admitting sync.Mutex

	retained                      *retained.Index
	retainedTimer, admissionTimer Timer
	rightsTimer                   Timer
	timers                        *deadline.Heap[alarm]
	commits                       *commit.Stream
	changes                       changes
	gaps                          tagtable.Gaps
	stats                         stats.Stats
	hints                         *hint.Log

	workers sync.Pool
	stop    chan struct{}
	running sync.WaitGroup
}

// ErrClosed is the answer of a broker that has stopped.
var ErrClosed = commit.ErrStopped

// New returns a broker that does nothing until Start. With a nil store, all state is in
// memory. Losses, unless nil, are another broker's, which counts this one's as its own.
func New(settings rules.Settings, store commit.Store, losses *stats.Losses, log *slog.Logger) *Broker {
	b := &Broker{
		log:       log,
		started:   time.Now(),
		store:     store,
		accounts:  auth.NewAccounts(),
		arriving:  make(map[*Conn]struct{}),
		twins:     make(map[string][]*Subscriber),
		sessions:  make(map[session.Key]*Session),
		remotes:   make(map[session.Key]*RemoteSession),
		queues:    make(map[session.Key]*StoredQueue),
		admission: admission.New(settings.Admission),
		retained:  retained.NewIndex(store != nil),
		timers:    deadline.NewHeap[alarm](),
		commits:   commit.NewStream(store, log),
		stop:      make(chan struct{}),
		memory:    memory.NewBudget(memory.NoLimit, false),
	}
	b.setSettings(settings)
	b.counter.broker = b
	b.workers.New = func() any { return b.NewWorker() }
	b.retainedTimer.Owner = retainedExpiry{}
	b.admissionTimer.Owner = admissionSweep{}
	b.rightsTimer.Owner = rightsReview{}
	b.changes.broker, b.changes.behindBarrier = b, make(map[*Conn]struct{})
	b.stats.CountIn(losses)
	b.sys, b.sysTimer = sys.NewReporter(b.Now()), NewTimer(report)
	b.hints = hint.NewLog()
	b.successions.init()
	return b
}

// Parts are what is built on the core, and is called by it.
type Parts struct {
	// Cluster is nil for a broker that runs alone.
	Cluster   Cluster
	Restorer  Restorer
	Extension Extension
	// Memory is the budget of the process; nil for no bound.
	Memory *memory.Budget
	// Site tells a broker that runs alone from all that it may be bridged to.
	Site string
	// Renames has, by the client ids of stored sessions, those of the bridges that are to take them over.
	Renames map[string]string
}

// Start restores the broker from its store, and has it join its cluster.
func (b *Broker) Start(parts Parts) (err error) {
	b.cluster, b.extension, b.site = parts.Cluster, parts.Extension, parts.Site
	b.memory = cmp.Or(parts.Memory, b.memory)
	b.index.Disputed = b.cluster != nil // until it has heard from the other nodes
	b.limitBatches()
	b.Update(func(w *Worker) { err = w.restore(parts.Restorer, parts.Renames) })
	if err == nil && b.cluster != nil {
		err = b.cluster.Join()
	}
	if err != nil {
		return err
	}
	b.Go(func() { b.timers.Run(b.stop, b.Now, timerSlack, func() { b.Update(b.fireTimers) }) })
	b.Go(b.runCommits)
	b.memory.Join(&b.counter)
	return nil
}

// Go runs a goroutine for which Close waits.
func (b *Broker) Go(run func()) { b.running.Go(run) }

// Stopping is closed when such goroutines are to end.
func (b *Broker) Stopping() <-chan struct{} { return b.stop }

// Shard names the state in the broker's store.
func (b *Broker) Shard() uint32 { return b.shard }

// Commits is the stream of its batches. When that has failed, the broker acknowledges
// nothing more; it must be closed, and a new one restored from the store.
func (b *Broker) Commits() *commit.Stream { return b.commits }

// Stores reports whether it has a store.
func (b *Broker) Stores() bool { return b.store != nil }

// DiskFull reports whether other nodes must send no more for this one's durable sessions. Without
// a store, memory stands for the disk.
func (b *Broker) DiskFull() bool {
	return b.storeFull() || b.store == nil && !b.memory.Admits(memory.ForPeers, 1)
}

func (b *Broker) storeFull() bool { return b.store != nil && b.store.Full() }

// StoreRefusal says why a message that needs the store is refused, if it is.
func (b *Broker) StoreRefusal(now message.Time) refuse.Reason {
	switch {
	case b.storeFull():
		return refuse.DiskFull
	case b.cluster != nil:
		return b.cluster.StoreRefusal(now)
	}
	return refuse.None
}

// Ready says why the broker cannot both route and store, if it cannot.
func (b *Broker) Ready() error {
	switch {
	case b.draining():
		return ErrDraining
	case b.commits.Ended():
		return cmp.Or(b.commits.Err(), ErrClosed)
	case b.storeFull():
		return refuse.DiskFull
	case b.commits.Damage() != nil || b.cluster == nil:
		return b.commits.Damage()
	}
	return b.cluster.Health(b.Now())
}

// Now follows the monotonic clock, so that setting the date neither times out
// connections nor keeps dead ones.
func (b *Broker) Now() message.Time {
	return message.Time(b.started.UnixNano()).Add(time.Since(b.started))
}

// At converts a time to the broker's clock.
func (b *Broker) At(t time.Time) message.Time {
	return message.Time(b.started.UnixNano()).Add(t.Sub(b.started))
}

// LastSeq is the number of the latest message.
func (b *Broker) LastSeq() uint64 { return b.lastSeq.Load() }

// SkipSeq numbers all further messages above seq, so that numbers order them across nodes.
func (b *Broker) SkipSeq(seq uint64) {
	for last := b.lastSeq.Load(); last < seq && !b.lastSeq.CompareAndSwap(last, seq); last = b.lastSeq.Load() {
		continue
	}
}

// NextID numbers a message.
func (b *Broker) NextID() message.ID { return message.ID{Shard: b.shard, Seq: b.lastSeq.Add(1)} }

func (b *Broker) setSettings(settings rules.Settings) {
	settings.Policy = settings.Policy.WithAccounts(b.accounts)
	b.settings = settings
}

// Reload applies new settings, to connected clients too.
func (b *Broker) Reload(settings rules.Settings) {
	b.Update(func(w *Worker) {
		b.setSettings(settings)
		b.limitBatches()
		b.successions.registry.OpenAcrossUsers(settings.Succession.OffersAcrossUsers)
		w.applyActions()
		b.admission.SetLimits(settings.Admission)
		b.timers.Set(b.sysTimer, w.now)
		b.index.SetStrategies(settings.StrategyOf)
		for s := range b.subscribers {
			s.rights = b.rightsOf(s)
			if s.Online() && *s.ticket() == nil && !s.embedded {
				*s.ticket() = b.admission.Enrol(s.who())
			}
		}
		for _, c := range b.sessions {
			c.followListener(w)
			if c.announce(w); c.placement != nil && b.settings.Rejects() && c.Queue.Len() > 0 {
				c.placement.BacklogChanged()
			}
			if c.Inbound != nil {
				c.Schedule(w)
			}
			if c.rejudge(w); c.heir != nil {
				c.retry(w)
			} else if !c.Queue.Empty() {
				c.Wake(w)
			}
		}
		for _, q := range b.queues {
			q.Wake(w) // its limit may be lower
		}
		// Only now that every session has its new rights, since a will may follow.
		for _, c := range b.sessions {
			c.RecheckLogin(w)
		}
	})
}

// Close disconnects every client, stores what is left to store, and stops. It
// returns the store's failure, if there was one.
func (b *Broker) Close() error {
	first := false
	b.Update(func(w *Worker) {
		if first = !b.closed; first {
			w.shutDown()
		}
	})
	if first {
		b.memory.Leave(&b.counter)
		if b.cluster != nil {
			b.cluster.Leave()
			defer b.cluster.Close()
		}
		close(b.stop)
	}
	b.running.Wait()
	return b.commits.Err()
}

func (w *Worker) shutDown() {
	b := w.broker
	b.closed = true
	goodbye := packet.Errorf(packet.ServerShuttingDown, "the broker is shutting down")
	if b.commits.Err() != nil {
		// Memory is ahead of the disk for good. The next start decides from the
		// disk which wills are due, and publishes them then.
		goodbye = packet.Errorf(packet.UnspecifiedError, "the broker cannot write to its disk")
		if errors.Is(b.commits.Err(), ErrExpelled) {
			goodbye = packet.Errorf(packet.ServerUnavailable, "the node has lost its place in the cluster")
		}
		for _, c := range b.sessions {
			c.Will = nil
		}
	}
	w.dismiss(goodbye)
}

// dismiss closes every connection, and leaves hand-overs suspended.
func (w *Worker) dismiss(goodbye *packet.Error) {
	b := w.broker
	for _, c := range b.sessions {
		if c.conn != nil && c.Will != nil && c.Will.DelaySeconds == 0 {
			c.publishWill(w) // while its subscribers are still here
		}
	}
	b.successions.registry.Suspend()
	w.applyActions()
	for conn := range b.arriving {
		conn.Disconnect(w, ByBroker, goodbye)
	}
	for _, c := range b.sessions {
		if c.conn != nil {
			c.conn.Disconnect(w, ByBroker, goodbye)
		}
		for range c.Drops.All() {
			c.Touch(w) // counting a drop does not by itself cause a write
		}
	}
}

// Drain sends every client elsewhere, under the exclusive state lock. Hand-overs go on.
func (w *Worker) Drain() {
	w.dismiss(packet.Errorf(packet.UseAnotherServer, "%v", ErrDraining))
	w.ResumeHandOvers()
}

// DisconnectAll closes the connections that are not the embedding program's, through no fault of their own.
func (w *Worker) DisconnectAll(fault *packet.Error) {
	for _, c := range slices.Collect(w.broker.Sessions()) {
		if c.conn != nil && !c.embedded {
			c.conn.Disconnect(w, ByBroker, fault)
		}
	}
}

// DisconnectWaiting closes the connections whose output waits for a commit, or with barriers for one of those too, without that output.
func (w *Worker) DisconnectWaiting(fault *packet.Error, barriers bool) {
	for _, c := range slices.Collect(w.broker.Sessions()) {
		if c.conn != nil && c.conn.out.GiveUp(w.broker.commits.Committed(), barriers) {
			c.conn.Disconnect(w, ByBroker, fault)
		}
	}
}
