//go:build unix

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// A faultLayout is the cluster that a seed starts with.
type faultLayout struct {
	nodes, groups, backups int
	// local counts the nodes in local mode, which are the first.
	local int
	// minCopies is zero where the setting is left unset.
	minCopies int
}

// faultLayouts take turns by seed.
var faultLayouts = []faultLayout{
	{nodes: 3, groups: 1, backups: 2},
	{nodes: 2, groups: 1, backups: 2},
	{nodes: 4, groups: 2, backups: 2},
	{nodes: 5, groups: 1, backups: 2},
	{nodes: 3, groups: 1, backups: 1},
	{nodes: 2, groups: 1, backups: 2, minCopies: 2},
	{nodes: 5, groups: 2, backups: 2, minCopies: 3},
	{nodes: 4, groups: 1, backups: 2, local: 1},
	{nodes: 3, groups: 1, backups: 2, local: 3},
}

func (l faultLayout) String() string {
	text := fmt.Sprintf("%d nodes, %d of them local, in %d groups, with %d backups", l.nodes, l.local, l.groups, l.backups)
	if l.minCopies > 0 {
		text += fmt.Sprint(" and min-copies ", l.minCopies)
	}
	return text
}

// A faultKind is one thing that befalls a cluster.
type faultKind string

const (
	faultKill          faultKind = "kill"
	faultStop          faultKind = "stop"
	faultPause         faultKind = "pause"
	faultHang          faultKind = "hang"
	faultWipe          faultKind = "wipe"
	faultOldFolder     faultKind = "old-folder"
	faultColdStart     faultKind = "cold-start"
	faultCut           faultKind = "cut"
	faultLostReplies   faultKind = "lost-replies"
	faultRedisKilled   faultKind = "redis-killed"
	faultRedisEmptied  faultKind = "redis-emptied"
	faultRedisFull     faultKind = "redis-full"
	faultRedisFailover faultKind = "redis-failover"
	faultRedisSplit    faultKind = "redis-split"
	faultJoin          faultKind = "join"
	faultDrain         faultKind = "drain"
)

// faultKinds is the deck. The faults that can do the most harm are in it more than once.
var faultKinds = []faultKind{
	faultKill, faultKill, faultStop, faultPause, faultHang, faultWipe, faultWipe, faultWipe, faultOldFolder, faultColdStart,
	faultCut, faultLostReplies, faultRedisKilled, faultRedisEmptied, faultRedisFull, faultRedisFailover,
	faultRedisSplit, faultRedisSplit, faultJoin, faultDrain,
}

// A faultBlow is a fault, with the seed of the dice that choose its victims and its form.
type faultBlow struct {
	kind faultKind
	seed uint64
	// lasts is the time until the round's next step.
	lasts time.Duration
	// thenRepair repairs one of the faults so far before the next blow.
	thenRepair bool
}

// A faultRound is faults that overlap. Once all are repaired, the cluster must heal.
type faultRound struct {
	blows []faultBlow
	// seed is that of the dice that order the repairs.
	seed uint64
	// hasty begins it while backups may still be catching up with the round before.
	hasty bool
}

const mostBlows = 5

// planFaults draws so many rounds from a deck of the kinds, which is shuffled anew when it runs out.
func planFaults(seed uint64, kinds []faultKind, rounds int) (plan []faultRound) {
	dice := rand.New(rand.NewPCG(seed, 1))
	var deck []faultKind
	for range rounds {
		round := faultRound{seed: dice.Uint64(), hasty: dice.IntN(4) == 0}
		for range 1 + dice.IntN(mostBlows) {
			if len(deck) == 0 {
				deck = slices.Clone(kinds)
				dice.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
			}
			blow := faultBlow{kind: deck[0], seed: dice.Uint64(), lasts: faultInterval(dice), thenRepair: dice.IntN(5) == 0}
			deck = deck[1:]
			if blow.kind == faultOldFolder { // It needs a cluster that has settled; see setFolderBack.
				round.blows, round.hasty = slices.Insert(round.blows, 0, blow), false
			} else {
				round.blows = append(round.blows, blow)
			}
		}
		plan = append(plan, round)
	}
	return plan
}

// faultInterval is often a moment, which finds races, and otherwise up to somewhat more than a lease.
func faultInterval(dice *rand.Rand) time.Duration {
	longest := shortLease * 8 / 5
	if dice.IntN(2) == 0 {
		longest = shortLease / 5
	}
	return time.Duration(dice.Int64N(int64(longest))).Round(time.Millisecond)
}

func TestFaultPlansRepeatAndOverlapEveryPairOfFaults(t *testing.T) {
	overlaps := make(map[[2]faultKind]bool)
	for seed := range uint64(500) {
		plan := planFaults(seed, faultKinds, defaultFaultRounds)
		expectSame(t, "the plan drawn again", planFaults(seed, faultKinds, defaultFaultRounds), plan)
		for _, round := range plan {
			for i, first := range round.blows {
				for _, second := range round.blows[i+1:] {
					overlaps[[2]faultKind{first.kind, second.kind}] = true
				}
			}
		}
	}
	for _, first := range faultKinds {
		for _, second := range faultKinds {
			if first != second && second != faultOldFolder && !overlaps[[2]faultKind{first, second}] {
				t.Errorf("no round has %s and then %s", first, second)
			}
		}
	}
}
