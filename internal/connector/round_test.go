package connector

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// playRounds sends messages 0 to count-1 as a pipeline does, to a target that refuses the bad ones, and
// all of them until so many rounds have ended. It returns what was accepted and what was parked, in order.
func playRounds(t *testing.T, count uint64, bad func(uint64) bool, deafRounds int) (accepted, parked []uint64, sends int) {
	var r round
	var waiting []uint64
	for position := range count {
		waiting = append(waiting, position)
	}
	for rounds := 0; rounds < deafRounds+2*wholeRoundEvery; rounds++ {
		for _, position := range slices.Clone(waiting) {
			if !r.admits(position, 0) {
				break
			}
			if sends++; rounds < deafRounds || bad(position) {
				r.refuse(position, count, refusal{forGood: true})
				continue
			}
			guilty := r.accept(position)
			accepted, parked = append(accepted, position), append(parked, guilty...)
			waiting = slices.DeleteFunc(waiting, func(p uint64) bool { return p == position || slices.Contains(guilty, p) })
		}
		if rounds < deafRounds && len(parked) > 0 {
			t.Fatalf("%v are parked while the target refuses everything", parked)
		}
		r.end()
	}
	return accepted, parked, sends
}

func TestRoundsParkOnlyWhatIsRefusedBeforeOneThatIsAccepted(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		count, mask := 1+random.Uint64N(40), random.Uint64()&random.Uint64()|random.Uint64N(2)*random.Uint64()
		bad := func(position uint64) bool { return mask>>position&1 != 0 }
		var good, guilty, suspects []uint64
		for position := range count {
			if suspects = append(suspects, position); !bad(position) {
				good, guilty, suspects = append(good, position), append(guilty, suspects[:len(suspects)-1]...), nil
			}
		}
		if accepted, parked, _ := playRounds(t, count, bad, random.IntN(40)); !slices.Equal(accepted, good) || !slices.Equal(parked, guilty) {
			t.Fatalf("seed %d: accepted %v and parked %v; want %v and %v", seed, accepted, parked, good, guilty)
		}
	}
}

// The target closes the connection on each refusal, and recovers at any moment.
func TestSlowRoundsParkNothingThatWasOnlyRefusedBeforeARecovery(t *testing.T) {
	const count = 50
	for deafSends := range 300 {
		var r round
		var accepted []uint64
		for sends := 0; len(accepted) < count; r.end() {
			for position := uint64(0); position < count && r.admits(position, 0); position++ {
				if slices.Contains(accepted, position) {
					continue
				}
				if sends++; sends <= deafSends {
					r.refuse(position, count, refusal{forGood: true})
					r.reconnect()
				} else if accepted = append(accepted, position); len(r.accept(position)) > 0 {
					t.Fatalf("a recovery after %d refusals has parked messages", deafSends)
				}
			}
		}
		if !slices.IsSorted(accepted[1:]) {
			t.Fatalf("after %d refusals, more than one message is ahead of its turn: %v", deafSends, accepted)
		}
	}
}

func TestRoundsSeldomSendAWholeWindowThatIsRefused(t *testing.T) {
	const count, rounds = 1000, 2 * wholeRoundEvery
	if _, _, sends := playRounds(t, count, func(uint64) bool { return true }, 0); sends != 2*count+rounds-2 {
		t.Errorf("%d rounds have taken %d sends", rounds, sends)
	}
}

func TestARefusalThatMayPassHaltsItsRound(t *testing.T) {
	var r round
	r.refuse(3, 10, refusal{})
	if guilty := r.accept(4); len(guilty) > 0 || r.admits(5, 0) {
		t.Errorf("%v are parked, or the round goes on", guilty)
	}
	if r.end(); !r.admits(3, 0) || r.admits(4, 1) {
		t.Error("the next round does not start with one message")
	}
}
