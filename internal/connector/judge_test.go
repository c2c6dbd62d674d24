package connector

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/broker/sequence"
	"github.com/heirmq/heirmq/internal/testkit/seeds"
)

// These are a webhook's.
const (
	window       = 256
	firstBackoff = 100 * time.Millisecond
)

const testLimit = 5

type mood int

const (
	working mood = iota
	down
	refusingAll
)

// A court is a queue and an endpoint around a judge. It does with rulings what a Run does.
type court struct {
	t      *testing.T
	judge  judge
	now    time.Time
	mood   mood
	poison map[uint64]bool

	last               uint64
	waiting            []uint64
	calls, failures    map[uint64]int
	accepted, parked   []uint64
	allCalls, allTrial int
}

func newCourt(t *testing.T) *court {
	return &court{t: t, now: time.Unix(1000, 0), poison: map[uint64]bool{}, calls: map[uint64]int{}, failures: map[uint64]int{}}
}

func (c *court) add(poison bool) {
	c.last++
	c.waiting, c.poison[c.last] = append(c.waiting, c.last), poison
}

func (c *court) remove(position uint64) {
	c.waiting = slices.DeleteFunc(c.waiting, func(p uint64) bool { return p == position })
	if c.judge.Ahead != 0 && (len(c.waiting) == 0 || c.waiting[0] > c.judge.Ahead) {
		c.judge.caughtUp()
	}
}

func (c *court) park(position uint64) {
	if position != c.waiting[0] || c.failures[position] < testLimit || len(c.accepted) == 0 {
		c.t.Fatalf("%d is parked after %d failures, with %v waiting and %v accepted", position, c.failures[position], c.waiting, c.accepted)
	}
	c.parked = append(c.parked, position)
	c.remove(position)
}

// call makes one, and reports whether a wait follows.
func (c *court) call() (rests bool) {
	position := c.waiting[0]
	if trial := c.judge.trial(); trial != 0 {
		position = trial
		c.allTrial++
	}
	c.calls[position]++
	c.allCalls++
	switch {
	case c.mood == down:
		c.judge.interrupt(c.now)
		rests = true
	case c.mood == refusingAll || c.poison[position]:
		c.failures[position]++
		ruling := c.judge.refused(position, c.failures[position] >= testLimit, c.waiting[:min(len(c.waiting), window)], c.now)
		if rests = ruling == tryAgain || ruling == undecided; ruling == park {
			c.park(position)
		}
	default:
		guilty := c.judge.accepted(position, position != c.waiting[0])
		c.accepted = append(c.accepted, position)
		if c.remove(position); guilty != 0 {
			c.park(guilty)
		}
	}
	if rests {
		c.now = c.now.Add(sequence.Backoff{First: firstBackoff, Most: 30 * time.Second}.After(c.calls[c.waiting[0]]))
	}
	return rests
}

// drain expects each message to be either accepted or parked, once.
func (c *court) drain() {
	c.mood = working
	for most := c.allCalls + 20*int(c.last) + 500; len(c.waiting) > 0; c.call() {
		if c.allCalls > most {
			c.t.Fatalf("%v are stuck: %+v", c.waiting, c.judge)
		}
	}
	if all := slices.Sorted(slices.Values(slices.Concat(c.accepted, c.parked))); len(slices.Compact(all)) != int(c.last) || len(all) != int(c.last) {
		c.t.Fatalf("of %d messages, %v were accepted and %v parked", c.last, c.accepted, c.parked)
	}
}

func withEachSeed(t *testing.T, test func(seed uint64, random *rand.Rand, c *court)) {
	for seed, end := seeds.Chosen(t, "500"); seed < end; seed++ {
		func() {
			defer func() {
				if t.Failed() {
					t.Fatal("seed", seed)
				}
			}()
			test(seed, rand.New(rand.NewPCG(seed, 0)), newCourt(t))
		}()
	}
}

