package sequence

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/seeds"
)

// Calls are accepted, refused or lost, messages leave the queue, and the sender restarts.
func TestSerialNeverLeavesAGapOrSharesANumber(t *testing.T) {
	type place struct {
		id     string
		number uint64
	}
	for seed, end := seeds.Chosen(t, "300"); seed < end; seed++ {
		random, ids := rand.New(rand.NewPCG(seed, 0)), 0
		newID := func() string { ids++; return fmt.Sprint("s", ids) }
		s := NewSerial(SourceState{}, newID)
		var waiting []uint64
		for position := range uint64(100) {
			waiting = append(waiting, 1000+position)
		}
		places, owners, highest := map[uint64]place{}, map[place]uint64{}, map[string]uint64{}
		call := func(index int, number func(uint64) (string, uint64)) (accepted bool) {
			position := waiting[index]
			var p place
			p.id, p.number = number(position)
			if old, sent := places[position]; sent && old != p || owners[p] != 0 && owners[p] != position || p.number > highest[p.id]+1 {
				t.Fatalf("seed %d: %d is sent as %v, was %v; that was of %d, and the receiver is at %d", seed, position, p, old, owners[p], highest[p.id])
			}
			places[position], owners[p] = p, position
			outcome := random.IntN(4)
			if outcome < 2 { // if it is 1, the answer is lost
				highest[p.id] = max(highest[p.id], p.number)
			}
			if outcome == 0 {
				s.Accepted(position)
				waiting = slices.Delete(waiting, index, index+1)
			}
			return outcome == 0
		}
		for len(waiting) > 0 {
			switch event := random.IntN(10); {
			case event == 0:
				s = NewSerial(s.State(), newID)
			case event == 1:
				index := random.IntN(min(len(waiting), 3))
				waiting = slices.Delete(waiting, index, index+1)
			case !call(0, s.InTurn) && event < 4:
				for i := 1; i < min(len(waiting), 5) && !call(i, s.Ahead); i++ {
					continue
				}
			}
		}
	}
}

func TestSerialGoesOnInTheSequenceOfATrial(t *testing.T) {
	s := NewSerial(SourceState{ID: "old", First: 7, Next: 9}, func() string { return "new" })
	got := fmt.Sprintln(s.InTurn(9)) + fmt.Sprintln(s.Ahead(10))
	s.Accepted(10)
	if got += fmt.Sprintln(s.InTurn(11)); got != "old 3\nnew-10 1\nnew-10 2\n" {
		t.Errorf("got %q", got)
	}
}
