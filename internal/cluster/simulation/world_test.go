package simulation

import (
	"container/heap"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// A world is one simulated run. All of it belongs to one goroutine.
type world struct {
	setup
	random *rand.Rand
	// now is the true time since the start. Each node and each Redis server has its own clock.
	now       time.Duration
	events    eventQueue
	scheduled uint64

	nodes []*node
	// redis is the primary. fork, unless nil, is a second one.
	redis, fork *server
	network     network
	tieWinners  []metadata.NodeID
	// running has every incarnation of a shard that some process runs.
	running map[incarnationID]*incarnation
	// contents has what a store holds after each commit. A commit's writes are its index here.
	contents []content
	// stormy is set while faults are drawn.
	stormy bool

	ledger ledger
	// entries counts the changes of every cluster's log.
	entries int
	// stalls counts the times that a shard has gone on without a host, and snapshots the copies that were begun.
	stalls, snapshots int
	// sent counts the messages of the control log, and listed the presences that Redis has read out.
	sent, listed int
	history      map[uint64]*history
	operator     operator
	// trace, unless nil, gets a line for everything of note.
	trace io.Writer
}

func newWorld(seed uint64, trace io.Writer) *world {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)), trace: trace, running: map[incarnationID]*incarnation{}, history: map[uint64]*history{},
		ledger: ledger{owned: map[uint32]records{}},
	}
	w.setup = w.drawSetup(seed)
	return w
}

type event struct {
	at time.Duration
	// order keeps events of the same time as they were scheduled.
	order uint64
	do    func()
}

type eventQueue []*event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || q[i].at == q[j].at && q[i].order < q[j].order
}
func (q *eventQueue) Push(e any) { *q = append(*q, e.(*event)) }
func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

func (w *world) after(delay time.Duration, do func()) {
	w.scheduled++
	heap.Push(&w.events, &event{w.now + delay, w.scheduled, do})
}

// pass lets time go by.
func (w *world) pass(length time.Duration) { w.passUntil(length, func() bool { return false }) }

// passUntil lets time go by, but stops as soon as a condition holds.
func (w *world) passUntil(length time.Duration, holds func() bool) {
	end := w.now + length
	for steps := 0; len(w.events) > 0 && w.events[0].at <= end; steps++ {
		if steps > (100_000+int(length/time.Microsecond)/10)*max(w.size/16, 1) {
			w.fail("the nodes keep each other busy without end")
		}
		next := heap.Pop(&w.events).(*event)
		w.now = next.at
		if next.do(); holds() {
			return
		}
	}
	w.now = end
}

func (w *world) chance(probability float64) bool { return w.random.Float64() < probability }

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.random.Int64N(int64(most-least)+1))
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

func (w *world) note(format string, args ...any) {
	if w.trace != nil {
		_, _ = fmt.Fprintf(w.trace, "%9.4f %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

// A violation is a check that has failed.
type violation string

func (v violation) Error() string { return string(v) }

// fail ends the run.
func (w *world) fail(format string, args ...any) {
	panic(violation(fmt.Sprintf(format, args...)))
}

// play runs a script, and returns the violation or the panic that has ended it.
func (w *world) play(script func()) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
			return
		case violation:
			err = fmt.Errorf("%w (at %v)", cause, w.now.Round(time.Millisecond))
		default:
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		w.noteNodes()
	}()
	script()
	return nil
}
