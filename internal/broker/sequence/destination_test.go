package sequence

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A model remembers every number that it has taken, with its size, and works out the rest each time.
type model struct {
	taken  map[uint64]int64
	closed bool
}

func (m *model) delivered() (numbers []uint64) {
	for n := uint64(1); m.taken[n] > 0; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

func (m *model) held() (count int, bytes int64) {
	delivered := uint64(len(m.delivered()))
	for n, size := range m.taken {
		if n > delivered {
			count, bytes = count+1, bytes+size
		}
	}
	return count, bytes
}

func (m *model) judge(number uint64) Verdict {
	switch next := uint64(len(m.delivered())) + 1; {
	case number < next:
		return Repeat
	case m.taken[number] > 0:
		return RepeatHeld
	case m.closed:
		return Late
	case number == next:
		return InTurn
	}
	return Early
}

func numbersOf(held []Held) (numbers []uint64) {
	for _, h := range held {
		numbers = append(numbers, h.Number)
	}
	return numbers
}

func TestDestinationAgainstAModel(t *testing.T) {
	const maxNumbers, maxBytes = 6, 1200
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		d, m, passed := new(Destination), model{taken: map[uint64]int64{}}, []uint64(nil)
		for step := range 100 {
			if step > 60 && random.IntN(50) == 0 {
				d.Closed, m.closed = true, true
			}
			h := Held{Number: uint64(max(1, len(passed)-3+random.IntN(14)))}
			for range random.IntN(3) {
				h.Messages = append(h.Messages, &message.Message{Payload: make([]byte, random.IntN(200))})
			}
			verdict := d.Judge(h.Number)
			count, bytes := m.held()
			fits := count < maxNumbers && bytes+h.Size() <= maxBytes
			if verdict != m.judge(h.Number) || d.Fits(h, maxNumbers, maxBytes) != fits || d.HeldBytes() != bytes {
				t.Fatalf("seed %d, number %d: verdict %d and %d bytes; want %d and %d", seed, h.Number, verdict, d.HeldBytes(), m.judge(h.Number), bytes)
			}
			if verdict == InTurn {
				m.taken[h.Number], passed = h.Size(), slices.Concat(passed, []uint64{h.Number}, numbersOf(d.Deliver()))
			} else if verdict == Early && fits {
				m.taken[h.Number] = h.Size()
				d.Hold(h)
			}
			var singles []Range
			for n := range m.taken {
				singles = append(singles, Range{n, n})
			}
			if want := Normalize(singles...); !slices.Equal(d.Ranges(), want) || !slices.Equal(passed, m.delivered()) {
				t.Fatalf("seed %d: has %v and passed on %v; want %v", seed, d.Ranges(), passed, want)
			}
		}
		released, missing := d.End()
		all := slices.Sorted(maps.Keys(m.taken))
		if passed = append(passed, numbersOf(released)...); !slices.Equal(passed, all) || missing != all[len(all)-1]-uint64(len(all)) || d.HeldBytes() != 0 {
			t.Fatalf("seed %d: passed on %v with %d missing; want %v", seed, passed, missing, all)
		}
	}
}

func TestDeadlineIsTheEarlierOfIdlenessAndTheEndOfLife(t *testing.T) {
	for ends, want := range map[message.Time]message.Time{0: 110, 105: 105, 200: 110} {
		d := Destination{DestinationState: DestinationState{UsedAt: 100, Ends: ends}}
		if got := d.Deadline(10 * time.Nanosecond); got != want {
			t.Errorf("ending at %d: got %d, want %d", ends, got, want)
		}
	}
}
