package broker

import (
	"context"
	"log/slog"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Worker is one goroutine's way into the broker. It holds the state lock on
// that goroutine's behalf, its scratch memory, and the work that is put off
// until locks are released. An event loop keeps one; other callers borrow one
// through [Broker.Work].
type Worker struct {
	broker *Broker
	lock   lockMode
	now    message.Time // read once each time the lock is taken

	incoming, layout packet.Publish
	route            route
	outgoing         outgoing
	members          []target // chosen by the route's groups
	pages            []session.Page
	parcels          []parcel
	envelope, head   []byte
	reserved         []byte // user properties for a Port

	receipts    []byte // encoded
	receiptsFor *Conn

	// Put off until settle, which runs before the state lock is released.
	woken   []*client
	shares  []share
	returns []session.Flight // inherited, and on their way back
	rested  []*client        // have left, and their link has room again
	// These need the lock to be exclusive.
	unannounced  []*client
	unshared     []byte // rows
	afterTelling []func(*Worker)

	// Put off until the state lock has been released.
	records    []slog.Record
	commitSoon bool
	commitNow  bool

	// Put off until Flush.
	unflushed, flushing []*Conn
	wires               []*peerConn
	vector              [][]byte
	pressing            bool
	deliveries          int
	counts              counts
}

type lockMode byte

const (
	unlocked lockMode = iota
	shared
	exclusive
)

// NewWorker returns a worker for one goroutine.
func (b *Broker) NewWorker() *Worker { return &Worker{broker: b} }

// Work lends do a worker, and then writes out all that it produced.
func (b *Broker) Work(do func(*Worker)) {
	w := b.workers.Get().(*Worker)
	do(w)
	w.release()
	for w.Flush() {
		continue
	}
	b.workers.Put(w)
}

func (b *Broker) exclusively(do func(*Worker)) {
	b.Work(func(w *Worker) {
		w.acquire(exclusive)
		do(w)
	})
}

func (b *Broker) sharing(do func(*Worker)) {
	b.Work(func(w *Worker) {
		w.acquire(shared)
		do(w)
	})
}

// acquire takes the state lock. Changing modes lets go of it for a moment, so
// anything read before must be checked again.
func (w *Worker) acquire(mode lockMode) {
	if w.lock == mode {
		return
	}
	w.release()
	if mode == shared {
		w.broker.state.RLock()
	} else {
		w.broker.state.Lock()
	}
	w.lock, w.now = mode, w.broker.now()
}

func (w *Worker) release() {
	if w.lock == unlocked {
		return
	}
	w.sendReceipts()
	w.settle()
	w.route.forget()
	if w.lock == shared {
		w.broker.state.RUnlock()
	} else {
		w.broker.state.Unlock()
	}
	w.lock = unlocked

	if w.commitNow || w.commitSoon {
		w.broker.journal.request(w.commitNow)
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
		case shares < len(w.shares):
			w.reshare(w.shares[shares])
			shares++
		case len(w.returns) > 0:
			w.returnLoans()
		case woken < len(w.woken):
			w.serve(w.woken[woken])
			woken++
		case len(w.rested) > 0:
			w.rouse()
		case w.tellPeers():
		default:
			w.woken, w.shares = emptied(w.woken), emptied(w.shares)
			return
		}
	}
}

// Pressing reports whether so much output has gathered that the caller should
// Flush before it reads more.
func (w *Worker) Pressing() bool { return w.pressing }

// Flush writes to each connection that has had output since the last Flush.
// Writing makes room for more of a backlog; if so, it reports that it should be
// called again.
func (w *Worker) Flush() (again bool) {
	w.unflushed, w.flushing, w.pressing, w.deliveries = w.flushing, w.unflushed, false, 0
	hungry := w.flushing[:0]
	for _, conn := range w.flushing {
		if conn.flush(w) {
			hungry = append(hungry, conn)
		}
	}
	for _, conn := range hungry {
		w.acquire(shared)
		conn.refill(w)
	}
	w.release()
	w.flushing = emptied(w.flushing)
	for _, x := range w.wires {
		signal(x.written)
	}
	w.wires = emptied(w.wires)
	w.broker.stats.absorb(&w.counts)
	return len(w.unflushed) > 0
}

// note logs once the state lock has been released.
func (w *Worker) note(level slog.Level, text string, attrs ...slog.Attr) {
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
