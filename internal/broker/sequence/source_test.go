package sequence

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

var testBackoff = Backoff{First: time.Second, Most: 5 * time.Second}

func TestResendsBackOff(t *testing.T) {
	s, now := NewSource[string](SourceState{}, testBackoff), time.Unix(1000, 0)
	s.Add(40, "a")
	s.Begin("s")
	for attempts, seconds := range []time.Duration{1, 2, 4, 5, 5} {
		if n, found := s.Due(now); !found || n != (Numbered[string]{1, "a", attempts}) {
			t.Fatalf("got %v, %t", n, found)
		}
		s.Sent(1, now)
		now = now.Add(seconds * time.Second)
		_, early := s.Due(now.Add(-1))
		if at, _ := s.NextDue(); early || !at.Equal(now) {
			t.Fatalf("attempt %d: due at %v, want %v", attempts+2, at, now)
		}
	}
}

func TestClosedSequenceTakesItsFinalAcknowledgementAfterARestart(t *testing.T) {
	s := NewSource[string](SourceState{ID: "old", First: 10, Next: 11, Closed: true}, testBackoff)
	for i, item := range []string{"b", "c", "d"} {
		s.Add(11+uint64(i), item)
	}
	if _, found := s.Due(time.Now()); found || !s.Acknowledge(Ranges{{1, 2}, {4, 4}}) || s.Len() != 2 || s.LastSent() != 4 {
		t.Fatalf("%+v with %d messages", s.State(), s.Len())
	}
	s.Abandon()
	s.Begin("new")
	if n, _ := s.Due(time.Now()); n != (Numbered[string]{1, "c", 0}) || s.State() != (SourceState{ID: "new", First: 12, Next: 12}) {
		t.Errorf("got %v in %+v", n, s.State())
	}
}

func TestAcknowledgementOfWhatWasNotSentIsIgnored(t *testing.T) {
	s := NewSource[int](SourceState{}, testBackoff)
	s.Add(0, 0)
	s.Add(1, 1)
	s.Begin("s")
	s.Sent(1, time.Now())
	if s.Unacknowledged() != 1 || !s.Acknowledge(Ranges{{1, MaxNumber}}) || s.Len() != 1 || s.Unacknowledged() != 0 || s.LastSent() != 1 {
		t.Errorf("%+v with %d messages", s.State(), s.Len())
	}
}

// Over a network that loses, repeats and reorders, with holes in the positions and
// restarts from an older stored state, each message arrives once, in order.
func TestSourceFeedsDestination(t *testing.T) {
	type datagram struct {
		id               string
		number, position uint64
		ranges           Ranges // set in an acknowledgement
	}
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var positions, arrived []uint64
		for position := random.Uint64N(1000); len(positions) < 60; position++ {
			if random.IntN(15) > 0 {
				positions = append(positions, position)
			}
		}
		var stored SourceState
		var network []datagram
		s, now, added := NewSource[uint64](stored, testBackoff), time.Unix(1000, 0), 0
		destinations := map[string]*Destination{}

		for step := 0; added < len(positions) || s.Len() > 0; step++ {
			if now = now.Add(100 * time.Millisecond); step > 100_000 {
				t.Fatalf("seed %d: stuck at %+v", seed, s.State())
			}
			switch n, due := s.Due(now); {
			case random.IntN(100) == 0:
				s = NewSource[uint64](stored, testBackoff)
				added, _ = slices.BinarySearch(positions, stored.Next)
			case random.IntN(10) == 0:
				stored = s.State()
			case added < len(positions) && s.Len() < 8:
				s.Add(positions[added], positions[added])
				added++
			case s.NeedsSequence():
				s.Begin(fmt.Sprint(step))
				stored, destinations[s.State().ID] = s.State(), new(Destination)
			case due && random.IntN(2) == 0:
				s.Sent(n.Number, now)
				network = append(network, datagram{id: s.State().ID, number: n.Number, position: n.Item})
			case len(network) > 0:
				i := random.IntN(len(network))
				g := network[i]
				if random.IntN(5) > 0 {
					network = slices.Delete(network, i, i+1)
				}
				switch d := destinations[g.id]; {
				case random.IntN(5) == 0:
				case g.ranges == nil:
					if verdict := d.Judge(g.number); verdict == Early {
						d.Hold(Held{g.number, []*message.Message{{ID: message.ID{Seq: g.position}}}})
					} else if verdict == InTurn {
						arrived = append(arrived, g.position)
						for _, h := range d.Deliver() {
							arrived = append(arrived, h.Messages[0].ID.Seq)
						}
					}
					network = append(network, datagram{id: g.id, ranges: d.Ranges()})
				case g.id == s.State().ID:
					s.Acknowledge(g.ranges)
				}
			}
		}
		if !slices.Equal(arrived, positions) {
			t.Fatalf("seed %d: got %v, want %v", seed, arrived, positions)
		}
	}
}
