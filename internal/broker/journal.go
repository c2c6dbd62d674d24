package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/store"
)

// Store is what the broker needs of durable storage. Once the broker has
// started, only the journal's goroutine calls it, but for Full and what a Source has.
type Store interface {
	replica.Source
	Shard() uint32
	Load(store.Visitor) (store.Counters, error)
	NewBatch() *store.Batch
	Commit(*store.Batch) error
	ReadPage(lane session.LaneID, from, end uint64) ([]session.Entry, error)
	ReadRetained(...*retained.Item) error
	Tidy() (more bool, err error)
	Full() bool
	DiskBytes() uint64
}

const (
	// congestedBytes is how far publishers may run ahead of the disk.
	congestedBytes = 8 << 20
	// lazyCommit is how long a change waits when nobody waits for it, such as a
	// subscriber's acknowledgement. Losing it only repeats a QoS 1 message.
	lazyCommit = 50 * time.Millisecond
)

// The journal turns the broker's changes into one ordered stream of batches.
//
// Changing a session only puts it on a list. The journal's goroutine then cuts
// a batch from whatever those sessions hold by then, and commits it while the
// next one gathers. So one sync serves all who wait, and a message that is
// acknowledged before the cut is never written at all.
type journal struct {
	store Store // nil if all state is in memory

	// open numbers the batch that is gathering. It and done, which is closed when
	// that batch is committed, change under the exclusive state lock.
	open uint64
	done chan struct{}
	// rows are the changes to operators' tables; also under that lock.
	rows [][]row

	committed    atomic.Uint64
	unsavedBytes atomic.Int64
	// requests counts the web requests that have begun to wait since the last gather.
	requests atomic.Int32

	mu      sync.Mutex
	touched []*client
	holders []*Conn // whose output waits for the open batch
	paused  []*Conn // whose input does
	reads   []read

	wake         chan struct{}
	urgent, lazy atomic.Bool

	ended  atomic.Bool // no further batch will be committed
	failed chan struct{}
	// stopped is closed if the journal ends without a failure.
	stopped chan struct{}
	err     error // set before failed is closed
	damage  atomic.Pointer[error]
}

// A row is a change to an operator's table; a nil value deletes.
type row struct {
	table store.Table
	key   string
	value []byte
}

func (j *journal) init(s Store) {
	j.store, j.open, j.stopped = s, 1, make(chan struct{})
	j.done, j.wake, j.failed = make(chan struct{}), make(chan struct{}, 1), make(chan struct{})
}

func (j *journal) congested() bool { return j.unsavedBytes.Load() > congestedBytes }

func (j *journal) addHolder(c *Conn) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.holders = append(j.holders, c)
}

func (j *journal) addPaused(c *Conn) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.paused = append(j.paused, c)
}

// request asks for a commit: at once, or within lazyCommit.
func (j *journal) request(urgent bool) {
	flag := &j.lazy
	if urgent {
		flag = &j.urgent
	}
	if j.store != nil && !flag.Load() && !flag.Swap(true) {
		signal(j.wake)
	}
}

// nextCommit returns a channel that is closed once everything done so far is
// stored, or nil if there is no store.
func (w *Worker) nextCommit() <-chan struct{} {
	if w.broker.journal.store == nil {
		return nil
	}
	w.commitNow = true
	return w.broker.journal.done
}

