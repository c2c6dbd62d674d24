//go:build unix

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

// A faultLayout is the cluster that a seed starts with.
type faultLayout struct {
	nodes, groups, backups int
	// local counts the nodes in local mode, which are the first.
	local int
}

// faultLayouts take turns by seed.
var faultLayouts = []faultLayout{
	{nodes: 3, groups: 1, backups: 2},
	{nodes: 4, groups: 2, backups: 2},
	{nodes: 3, groups: 1, backups: 1},
	{nodes: 4, groups: 1, backups: 2, local: 1},
	{nodes: 3, groups: 1, backups: 2, local: 3},
}

func (l faultLayout) String() string {
	return fmt.Sprintf("%d nodes, %d of them local, in %d groups, with %d backups", l.nodes, l.local, l.groups, l.backups)
}

// A faultKind is one thing that befalls a cluster.
type faultKind string

const (
	faultKill          faultKind = "kill"
	faultWipe          faultKind = "wipe"
	faultPause         faultKind = "pause"
	faultCut           faultKind = "cut"
	faultLostReplies   faultKind = "lost-replies"
	faultRedisKilled   faultKind = "redis-killed"
	faultRedisEmptied  faultKind = "redis-emptied"
	faultRedisFull     faultKind = "redis-full"
	faultRedisFailover faultKind = "redis-failover"
	faultJoin          faultKind = "join"
	faultDrain         faultKind = "drain"

	faultStop      faultKind = "stop"
	faultWipeTwo   faultKind = "wipe-two"
	faultOldFolder faultKind = "old-folder"
	faultBlackout  faultKind = "blackout"
)

var faultKinds = []faultKind{
	faultKill, faultWipe, faultPause, faultCut, faultLostReplies,
	faultRedisKilled, faultRedisEmptied, faultRedisFull, faultRedisFailover, faultJoin, faultDrain,
}

// laterFaultKinds are for long runs: in seed 0 they join in once the others have had a turn.
var laterFaultKinds = []faultKind{faultStop, faultWipeTwo, faultOldFolder, faultBlackout}

// disks counts the nodes that lose what they have stored.
func (k faultKind) disks() int {
	return map[faultKind]int{faultWipe: 1, faultOldFolder: 1, faultWipeTwo: 2}[k]
}

func (k faultKind) strikesRedis() bool { return strings.HasPrefix(string(k), "redis-") }

func (k faultKind) losesRedisData() bool { return k.strikesRedis() && k != faultRedisFull }

// planned reports whether it is an operator's doing.
func (k faultKind) planned() bool { return k == faultJoin || k == faultDrain }

func (k faultKind) strikesNode() bool { return !k.strikesRedis() && !k.planned() }

// A faultBlow is a fault with the dice that choose its victim and its form.
type faultBlow struct {
	kind   faultKind
	victim int
	// variant picks the second of the two forms that most kinds have.
	variant bool
	// lasts is the time until the round's next blow, or until its repairs.
	lasts time.Duration
}

// A faultRound is one or two faults that overlap, after which the cluster must heal.
type faultRound struct {
	blows []faultBlow
	// hasty begins it while backups may still be catching up with the round before.
	hasty bool
}

func (r faultRound) has(kind faultKind) bool {
	return slices.ContainsFunc(r.blows, func(b faultBlow) bool { return b.kind == kind })
}

func (r faultRound) losesDisks() bool { return r.blows[0].kind.disks() > 0 }

// withstands reports whether the promise covers a fault.
func (l faultLayout) withstands(kind faultKind) bool {
	return kind.disks() <= min(l.backups, l.nodes-l.local)
}

// mayOverlap keeps a pair of faults within the promise.
func (l faultLayout) mayOverlap(first, second faultKind) bool {
	switch {
	case first == faultBlackout || second == faultBlackout || first == faultWipeTwo && second != faultJoin: // Too few would be left.
		return false
	case second.disks() > 0: // Its backups must have caught up, which the first fault prevents.
		return false
	case first.disks() > 0 && second.losesRedisData():
		return false
	case first == faultOldFolder && second.strikesNode() && l.backups == 1: // Only a backup that stays up can tell that the folder is old.
		return false
	case first.strikesNode() && second.strikesNode(): // Order is not promised while two nodes' sessions wait.
		return l.local == 0
	}
	return first != second && (!first.strikesRedis() || !second.strikesRedis())
}

