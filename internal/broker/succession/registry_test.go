package succession

import (
	"fmt"
	"slices"
	"testing"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

func TestCoversCountMessagesAndAreBounded(t *testing.T) {
	w := newWorld(t)
	w.run("connect spare standby")
	w.run("connect worker successor/spare")
	w.run("fail worker")
	for range maxCovers {
		w.run("fail spare")
		w.run("resume spare")
	}
	worker := w.current["worker"]
	worker.Took()
	worker.Took()
	covers := w.registry.TakeCovers(worker)
	if len(covers) != maxCovers || covers[0].Term != 2 || covers[maxCovers-1] != (Cover{"spare", maxCovers + 1, 2}) {
		t.Errorf("covers = %v", covers)
	}
	worker.Took()
	if covers := w.registry.TakeCovers(worker); !slices.Equal(covers, []Cover{{"spare", maxCovers + 1, 1}}) {
		t.Errorf("the heir that goes on is counted as %v", covers)
	}
}

func TestChangesToOffersAreReported(t *testing.T) {
	w := newWorld(t)
	for _, line := range []string{
		"connect spare standby", "subscribe spare standby?for=a", "subscribe spare standby/acme", "fail spare", "resume spare",
		"across-users on", "resume spare as ann", "withdraw spare offer",
	} {
		reported := false
		w.observe = func(action Action) { reported = reported || action.Kind == OffersChanged }
		if w.run(line); !reported {
			t.Errorf("%s: lists of candidates are not told to change", line)
		}
	}
}

func TestChainIsFollowedToItsLimit(t *testing.T) {
	for _, length := range []int{maxChain, maxChain + 1} {
		w := newWorld(t)
		for i := range length {
			w.run(fmt.Sprintf("connect %d successor/%d", i, i+1))
		}
		w.run(fmt.Sprintf("connect %d standby", length))
		w.run("fail 0")
		if covered := w.current["0"].Heir() != nil; covered != (length == maxChain) {
			t.Errorf("through %d lists: covered = %v", length, covered)
		}
	}
}

// BenchmarkFailures times 5,000 failures, until all are covered.
func BenchmarkFailures(b *testing.B) {
	const workers = 5000
	for _, shape := range []struct {
		name        string
		spares      int
		star        bool
		offersAfter bool
	}{
		{name: "one spare", spares: 1},
		{name: "a spare each", spares: workers},
		{name: "a spare each, offered after", spares: workers, offersAfter: true},
		{name: "least loaded of 100", spares: 100, star: true},
		{name: "least loaded of 5000", spares: workers, star: true},
		{name: "least loaded of 5000, offered after", spares: workers, star: true, offersAfter: true},
	} {
		b.Run(shape.name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				w := newWorld(b)
				for i := range workers {
					successor := fmt.Sprint("spare", i%shape.spares)
					if shape.star {
						successor = "*"
					}
					w.run(fmt.Sprintf("connect worker%d successor/%s", i, successor))
				}
				offer := func() {
					for i := range shape.spares {
						w.run(fmt.Sprintf("connect spare%d standby?capacity=%d", i, workers/shape.spares))
					}
				}
				if !shape.offersAfter {
					offer()
				}
				b.StartTimer()
				for _, worker := range w.participants[:workers] {
					w.registry.Disconnected(worker, true, w.now)
					w.registry.Actions()
				}
				if shape.offersAfter {
					offer()
				}
				if w.registry.LastTerm() != workers {
					b.Fatalf("%d of %d are covered", w.registry.LastTerm(), workers)
				}
			}
		})
	}
}

func TestTwoNodesNeverGiveOneClientTheSameTerm(t *testing.T) {
	// termOn is the next term of the session born at local, on a node that knows of the others.
	termOn := func(lastTerm uint64, local message.Time, others ...message.Time) uint64 {
		r := NewRegistry(lastTerm)
		for key, born := range others {
			r.SetRemote(r.Add(uint64(key+1), born, "worker", "", Standing{Phase: Away}), RemoteState{})
		}
		return r.nextTerm(r.Add(0, local, "worker", "", Standing{Phase: Failed}))
	}
	for lastTerm := range uint64(500) {
		here, there := termOn(lastTerm, 1, 2), termOn(lastTerm+lastTerm%2, 2, 1, 3) // only one has heard of the third
		if here == there || min(here, there) <= lastTerm {
			t.Fatalf("after term %d, the nodes give %d and %d", lastTerm, here, there)
		}
	}
	if term := termOn(7, 1); term != 8 {
		t.Errorf("a client's only session goes from term 7 to %d", term)
	}
}
