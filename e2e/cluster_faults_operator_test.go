//go:build unix

package e2e

import (
	"math/rand/v2"
	"slices"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func (s *faultStage) join(*rand.Rand) []faultRepair {
	if len(s.members) == s.mostMembers() {
		s.note("there is no room for a join")
		return nil
	}
	node := s.add()
	s.note("%s joins", node.Name)
	s.expectEveryone(node)
	s.launch(node)
	return nil
}

// drain asks a node to drain, which the other faults may delay or cancel. It is finished after
// their repair. The node then returns on its folder, or empty, to show that it held nothing, or never.
func (s *faultStage) drain(dice *rand.Rand) []faultRepair {
	node := s.choose(dice, func(node *faultNode) bool { return node.downs == 0 && node.HTTP != "" })
	if node == nil || s.draining != nil || len(s.members) <= s.layout.minCopies {
		s.note("no node can be drained now")
		return nil
	}
	s.note("drain %s", node.Name)
	spare, empty := s.hasSpareNode(), heads(dice)
	s.draining = node
	s.account.nodes--
	request := mqtttest.RunCommand(s.t, mqtttest.Command(s.t, "cluster", "drain", node.Name, "--no-wait", "--server", node.HTTP))
	s.followUps = append(s.followUps, func() {
		request.Kill()
		s.await(node.Name+" to be drained", func() error { return s.operate(s.membersBut(node)[0], "drain", node.Name) })
		s.note("stop %s", node.Name)
		s.cluster.Stop(node.Server)
		if spare {
			s.dismiss(node)
			return
		}
		if empty {
			s.note("wipe %s", node.Name)
			s.cluster.Destroy(node.Server)
		}
		s.launch(node)
	})
	return nil
}

// hasSpareNode reports whether a join has added a node, and the cluster has settled since.
func (s *faultStage) hasSpareNode() bool { return s.account.nodes > s.layout.nodes }

// dismiss lets a node that has ended stay away for good. It is removed once the others are ready.
func (s *faultStage) dismiss(node *faultNode) {
	s.note("%s stays away", node.Name)
	s.members = s.membersBut(node)
	node.downs++ // No repair starts it.
	// It goes first, since a drain may wait for it.
	s.followUps = slices.Insert(s.followUps, 0, func() {
		s.await(node.Name+" to be removed", func() error { return s.operate(s.membersBut(s.draining)[0], "remove", node.Name) })
	})
}
