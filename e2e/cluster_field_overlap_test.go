//go:build unix

package e2e

import "testing"

// TestClusterFaultsOfNodesAndRedisAllAtOnce is one round of the harness that every run of the tests has.
func TestClusterFaultsOfNodesAndRedisAllAtOnce(t *testing.T) {
	t.Parallel()
	var round faultRound
	for i, kind := range []faultKind{faultCut, faultRedisEmptied, faultStop, faultPause, faultRedisKilled, faultKill} {
		round.blows = append(round.blows, faultBlow{kind: kind, seed: uint64(i), lasts: shortLease * 2 / 3})
	}
	s := newFaultStage(t, 0, faultLayouts[0])
	defer s.report()
	s.start()
	s.play(round)
	s.finish()
}
