//go:build unix

package e2e

import (
	"cmp"
	"testing"
)

// A faultAccount is what has befallen a cluster since it last settled, as far as the promise
// depends on it. The promise allows the loss of fewer disks than an acknowledgement waited for.
type faultAccount struct {
	// minCopies is zero where the setting is left unset.
	minCopies int
	// nodes is the fewest that the cluster may have had, since a drain takes one out.
	nodes int
	// lost holds the names of the nodes whose disk has been wiped or set back.
	lost map[string]bool
	// silenced holds those that have been made to fall silent.
	silenced map[string]bool
	// confused says that a node may have taken a running one for down: Redis has failed, or a
	// silent node has come back.
	confused bool
	// redisChanged says that Redis may not be the server that the cluster has recorded.
	redisChanged bool
}

func newFaultAccount(nodes, minCopies int) *faultAccount {
	return &faultAccount{minCopies: minCopies, nodes: nodes, lost: make(map[string]bool), silenced: make(map[string]bool)}
}

// mayHaveBeenAlone reports whether a node may have gone on as the only one of two.
func (a *faultAccount) mayHaveBeenAlone(name string) bool {
	others := len(a.silenced)
	if a.silenced[name] {
		others--
	}
	return a.nodes < 2 || a.nodes == 2 && (a.confused || others > 0)
}

// mayLose reports whether the promise covers the loss of a disk of a node in global mode.
func (a *faultAccount) mayLose(name string) bool {
	copies := cmp.Or(a.minCopies, 2)
	if a.minCopies == 0 && a.mayHaveBeenAlone(name) {
		copies = 1
	}
	lost := len(a.lost)
	if !a.lost[name] {
		lost++
	}
	return lost < copies
}

// mayNeedRecovery reports whether a majority may be gone for good, with no tie-breaker to make up for it.
func (a *faultAccount) mayNeedRecovery() bool {
	for name := range a.lost {
		if a.nodes == 2 {
			return a.redisChanged || a.mayHaveBeenAlone(name)
		}
	}
	return len(a.lost) > 0 && 2*len(a.lost) >= a.nodes
}

func TestFaultAccountsAllowWhatThePromiseAllows(t *testing.T) {
	three := newFaultAccount(3, 0)
	three.silenced["b"], three.silenced["c"], three.confused, three.redisChanged = true, true, true, true
	expectSame(t, "one disk of three, whatever else", three.mayLose("a"), true)
	three.lost["a"] = true
	expectSame(t, "the same disk again", three.mayLose("a"), true)
	expectSame(t, "a second disk", three.mayLose("b"), false)
	expectSame(t, "recovery after one of three", three.mayNeedRecovery(), false)

	five := newFaultAccount(5, 3)
	five.lost["a"] = true
	expectSame(t, "a second disk of three copies", five.mayLose("b"), true)
	five.lost["b"] = true
	expectSame(t, "a third", five.mayLose("c"), false)
	expectSame(t, "recovery after two of five", five.mayNeedRecovery(), false)

	two := newFaultAccount(2, 0)
	two.silenced["a"] = true
	expectSame(t, "the disk of the one of two that is down", two.mayLose("a"), true)
	expectSame(t, "the survivor's disk", two.mayLose("b"), false)
	two.lost["a"] = true
	expectSame(t, "recovery with a tie-breaker", two.mayNeedRecovery(), false)
	two.redisChanged = true
	expectSame(t, "recovery without one", two.mayNeedRecovery(), true)

	strict := newFaultAccount(2, 2)
	strict.silenced["a"] = true
	expectSame(t, "the survivor's disk with min-copies 2", strict.mayLose("b"), true)
	strict.lost["b"] = true
	expectSame(t, "recovery after the survivor is lost", strict.mayNeedRecovery(), true)
}
