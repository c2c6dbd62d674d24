//go:build unix

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A faultRepair ends a fault. undo works whatever state the cluster is in, and await needs
// the other nodes to be running. Either may be nil.
type faultRepair struct{ undo, await func() }

func (s *faultStage) strike(blow faultBlow) faultRepair {
	return map[faultKind]func(faultBlow) faultRepair{
		faultKill: s.kill, faultWipe: s.wipe, faultPause: s.pause, faultCut: s.cut, faultLostReplies: s.loseReplies,
		faultRedisKilled: s.killRedis, faultRedisEmptied: s.emptyRedis, faultRedisFull: s.fillRedis, faultRedisFailover: s.failOverRedis,
		faultJoin: s.join, faultDrain: s.drain,
		faultStop: s.stop, faultWipeTwo: s.wipeTwo, faultOldFolder: s.setFolderBack, faultBlackout: s.blackOut,
	}[blow.kind](blow)
}

// spared returns the members that this round has left alone.
func (s *faultStage) spared() []*faultNode {
	return slices.DeleteFunc(slices.Clone(s.members), func(n *faultNode) bool { return slices.Contains(s.struck, n) })
}

// choose picks a victim. In half of the cases, a round's second victim is the first one's
// first backup, which would be promoted.
func (s *faultStage) choose(blow faultBlow) *faultNode {
	candidates := slices.DeleteFunc(s.spared(), func(n *faultNode) bool { return n.local && blow.kind.disks() > 0 })
	victim := candidates[blow.victim/2%len(candidates)]
	for _, node := range candidates {
		if len(s.struck) > 0 && blow.victim%2 == 0 && node.Name == s.struck[0].firstBackup {
			victim = node
		}
	}
	s.struck = append(s.struck, victim)
	return victim
}

func (s *faultStage) relaunch(nodes ...*faultNode) faultRepair {
	undo := func() {
		for _, node := range nodes {
			s.note("start %s", node.Name)
			s.launch(node)
		}
	}
	return faultRepair{undo: undo, await: func() { s.admit(nodes...) }}
}

// dismiss lets a node that has ended stay away for good, if an earlier join has given the
// cluster a node to spare.
func (s *faultStage) dismiss(node *faultNode) bool {
	if len(s.members) <= s.layout.nodes {
		return false
	}
	s.note("%s stays away", node.Name)
	s.members = slices.DeleteFunc(s.members, func(n *faultNode) bool { return n == node })
	return true
}

func (s *faultStage) kill(blow faultBlow) faultRepair {
	node := s.choose(blow)
	s.note("kill %s", node.Name)
	s.cluster.Kill(node.Server)
	return s.relaunch(node)
}

func (s *faultStage) wipe(blow faultBlow) faultRepair {
	node := s.choose(blow)
	if blow.variant { // Whatever it acknowledges meanwhile can be on no other disk.
		s.note("sever %s from Redis", node.Name)
		node.proxy.Sever()
		time.Sleep(shortLease / 5)
	}
	s.note("kill and wipe %s", node.Name)
	s.cluster.Destroy(node.Server)
	node.proxy.Cut()
	if s.dismiss(node) {
		return faultRepair{}
	}
	repair := s.relaunch(node)
	if s.calm {
		return repair
	}
	// A node with an empty folder may not take its old name while none of its backups is
	// running, which a second fault can cause. So it waits for the takeover.
	return faultRepair{await: func() {
		s.await(node.Name+" to have a promoted replica", func() error {
			shown := s.survey(s.spared()[0])
			if !slices.ContainsFunc(shown.Nodes, func(n api.Node) bool { return n.Name == node.Name && n.Heir != "" }) {
				return fmt.Errorf("the cluster is %+v", shown)
			}
			return nil
		})
		repair.undo()
		repair.await()
	}}
}

func (s *faultStage) stop(blow faultBlow) faultRepair {
	node := s.choose(blow)
	s.note("stop %s", node.Name)
	s.cluster.Stop(node.Server)
	return s.relaunch(node)
}

func (s *faultStage) wipeTwo(blow faultBlow) faultRepair {
	one, other := s.choose(blow), s.choose(blow)
	s.note("kill and wipe %s and %s", one.Name, other.Name)
	s.cluster.Destroy(one.Server, other.Server)
	return s.relaunch(one, other)
}

// setFolderBack restarts a node from a snapshot of its disk.
func (s *faultStage) setFolderBack(blow faultBlow) faultRepair {
	node, snapshot := s.choose(blow), s.t.TempDir()
	s.note("copy the folder of %s", node.Name)
	node.Freeze()
	mqtttest.Check(s.t, os.CopyFS(snapshot, os.DirFS(node.Data)))
	node.Thaw()
	s.lag(blow)
	s.await("backups", s.cluster.Unsettled)
	s.note("kill %s, and give it the copy", node.Name)
	s.cluster.Destroy(node.Server)
	node.Data = snapshot
	return s.relaunch(node)
}

func (s *faultStage) blackOut(blow faultBlow) faultRepair {
	s.note("kill every node")
	for _, node := range s.members {
		s.cluster.Kill(node.Server)
	}
	if blow.variant {
		s.note("restart Redis empty")
		s.redis.Restart()
	}
	return s.relaunch(s.members...)
}

func (s *faultStage) pause(blow faultBlow) faultRepair {
	node := s.choose(blow)
	return s.isolate(node, "pause", node.Freeze, node.Thaw)
}

func (s *faultStage) cut(blow faultBlow) faultRepair {
	node := s.choose(blow)
	if blow.variant {
		return s.isolate(node, "refuse the connections to Redis of", node.proxy.Block, node.proxy.Unblock)
	}
	return s.isolate(node, "lose all between Redis and", node.proxy.Sever, node.proxy.Cut)
}