func (j *journal) await(ctx context.Context, committed <-chan struct{}) error {
	if committed == nil {
		return nil
	}
	select {
	case <-committed:
		return nil
	case <-j.failed:
		return j.err
	case <-j.stopped:
		select {
		case <-committed:
			return nil
		default:
			return ErrClosed
		}
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (j *journal) failure() error {
	select {
	case <-j.failed:
		return j.err
	default:
		return nil
	}
}

// Failed is closed when the store has failed. The broker acknowledges nothing
// from then on; it must be closed, and a new one restored from the store.
func (b *Broker) Failed() <-chan struct{} { return b.journal.failed }

// Ready says why the broker cannot both route and store, if it cannot.
func (b *Broker) Ready() error {
	j := &b.journal
	switch damage := j.damage.Load(); {
	case b.cluster.drains():
		return errDraining
	case j.failure() != nil:
		return j.err
	case j.ended.Load():
		return ErrClosed
	case j.store != nil && j.store.Full():
		return refusedDiskFull
	case damage != nil:
		return *damage
	}
	return b.cluster.ready(b.now())
}

func (b *Broker) runJournal() {
	j := &b.journal
	var err error
	b.Work(func(w *Worker) { err = b.keepJournal(w) })
	j.ended.Store(true)
	if err != nil {
		if j.err = err; !errors.Is(err, ErrExpelled) {
			j.err = fmt.Errorf("the store failed: %w", err)
		}
		close(j.failed)
	} else {
		close(j.stopped)
	}
	// A connection that waits to close behind held output need wait no longer.
	b.exclusively(func(w *Worker) {
		for _, c := range j.holders {
			c.Writable(w)
		}
		if p := b.cluster; p != nil {
			p.cancel(j.err)
			for c := range p.fenced {
				c.Writable(w)
			}
		}
	})
}

func (b *Broker) keepJournal(w *Worker) error {
	j, reader := &b.journal, reader{broker: b}
	var progress session.Progress
	var lazy <-chan time.Time
	var parted <-chan struct{}
	if b.cluster != nil {
		parted = b.cluster.ctx.Done()
	}
	second := time.NewTicker(time.Second)
	defer second.Stop()
	for {
		commit := false
		select {
		case <-b.stop:
			return b.commit(w, &progress)
		case <-parted:
			return cmp.Or(b.commit(w, &progress), b.cluster.expulsion())
		case <-j.wake:
		case <-lazy:
			commit = true
		case <-second.C:
			reader.retry(w)
		}
		if j.urgent.Load() || commit {
			lazy = nil
			j.gather()
			if err := b.commit(w, &progress); err != nil {
				return err
			}
		}
		if lazy == nil && j.lazy.Load() {
			lazy = time.After(lazyCommit)
		}
		more := reader.run(w)
		if j.store != nil {
			untidy, err := j.store.Tidy()
			if err != nil {
				return err
			}
			more = more || untidy
		}
		if again := w.Flush(); again || more {
			signal(j.wake)
		}
	}
}

// gather lets the web requests that are ready to run join the open batch. Each
// has a goroutine of its own, and the scheduler puts the journal straight after
// the first that wakes it, which on a busy core would have a sync to itself.
func (j *journal) gather() {
	const maxYields = 4
	for yields := 0; j.requests.Swap(0) > 0 && yields < maxYields; yields++ {
		runtime.Gosched()
	}
}

// commit cuts the open batch, stores it, and releases those who wait for it.
func (b *Broker) commit(w *Worker, progress *session.Progress) error {
	j := &b.journal
	if j.store == nil {
		return nil
	}
	batch := j.store.NewBatch()
	w.acquire(exclusive)
	j.urgent.Store(false)
	j.lazy.Store(false)
	j.unsavedBytes.Store(0)
	w.cut(batch, progress)
	// Others use the lists only under the state lock, so they need no mutex here.
	number, done, holders, paused := j.open, j.done, j.holders, j.paused
	j.open, j.done, j.holders, j.paused = number+1, make(chan struct{}), make([]*Conn, 0, len(holders)), nil
	rows := j.rows
	j.rows = nil
	part := b.cluster.cut()
	w.release()

	saveRows(batch, rows)
	part.save(batch)
	if err := j.store.Commit(batch); err != nil || !b.cluster.confirm(part) {
		b.exclusively(func(*Worker) { j.holders = append(j.holders, holders...) })
		return err
	}
	b.stats.commits.Add(1)
	j.committed.Store(number)
	close(done)
	for _, x := range part.wires {
		signal(x.written)
	}
	for _, c := range holders {
		c.Writable(w)
	}
	for _, c := range paused {
		c.link.Resume()
	}
	w.vouch()
	if w.Flush() {
		w.Flush()
	}
	return nil
}
