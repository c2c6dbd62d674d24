package roaming

import (
	"cmp"
	"container/heap"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
)

const ms = time.Millisecond

// A world is one cluster, its Redis and its clients.
type world struct {
	random *rand.Rand
	trace  io.Writer

	now       time.Duration
	events    events
	scheduled uint64

	redis  redis
	shards []*shard
	// streams are between incarnations, and outlast both ends.
	streams map[[2]*process]*stream
	// latency is the most that a frame or a request takes in calm weather.
	latency time.Duration
	// lurking counts the faults that wait for a step in a session's life.
	lurking int
	clients clients
	ledger  ledger
}

type event struct {
	at    time.Duration
	order uint64
	// on is the process in which it happens, or nil.
	on *process
	do func()
}

type events []*event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(*event)) }

func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].order < e[j].order
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func newWorld(seed uint64, trace io.Writer) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 20)), trace: trace, streams: make(map[[2]*process]*stream)}
	w.latency = pick(w, ms, 3*ms, 15*ms)
	w.redis.init(w, pick(w, 1, 1, 4))
	w.clients.init(w, pick(w, 3, 8, 24))
	w.ledger.init()
	return w
}

// A violation ends a run.
type violation struct{ error }

func (w *world) fail(check, format string, args ...any) {
	panic(violation{fmt.Errorf("%s: at %v, %s", check, w.now, fmt.Sprintf(format, args...))})
}

// play runs a scenario, and returns the first violation.
func (w *world) play(scenario func(*world)) (err error) {
	defer func() {
		if r := recover(); r != nil {
			v, known := r.(violation)
			if !known {
				panic(r)
			}
			err = v.error
		}
	}()
	scenario(w)
	return nil
}

func (w *world) note(format string, args ...any) {
	if w.trace != nil {
		_, _ = fmt.Fprintf(w.trace, "%10.4f %s\n", w.now.Seconds(), fmt.Sprintf(format, args...))
	}
}

func (w *world) schedule(wait time.Duration, on *process, do func()) {
	w.scheduled++
	heap.Push(&w.events, &event{at: w.now + wait, order: w.scheduled, on: on, do: do})
}

func (w *world) after(wait time.Duration, do func()) { w.schedule(wait, nil, do) }

func (w *world) run(length time.Duration) {
	end := w.now + length
	for len(w.events) > 0 && w.events[0].at <= end {
		e := heap.Pop(&w.events).(*event)
		switch w.now = e.at; {
		case e.on == nil:
			e.do()
		case e.on.dead:
		case e.on.pausedUntil > w.now:
			w.schedule(e.on.pausedUntil-w.now, e.on, e.do)
		default:
			e.do()
			e.on.settle()
		}
	}
	w.now = end
}

// await runs until nothing is lacking.
func (w *world) await(check string, patience time.Duration, lacking func() string) {
	for end := w.now + patience; lacking() != ""; w.run(100 * ms) {
		if w.now > end {
			w.fail(check, "%s", lacking())
		}
	}
}

func (w *world) upTo(most time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(most)))
}

func (w *world) delay() time.Duration { return w.latency/10 + w.upTo(w.latency*9/10) }

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func pick[T any](w *world, among ...T) T { return among[w.random.IntN(len(among))] }

func sortedKeys[K cmp.Ordered, V any](m map[K]V) []K {
	if len(m) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(m))
}

func sortedIDs[V any](m map[session.ID]V) []session.ID {
	if len(m) == 0 {
		return nil
	}
	return slices.SortedFunc(maps.Keys(m), func(a, b session.ID) int {
		return cmp.Or(cmp.Compare(a.Born, b.Born), cmp.Compare(a.Moves, b.Moves))
	})
}
