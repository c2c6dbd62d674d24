//go:build unix

package e2e

import (
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// A faultRedis is one primary. A run may have several, in turn or at once.
type faultRedis struct {
	*redistest.Server
	// downs counts the faults that keep it from running.
	downs int
}

// changeRedis notes that the nodes may find other data than they left, or another server.
func (s *faultStage) changeRedis() {
	s.redisChanged, s.account.redisChanged, s.account.confused = time.Now(), true, true
}

// keepRedisDown kills the server. The last repair of the faults that have done so starts it, in its own way.
func (s *faultStage) keepRedisDown(how string, start func(*redistest.Server)) []faultRepair {
	server := s.redis
	s.note("kill Redis")
	server.Kill()
	server.downs++
	s.changeRedis()
	return []faultRepair{func() {
		if server.downs--; server.downs == 0 {
			s.note("start Redis %s", how)
			start(server.Server)
			s.changeRedis()
		}
	}}
}

func (s *faultStage) killRedis(dice *rand.Rand) []faultRepair {
	if s.redis.downs == 0 {
		s.note("save Redis")
		s.redis.Do("SAVE")
		s.pass(faultInterval(dice))
	}
	return s.keepRedisDown("as it was saved", (*redistest.Server).Recover)
}

func (s *faultStage) emptyRedis(dice *rand.Rand) []faultRepair {
	if heads(dice) || s.redis.downs > 0 {
		return s.keepRedisDown("empty", (*redistest.Server).Restart)
	}
	s.note("flush Redis")
	s.redis.Do("FLUSHALL")
	s.changeRedis()
	return nil
}

func (s *faultStage) fillRedis(dice *rand.Rand) []faultRepair {
	server, limit := s.redis, 1
	if server.downs > 0 {
		s.note("no Redis is running that could be full")
		return nil
	}
	if heads(dice) { // Some writes pass, and some do not.
		limit = redisInfo(s.t, server.Server, "used_memory")
	}
	s.note("limit Redis to %d bytes", limit)
	server.Do("CONFIG", "SET", "maxmemory", strconv.Itoa(limit))
	s.account.confused = true
	return []faultRepair{func() {
		if server.downs == 0 { // A restart lifts the limit too.
			s.note("lift Redis's limit")
			server.Do("CONFIG", "SET", "maxmemory", "0")
		}
	}}
}

// secondPrimary returns a promoted replica that has fallen behind, or else an empty server.
func (s *faultStage) secondPrimary(dice *rand.Rand, empty bool) *faultRedis {
	if empty || s.redis.downs > 0 {
		s.note("start a second Redis, empty")
		return &faultRedis{Server: redistest.Start(s.t)}
	}
	replica := s.redis.StartReplica()
	s.note("promote a replica of Redis")
	replica.Do("REPLICAOF", "NO", "ONE")
	s.pass(faultInterval(dice) / 2)
	return &faultRedis{Server: replica}
}

// replaceRedis ends the present server for good, and gives its nodes another.
func (s *faultStage) replaceRedis(next *faultRedis) {
	s.redis.Kill()
	s.redis.downs++
	s.redis = next
	for _, node := range s.members {
		if node.link.second == nil {
			s.reconnect(node)
		}
	}
	s.changeRedis()
}

func (s *faultStage) failOverRedis(dice *rand.Rand) []faultRepair {
	replica := s.secondPrimary(dice, false)
	s.keepRedisDown("", nil) // It never returns, so the repair is dropped.
	return []faultRepair{func() {
		s.note("put the second Redis in the first one's place")
		s.replaceRedis(replica)
	}}
}

// splitRedis leads some of the nodes to a second primary. In the end either server is the one that stays.
func (s *faultStage) splitRedis(dice *rand.Rand) []faultRepair {
	second, secondStays := s.secondPrimary(dice, heads(dice)), heads(dice)
	var led []*faultNode
	for _, i := range dice.Perm(len(s.members))[:1+dice.IntN(len(s.members)-1)] {
		node := s.members[i]
		s.note("lead %s to the second Redis", node.Name)
		node.link.second, led = second, append(led, node)
		s.reconnect(node)
	}
	s.changeRedis()
	// Each side has the time to take the other for dead.
	s.pass(shortLease)
	return []faultRepair{func() {
		if secondStays {
			s.note("keep only the second Redis")
			s.replaceRedis(second)
		} else {
			s.note("keep only the first Redis")
			second.Kill()
		}
		for _, node := range led {
			if node.link.second == second { // A later split may have led it on.
				node.link.second = nil
			}
			if !secondStays {
				s.reconnect(node)
			}
		}
		s.changeRedis()
	}}
}