// mayLackTakeover reports whether a node may be down with no replica promoted in its
// place. Less order is promised then.
func (l faultLayout) mayLackTakeover(plan []faultRound) bool {
	return l.local > 0 || l.backups == 1 && slices.ContainsFunc(plan, func(r faultRound) bool {
		return len(r.blows) == 2 && r.blows[0].kind.strikesNode() && r.blows[1].kind.strikesNode()
	})
}

// planFaults draws so many rounds from a deck of the kinds, which is shuffled anew when it runs out.
func planFaults(seed uint64, layout faultLayout, kinds []faultKind, rounds int) (plan []faultRound) {
	dice := rand.New(rand.NewPCG(seed, 1))
	kinds = slices.DeleteFunc(slices.Clone(kinds), func(k faultKind) bool { return !layout.withstands(k) })
	draw := func(kind faultKind) faultBlow {
		lasts := time.Duration(dice.Int64N(int64(shortLease * 3 / 2))).Round(time.Millisecond)
		return faultBlow{kind: kind, victim: dice.IntN(1 << 16), variant: dice.IntN(2) == 0, lasts: lasts}
	}
	var deck []faultKind
	for len(plan) < rounds && len(kinds) > 0 {
		for turn := len(plan); len(deck) == 0; turn++ {
			deck = slices.DeleteFunc(slices.Clone(kinds), func(k faultKind) bool { return seed == 0 && turn == 0 && slices.Contains(laterFaultKinds, k) })
			dice.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		round := faultRound{blows: []faultBlow{draw(deck[0])}}
		first := deck[0]
		deck = deck[1:]
		// A join or a drain always overlaps with a second fault, if one may.
		alone := dice.IntN(2) == 0 && !first.planned()
		partner := slices.IndexFunc(deck, func(k faultKind) bool { return layout.mayOverlap(first, k) && (k.planned() || !alone) })
		if partner >= 0 && (!alone || dice.IntN(2) == 0) {
			round.blows = append(round.blows, draw(deck[partner]))
			deck = slices.Delete(deck, partner, partner+1)
			if first.planned() { // It would be over before the second began.
				round.blows[0].lasts /= 10
			}
		}
		afterWipe := len(plan) > 0 && plan[len(plan)-1].losesDisks()
		round.hasty = dice.IntN(4) == 0 && !afterWipe && !round.losesDisks()
		plan = append(plan, round)
	}
	return plan
}

func TestFaultPlansRepeatAndStayWithinThePromise(t *testing.T) {
	kinds := slices.Concat(faultKinds, laterFaultKinds)
	for seed := range uint64(50) {
		layout := faultLayouts[seed%uint64(len(faultLayouts))]
		plan := planFaults(seed, layout, kinds, 2*len(kinds))
		expectSame(t, "the plan drawn again", fmt.Sprint(planFaults(seed, layout, kinds, 2*len(kinds))), fmt.Sprint(plan))
		for _, kind := range kinds {
			drawn := slices.ContainsFunc(plan, func(r faultRound) bool { return r.has(kind) })
			expectSame(t, fmt.Sprintf("seed %d has %s", seed, kind), drawn, layout.withstands(kind))
		}
		for i, round := range plan {
			wipes := round.has(faultWipe) || round.has(faultWipeTwo) || round.has(faultOldFolder)
			if wipes && (round.hasty || !round.losesDisks() || i+1 < len(plan) && plan[i+1].hasty ||
				round.has(faultRedisKilled) || round.has(faultRedisEmptied) || round.has(faultRedisFailover)) {
				t.Errorf("seed %d, round %d asks for more than the promise: %v", seed, i+1, plan)
			}
		}
	}
}

func TestTheShortFaultRunHasEveryCommonFault(t *testing.T) {
	plan := planFaults(0, faultLayouts[0], faultKinds, shortFaultRun)
	for _, kind := range faultKinds {
		expectSame(t, "it has "+string(kind), slices.ContainsFunc(plan, func(r faultRound) bool { return r.has(kind) }), true)
	}
}
