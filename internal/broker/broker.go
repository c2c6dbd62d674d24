// Package broker is the MQTT server without its sockets: it connects clients,
// routes their messages and keeps their sessions.
//
// # Locks
//
// There are three levels, always taken in this order, and none is held over I/O.
//
//  1. Broker.state. Publishing, delivering and acknowledging share it. Whatever
//     changes who is connected, subscribed or standing in for whom holds it
//     alone, and so needs no other lock on a session. So does the journal when
//     it cuts a batch, which makes each batch a consistent state of the whole.
//     The mutex of a web publisher's sequence comes after it.
//  2. A client's guard, over its session. Never two at once: a lent session is
//     guarded by its heir's mutex, and work that reaches another session is
//     deferred to Worker.settle.
//     The guard of a link's queue comes after it.
//  3. The leaves: an outbox, the timers, the journal's lists, the retained index.
//
// All work is done through a [Worker], which holds level 1 for its goroutine.
package broker

import (
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"github.com/heirmq/heirmq/internal/access/admission"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// Settings are what a reload can change.
type Settings struct {
	Node, Version string
	// Group and Address describe the node to operators.
	Group, Address string

	Limits     config.Limits
	Succession config.Succession
	Admission  admission.Limits
	Policy     *auth.Policy
	// RefuseUnreadable refuses at SUBSCRIBE a filter of which the ACL allows nothing.
	RefuseUnreadable bool
	// SessionsAcrossUsers lets a client take over another user's session.
	SessionsAcrossUsers bool
	// AllowControlCharacters accepts them in topics, filters, client ids and user names.
	AllowControlCharacters bool
	// SysInterval is how often the $SYS statistics are published; 0 for never.
	SysInterval time.Duration
	// ClientTagKeys are the keys that a client may set in its CONNECT.
	ClientTagKeys []string
	// TagsFrom gives, for a tag key, the attribute of a login that sets it.
	TagsFrom map[string]string
	// Strategies are by the name of a shared group; "" is for all others.
	Strategies map[string]Strategy
	// Cluster is nil for a broker that runs alone. A reload does not change it.
	Cluster *cluster.Options
	// Host is set for an executor: it is the broker of the node that has taken over.
	Host *Broker
}

// A Broker serves the connections that a transport gives it.
type Broker struct {
	log           *slog.Logger
	started       time.Time
	shard         uint32
	lastSeq       atomic.Uint64
	bulkyArrivals atomic.Int32

	state              sync.RWMutex
	settings           Settings
	arriving           map[*Conn]struct{}         // connections that have yet to be accepted
	clients            btree.Map[string, *client] // the newest session of each client id
	sessions           map[session.Key]*client    // every session, replaced ones too
	lastSession        session.Key
	online, mostOnline int
	users              users
	tags               tagTable
	tracers            []*tracer
	sys                sys
	index              index
	estates            estates
	sequences          sequences
	endpoints          endpoints
	admission          *admission.Table
	willsAwaited       int // by an ACL hook
	closed             bool

	// admitting is a leaf. With the shared state lock, it allows a change to admission.
	admitting sync.Mutex

	cluster *peers // nil for a broker that runs alone
	calls   calls

	retained                      *retained.Index
	retainedTimer, admissionTimer timer
	timers                        timers
	journal                       journal
	stats                         stats
	hints                         hints

	workers sync.Pool
	stop    chan struct{}
	running sync.WaitGroup
}

// ErrClosed is the answer of a broker that has stopped.
var ErrClosed = errors.New("the broker is not running")

// New restores a broker from its store, and starts it. With a nil store, all
// state is in memory.
func New(settings Settings, store Store, log *slog.Logger) (*Broker, error) {
	b := &Broker{
		log:       log,
		started:   time.Now(),
		settings:  settings,
		arriving:  make(map[*Conn]struct{}),
		sessions:  make(map[session.Key]*client),
		admission: admission.New(settings.Admission),
		retained:  retained.NewIndex(store != nil),
		stop:      make(chan struct{}),
	}
	b.workers.New = func() any { return b.NewWorker() }
	b.retainedTimer.owner = retainedExpiry{}
	b.admissionTimer.owner = admissionSweep{}
	b.stats.init(settings.Host)
	b.sys.init()
	b.hints.init()
	b.timers.init()
	b.journal.init(store)
	b.estates.init()
	b.sequences.init()
	b.endpoints.init()
	b.calls.init(b)

	if settings.Cluster != nil {
		b.cluster = newPeers(*settings.Cluster)
	}

	var err error
	b.exclusively(func(w *Worker) { err = w.restore() })
	if err == nil && b.cluster != nil {
		err = b.join()
	}
	if err != nil {
		return nil, err
	}
	if settings.Host != nil {
		settings.Host.stats.takeovers.Add(1)
	}
	b.running.Go(b.runTimers)
	b.running.Go(b.runJournal)
	return b, nil
}

// now follows the monotonic clock, so that setting the date neither times out
// connections nor keeps dead ones.
func (b *Broker) now() message.Time {
	return message.Time(b.started.UnixNano()).Add(time.Since(b.started))
}

func (b *Broker) nextID() message.ID { return message.ID{Shard: b.shard, Seq: b.lastSeq.Add(1)} }

// Reload applies new settings, to connected clients too.
func (b *Broker) Reload(settings Settings) {
	b.exclusively(func(w *Worker) {
		b.settings = settings
		b.estates.registry.OpenAcrossUsers(settings.Succession.OffersAcrossUsers)
		w.applyActions()
		b.admission.SetLimits(settings.Admission)
		b.timers.set(&b.sys.timer, w.now)
		for filter, g := range b.index.groups {
			g.strategy = settings.strategyOf(filter)
		}
		for _, c := range b.sessions {
			c.rights = b.rightsOf(c)
			if ticket := c.ticket(); ticket != nil && *ticket == nil && !c.embedded {
				*ticket = b.admission.Enrol(c.who())
			}
			if c.resident != nil && b.rejects() && c.Queue.Len() > 0 {
				w.gauge(c)
			}
			if c.Inbound != nil {
				w.schedule(c)
			}
			if c.heir != nil {
				w.retry(c)
			} else if !c.Queue.Empty() {
				w.wake(c)
			}
		}
		// Only now that every session has its new rights, since a will may follow.
		for _, c := range b.sessions {
			w.recheckLogin(c)
		}
	})
}

// Close disconnects every client, stores what is left to store, and stops. It
// returns the store's failure, if there was one.
func (b *Broker) Close() error {
	first := false
	b.exclusively(func(w *Worker) {
		if first = !b.closed; first {
			w.shutDown()
		}
	})
	if first {
		if b.cluster != nil {
			b.leave()
			defer b.cluster.quit()
		}
		close(b.stop)
	}
	b.running.Wait()
	return b.journal.failure()
}

func (w *Worker) shutDown() {
	b := w.broker
	b.closed = true
	goodbye := packet.Errorf(packet.ServerShuttingDown, "the broker is shutting down")
	if b.journal.failure() != nil {
		// Memory is ahead of the disk for good. The next start decides from the
		// disk which wills are due, and publishes them then.
		goodbye = packet.Errorf(packet.UnspecifiedError, "the broker cannot write to its disk")
		if errors.Is(b.journal.failure(), ErrExpelled) {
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
			w.publishWill(c) // while its subscribers are still here
		}
	}
	b.estates.registry.Suspend()
	w.applyActions()
	for conn := range b.arriving {
		w.disconnect(conn, byBroker, goodbye)
	}
	for _, c := range b.sessions {
		if c.conn != nil {
			w.disconnect(c.conn, byBroker, goodbye)
		}
		for range c.Drops.All() {
			w.touch(c) // counting a drop does not by itself cause a write
		}
	}
}