func TestOnlyPoisonIsParkedAndTheRestKeepTheirOrder(t *testing.T) {
	withEachSeed(t, func(_ uint64, random *rand.Rand, c *court) {
		for range 5 {
			for range []int{0, 1, 1, 2, 7, random.IntN(window)}[random.IntN(6)] {
				c.add(true)
			}
			for range 1 + random.IntN(3) {
				c.add(false)
			}
		}
		c.drain()
		if !slices.IsSorted(c.accepted) || slices.ContainsFunc(c.parked, func(p uint64) bool { return !c.poison[p] }) {
			t.Errorf("%v were accepted and %v parked", c.accepted, c.parked)
		}
		for position, poison := range c.poison {
			want := map[bool]int{false: 1, true: testLimit}[poison]
			if inARow := poison && (c.poison[position-1] || c.poison[position+1]); !inARow && c.calls[position] != want {
				t.Errorf("message %d took %d calls; want %d", position, c.calls[position], want)
			}
		}
	})
}

func TestAnOutageParksNothing(t *testing.T) {
	withEachSeed(t, func(seed uint64, random *rand.Rand, c *court) {
		for range random.IntN(2) {
			c.add(false)
			c.call()
		}
		c.add(false)
		c.add(false)
		c.mood = refusingAll
		rests := true
		for range 1 + random.IntN(1000) {
			switch random.IntN(40) {
			case 0:
				c.mood = down
			case 1, 2, 3:
				c.mood = refusingAll
			case 4, 5:
				c.add(false)
			}
			rests = c.call()
		}
		// Every other endpoint recovers between two calls of a sweep, if one is under way.
		// Just before the very first trial, that cannot be told from a poison.
		for !rests && (seed%2 == 0 || c.allTrial == 0) {
			rests = c.call()
		}
		overtaker := c.judge.trial()
		c.drain()
		if others := slices.DeleteFunc(slices.Clone(c.accepted), func(p uint64) bool { return p == overtaker }); len(c.parked) > 0 || !slices.IsSorted(others) {
			t.Errorf("%v were accepted and %v parked", c.accepted, c.parked)
		}
	})
}

func TestNothingIsLostOrStuckThroughOutagesAndRestarts(t *testing.T) {
	withEachSeed(t, func(_ uint64, random *rand.Rand, c *court) {
		for range 400 {
			switch event := random.IntN(20); {
			case event == 0:
				c.mood = mood(random.IntN(3))
			case event == 1:
				c.judge = judge{Verdicts: c.judge.Verdicts}
			case event < 5 || len(c.waiting) == 0:
				c.add(random.IntN(4) == 0)
			default:
				c.call()
			}
		}
		c.add(false)
		c.drain()
	})
}

func TestMessageWithNoneBehindItIsParkedOnlyAfterAnAcceptance(t *testing.T) {
	c := newCourt(t)
	for _, step := range []struct {
		poison bool
		parked []uint64
	}{{true, nil}, {false, []uint64{1}}, {true, []uint64{1, 3}}, {true, []uint64{1, 3}}, {false, []uint64{1, 3, 4}}} {
		c.add(step.poison)
		for i := 0; i < 50 && len(c.waiting) > 0; i++ {
			c.call()
		}
		if !slices.Equal(c.parked, step.parked) {
			t.Fatalf("after message %d, %v are parked; want %v", c.last, c.parked, step.parked)
		}
	}
}

func TestSweepsOfALongOutageAreRare(t *testing.T) {
	c := newCourt(t)
	for range 1000 {
		c.add(false)
	}
	c.mood = refusingAll
	const outage = 24 * time.Hour
	for end := c.now.Add(outage); c.now.Before(end); {
		c.call()
	}
	if most := window * int(outage/maxSweepGap+1); c.allTrial > most || c.allTrial < most/2 {
		t.Errorf("%d trials in %v; want up to %d", c.allTrial, outage, most)
	}
}
