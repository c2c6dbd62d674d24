package broker

import (
	"context"
	"log/slog"
	"time"

	"github.com/heirmq/heirmq/internal/broker/routing"
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/stats"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Worker is one goroutine's way into the broker. It holds the state lock on
// that goroutine's behalf, its scratch memory, and the work that is put off
// until locks are released. An event loop keeps one; other callers borrow one
// through [Broker.Work].
type Worker struct {
	broker  *Broker
	cluster ClusterWorker // nil for a broker that runs alone
	lock    LockMode
	now     message.Time // read once each time the lock is taken
	gauge

	incoming, layout packet.Publish
	route            routing.Route[*Subscriber]
	outgoing         outgoing
	remoteEntry      session.Entry // here, since what goes to an interface leaves the stack
	members          []target      // chosen by the route's groups
	pages            []session.Page
	reserved         []byte // user properties for an in-process connection
	via, properties  []byte // of a message that is relayed, out and in

	receipts    []byte // encoded
	receiptsFor *Conn

	// Put off until settle, which runs before the state lock is released.
	woken   []*StoredQueue
	shares  []share
	returns []session.Flight // inherited, and on their way back
	// accountChanges is nil if there are none.
	accountChanges *accountChanges

	// Put off until the state lock has been released.
	records    []slog.Record
	commitSoon bool
	commitNow  bool

	// Put off until Flush.
	unflushed, flushing []*Conn
	vector              [][]byte
	pressing            bool
	deliveries          int
	counts              stats.Counts
}

// A LockMode is how a worker holds the state lock.
type LockMode byte

// The modes.
const (
	unlocked LockMode = iota
	Shared
	Exclusive
)

// NewWorker returns a worker for one goroutine.
func (b *Broker) NewWorker() *Worker {
	w := &Worker{broker: b}
	if b.cluster != nil {
		w.cluster = b.cluster.NewWorker(w)
	}
	return w
}

// Now is the time at which the worker took the state lock.
func (w *Worker) Now() message.Time { return w.now }

// Settings are those in force. They must not be changed, or kept past the state lock.
func (w *Worker) Settings() *rules.Settings { return &w.broker.settings }

// Closed reports whether the broker is stopping.
func (w *Worker) Closed() bool { return w.broker.closed }

// Work lends do a worker, and then writes out all that it produced.
func (b *Broker) Work(do func(*Worker)) {
	w := b.workers.Get().(*Worker)
	do(w)
	w.Unlock()
	for w.Flush() {
		continue
	}
	b.workers.Put(w)
}

// Update calls do under the exclusive state lock.
func (b *Broker) Update(do func(*Worker)) {
	b.Work(func(w *Worker) {
		w.Lock(Exclusive)
		do(w)
	})
}

// View calls do under the shared state lock, with which it may read, publish, and guard a session.
func (b *Broker) View(do func(*Worker)) {
	b.Work(func(w *Worker) {
		w.Lock(Shared)
		do(w)
	})
}

// Lock takes the state lock. Changing modes lets go of it for a moment, so
// anything read before must be checked again.
func (w *Worker) Lock(mode LockMode) {
	if w.lock == mode {
		return
	}
	w.Unlock()
	if mode == Shared {
		w.broker.state.RLock()
	} else {
		w.broker.state.Lock()
	}
	w.lock, w.now, w.promised = mode, w.broker.Now(), 0
	w.readGauge()
}

// Unlock does the work that was put off, and lets go of the state lock if it is held.
func (w *Worker) Unlock() {
	if w.lock == unlocked {
		return
	}
	w.sendReceipts()
	w.settle()
	w.route.Forget()
	if w.lock == Shared {
		w.broker.state.RUnlock()
	} else {
		w.broker.state.Unlock()
	}
	w.lock = unlocked

	if w.commitNow || w.commitSoon {
		w.broker.commits.Request(w.commitNow)
		w.commitNow, w.commitSoon = false, false
	}
	for _, record := range w.records {
		_ = w.broker.log.Handler().Handle(context.Background(), record) // nowhere left to report it
	}
	w.records = emptied(w.records)
}

// settle does the work that could not be done under a client's guard.
func (w *Worker) settle() {
	for woken, shares := 0, 0; ; {
		switch {
		case w.accountChanges != nil:
			w.settleAccounts()
		case shares < len(w.shares):
			w.reshare(w.shares[shares])
			shares++
		case len(w.returns) > 0:
			w.returnLoans()
		case woken < len(w.woken):
			w.woken[woken].serve(w)
			woken++
		case w.cluster != nil && w.cluster.Settle():
		default:
			w.woken, w.shares = emptied(w.woken), emptied(w.shares)
			return
		}
	}
}

// Pressing reports whether so much output has gathered that the caller should
// Flush before it reads more.
func (w *Worker) Pressing() bool { return w.pressing }

// Press asks for a Flush before more is read.
func (w *Worker) Press() { w.pressing = true }

// Flush writes to each connection that has had output since the last Flush.
// Writing makes room for more of a backlog; if so, it reports that it should be
// called again.
func (w *Worker) Flush() (again bool) {
	w.unflushed, w.flushing, w.pressing, w.deliveries = w.flushing, w.unflushed, false, 0
	hungry := w.flushing[:0]
	for _, conn := range w.flushing {
		f := conn.out.Flush(conn.link, w.broker.commits, &w.vector)
		if w.counts.BytesSent += uint64(f.Sent); f.Again {
			w.unflushed = append(w.unflushed, conn)
		}
		if w.untold -= int64(f.Freed); f.Blocked {
			w.untold += conn.buffers().Other
		}
		if f.Fed {
			hungry = append(hungry, conn)
		}
	}
	w.tellRest()
	w.turnBytes, w.pressing = 0, false
	for _, conn := range hungry {
		w.Lock(Shared)
		conn.refill(w)
	}
	w.Unlock()
	w.tellRest()
	w.flushing = emptied(w.flushing)
	if w.cluster != nil {
		w.cluster.Flushed()
	}
	w.broker.stats.Absorb(&w.counts)
	return len(w.unflushed) > 0
}

// Log logs once the state lock has been released.
func (w *Worker) Log(level slog.Level, text string, attrs ...slog.Attr) {
	if w.logs(level) {
		record := slog.NewRecord(time.Now(), level, text, 0)
		record.AddAttrs(attrs...)
		w.records = append(w.records, record)
	}
}

func (w *Worker) logs(level slog.Level) bool {
	return w.broker.log.Enabled(context.Background(), level)
}

// emptied readies a scratch slice for reuse, without keeping its items alive.
func emptied[T any](scratch []T) []T {
	clear(scratch)
	return scratch[:0]
}