// isolate keeps a node apart for longer than its lease, while clients that are
// still connected to it have their ids taken on the others.
func (s *faultStage) isolate(node *faultNode, how string, begin, end func()) faultRepair {
	if s.troubled { // The node may be in no state to take clients.
		s.note("%s %s", how, node.Name)
		begin()
		return faultRepair{undo: func() { time.Sleep(shortLease); s.note("reunite %s", node.Name); end() }}
	}
	ctx, leave := context.WithTimeout(s.t.Context(), 4*mqtttest.Patience)
	s.t.Cleanup(leave)
	rivalry, err := s.load.Linger(ctx, node.Address(), !node.local)
	mqtttest.Check(s.t, err)
	s.note("%s %s", how, node.Name)
	begin()
	usurped := false
	undo := func() {
		var others []string
		for _, other := range s.spared() {
			others = append(others, other.Address())
		}
		// Only in a calm round are the other nodes sure to be able to take this one over.
		patience := 2 * shortLease
		if s.calm {
			patience = mqtttest.Patience
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		err := rivalry.Usurp(ctx, others)
		if usurped = err == nil; !usurped && s.calm {
			s.t.Fatalf("nobody has taken the place of %s: %v", node.Name, err)
		}
		s.note("reunite %s; its clients' ids are taken: %t", node.Name, usurped)
		end()
	}
	return faultRepair{undo: undo, await: func() {
		if !usurped {
			leave()
		}
		mqtttest.Await(s.t, node.Name+" to close the connections whose ids were taken", rivalry.Ended())
	}}
}

func (s *faultStage) loseReplies(blow faultBlow) faultRepair {
	node := s.choose(blow)
	s.note("lose Redis's replies to %s", node.Name)
	for i := 0; blow.variant && i < 5; i++ { // Each time, it cannot know which commands have run.
		node.proxy.Mute()
		time.Sleep(shortLease / 20)
		node.proxy.Cut()
		time.Sleep(shortLease / 20)
	}
	node.proxy.Mute()
	return faultRepair{undo: func() { s.note("let replies reach %s", node.Name); node.proxy.Cut() }}
}

// lag lets the cluster get ahead of a copy of Redis's data.
func (s *faultStage) lag(blow faultBlow) {
	if blow.variant {
		time.Sleep(shortLease * 3 / 2)
	} else {
		time.Sleep(shortLease / 20)
	}
}

func (s *faultStage) killRedis(blow faultBlow) faultRepair {
	s.note("save Redis")
	s.redis.Do("SAVE")
	s.lag(blow)
	s.note("kill Redis")
	s.redis.Kill()
	return faultRepair{undo: func() { s.note("start Redis as it was saved"); s.redis.Recover() }}
}

func (s *faultStage) emptyRedis(blow faultBlow) faultRepair {
	if blow.variant {
		s.note("flush Redis")
		s.redis.Do("FLUSHALL")
		return faultRepair{}
	}
	s.note("kill Redis")
	s.redis.Kill()
	return faultRepair{undo: func() { s.note("start Redis empty"); s.redis.Restart() }}
}

func (s *faultStage) fillRedis(blow faultBlow) faultRepair {
	limit := 1
	if blow.variant { // Some writes pass, and some do not.
		limit = redisInfo(s.t, s.redis, "used_memory")
	}
	s.note("limit Redis to %d bytes", limit)
	s.redis.Do("CONFIG", "SET", "maxmemory", strconv.Itoa(limit))
	return faultRepair{undo: func() { s.note("lift Redis's limit"); s.redis.Do("CONFIG", "SET", "maxmemory", "0") }}
}

func (s *faultStage) failOverRedis(blow faultBlow) faultRepair {
	replica := s.redis.StartReplica()
	s.note("part Redis from its replica")
	replica.Do("REPLICAOF", "NO", "ONE")
	s.lag(blow)
	s.note("kill Redis")
	s.redis.Kill()
	return faultRepair{undo: func() {
		s.note("put the replica in Redis's place")
		s.redis = replica
		for _, node := range s.members {
			node.proxy.Redirect(replica)
		}
	}}
}

func (s *faultStage) join(faultBlow) faultRepair {
	if len(s.members) > s.layout.nodes+1 {
		s.note("no room for a join")
		return faultRepair{}
	}
	node := s.add()
	s.struck = append(s.struck, node)
	s.note("%s joins", node.Name)
	s.launch(node)
	return faultRepair{await: func() { s.admit(node) }}
}

// drain ends with the node's folder wiped, to show that it held nothing, or else
// with a restart on that folder.
func (s *faultStage) drain(blow faultBlow) faultRepair {
	node := s.choose(blow)
	ask := func() *mqtttest.Process {
		s.note("drain %s", node.Name)
		return mqtttest.RunCommand(s.t, mqtttest.Command(s.t, "cluster", "drain", node.Name, "--server", node.HTTP))
	}
	command := ask()
	return faultRepair{await: func() {
		s.await(node.Name+" to be drained", func() error {
			if command.Wait() == 0 {
				return nil
			}
			refusal := errors.New(command.Stderr.String())
			s.note("the drain failed: %v", refusal)
			time.Sleep(shortLease / 4)
			command = ask()
			return refusal
		})
		s.note("stop %s", node.Name)
		s.cluster.Stop(node.Server)
		if s.dismiss(node) {
			return
		}
		if blow.variant {
			s.note("wipe %s", node.Name)
			s.cluster.Destroy(node.Server)
		}
		s.launch(node)
		s.admit(node)
	}}
}
