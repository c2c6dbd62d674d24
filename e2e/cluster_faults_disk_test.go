//go:build unix

package e2e

import "math/rand/v2"

// chooseDisk picks a node whose disk the promise allows to be lost, or nil. A node in local mode
// acknowledges with its own disk alone.
func (s *faultStage) chooseDisk(dice *rand.Rand) *faultNode {
	return s.choose(dice, func(node *faultNode) bool { return !node.local && s.account.mayLose(node.Name) })
}

func (s *faultStage) wipe(dice *rand.Rand) []faultRepair {
	node := s.chooseDisk(dice)
	if node == nil {
		s.note("the promise allows no disk to be lost now")
		return s.kill(dice)
	}
	if heads(dice) { // Whatever it acknowledges meanwhile can be on no other disk.
		s.note("sever %s from Redis", node.Name)
		s.account.silenced[node.Name] = true
		defer s.breakLink(node, linkSevered)()
		s.pass(shortLease / 5)
	}
	s.note("kill and wipe %s", node.Name)
	s.cluster.Destroy(node.Server)
	s.account.lost[node.Name] = true
	repairs := s.keepDown(node)
	if node == s.draining || !s.hasSpareNode() {
		return repairs
	}
	s.account.nodes--
	s.dismiss(node)
	return nil
}

// setFolderBack kills a node and gives it a copy of its folder: one of a moment ago, or the one from
// the start of the run.
//
// No protocol can notice an old folder if a majority forms out of it and of nodes that have missed
// the same changes. So the cluster must have settled, when every other node knows all that the folder
// forgets. Any fault may follow. Of two nodes each is a majority with Redis, so in such a layout the
// copy is a recent one, which lacks messages but no change of the membership.
func (s *faultStage) setFolderBack(dice *rand.Rand) []faultRepair {
	node := s.chooseDisk(dice)
	if node == nil || !s.untouched {
		s.note("no folder may go back now")
		return s.wipe(dice)
	}
	folder := node.oldFolder
	if node.oldFolder = ""; heads(dice) || folder == "" || s.layout.nodes == 2 {
		folder = s.copyFolder(node)
		s.pass(faultInterval(dice))
		s.settle()
	}
	s.note("kill %s, and give it the copy of its folder", node.Name)
	s.cluster.Destroy(node.Server)
	node.Data = folder
	s.account.lost[node.Name] = true
	return s.keepDown(node)
}

// copyFolder takes a snapshot of a running node's disk.
func (s *faultStage) copyFolder(node *faultNode) string {
	s.note("copy the folder of %s", node.Name)
	node.Freeze()
	defer node.Thaw()
	return copyOfFolder(s.t, node.Data)
}
