//go:build unix

package e2e

import (
	"context"
	"math/rand/v2"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// keepDown counts one more fault that keeps a node from running. The last of their repairs
// starts it, after killing a process that is still shutting down, as a supervisor would.
func (s *faultStage) keepDown(node *faultNode) []faultRepair {
	node.downs++
	s.account.silenced[node.Name] = true
	return []faultRepair{func() {
		if node.downs--; node.downs == 0 {
			s.account.confused = true
			s.launch(node)
		}
	}}
}

func (s *faultStage) kill(dice *rand.Rand) []faultRepair { return s.killNode(s.chooseAny(dice)) }

func (s *faultStage) killNode(node *faultNode) []faultRepair {
	s.note("kill %s", node.Name)
	s.cluster.Kill(node.Server)
	return s.keepDown(node)
}

func (s *faultStage) stop(dice *rand.Rand) []faultRepair {
	node := s.chooseAny(dice)
	repairs := s.stopNode(node)
	if s.single { // Nothing keeps it from ending in good order.
		node.Succeed()
	}
	return repairs
}

func (s *faultStage) stopNode(node *faultNode) []faultRepair {
	if node.downs == 0 {
		s.note("stop %s", node.Name)
		s.cluster.BeginStop(node.Server)
	}
	return s.keepDown(node)
}

// endAll kills every node at once, or stops them in any order. Each has a repair of its own, so
// they start in any order too.
func (s *faultStage) endAll(dice *rand.Rand) (repairs []faultRepair) {
	atOnce := heads(dice)
	for _, i := range dice.Perm(len(s.members)) {
		if atOnce {
			repairs = append(repairs, s.killNode(s.members[i])...)
		} else {
			repairs = append(repairs, s.stopNode(s.members[i])...)
			s.pass(faultInterval(dice) / 2)
		}
	}
	if heads(dice) {
		repairs = append(repairs, s.emptyRedis(dice)...)
	}
	return repairs
}

func (node *faultNode) running() bool { return node.downs == 0 && node.frozen != node.Process }

func (s *faultStage) pause(dice *rand.Rand) []faultRepair {
	node := s.choose(dice, (*faultNode).running)
	if node == nil {
		s.note("no node is left to pause")
		return nil
	}
	process := node.Process
	return s.isolate(node, "pause", func() { process.Freeze(); node.frozen = process }, func() {
		if !process.Exited() {
			process.Thaw()
			node.frozen = nil
		}
	})
}

func (s *faultStage) hangDisk(dice *rand.Rand) []faultRepair {
	node := s.chooseAny(dice)
	if node.Disk == nil {
		s.note("no disk can hang on this system")
		return s.pause(dice)
	}
	return s.isolate(node, "hang the disk of", node.Disk.Hang, node.Disk.Resume)
}

// isolate makes a node fall silent without ending it. If the cluster is untouched so far, clients
// stay connected to the node while their ids are taken on the others.
func (s *faultStage) isolate(node *faultNode, how string, begin, end func()) []faultRepair {
	usurp := func() {}
	if s.untouched {
		usurp = s.linger(node)
	}
	s.note("%s %s", how, node.Name)
	begin()
	s.account.silenced[node.Name] = true
	return []faultRepair{func() {
		usurp()
		s.note("no longer %s %s", how, node.Name)
		end()
		s.account.confused = true
	}}
}

// linger connects clients to a node, and returns the way to take their ids on the other nodes.
func (s *faultStage) linger(node *faultNode) (usurp func()) {
	ctx, leave := context.WithTimeout(s.t.Context(), 4*healingTime)
	s.t.Cleanup(leave)
	// A persistent session can move only where it has enough copies.
	persistent := !node.local && s.layout.minCopies < len(s.members)
	rivalry, err := s.load.Linger(ctx, node.Address(), persistent)
	mqtttest.Check(s.t, err)
	return func() {
		var others []string
		for _, other := range s.membersBut(node) {
			if other.running() && other.HTTP != "" {
				others = append(others, other.Address())
			}
		}
		if len(others) == 0 {
			leave()
			return
		}
		// Beside other faults, the other nodes may be unable to take this one over.
		owed := s.single && (len(s.members) > 2 || !s.account.redisChanged)
		patience := shortLease
		if owed {
			patience = mqtttest.Patience
		}
		trying, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if err := rivalry.Usurp(trying, others); err != nil {
			if leave(); owed {
				s.t.Fatalf("nobody has taken the place of %s: %v", node.Name, err)
			}
			return
		}
		s.note("the ids of %s's clients are taken elsewhere", node.Name)
		s.followUps = append(s.followUps, func() {
			mqtttest.Await(s.t, node.Name+" to close the connections whose ids were taken", rivalry.Ended())
		})
	}
}
