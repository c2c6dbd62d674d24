//go:build unix

package e2e

import (
	"math/rand/v2"

	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// A faultLink is a node's way to Redis.
type faultLink struct {
	proxy *redistest.Proxy
	// breaks counts those of each kind that are in force.
	breaks [linkBreakKinds]int
	// second is the second primary that it leads to, if it does.
	second *faultRedis
}

type linkBreak int

const (
	linkRefused linkBreak = iota
	linkSevered
	linkMuted
	linkBreakKinds
)

// reconnect closes a node's connections to Redis. Its new ones meet the faults that are still in force.
func (s *faultStage) reconnect(node *faultNode) {
	link, server := &node.link, s.redis
	if link.second != nil {
		server = link.second
	}
	link.proxy.Block()
	link.proxy.Redirect(server.Server)
	link.impair()
}

func (l *faultLink) impair() {
	if l.breaks[linkSevered] > 0 {
		l.proxy.Sever()
	}
	if l.breaks[linkMuted] > 0 {
		l.proxy.Mute()
	}
	if l.breaks[linkRefused] > 0 {
		l.proxy.Block()
	} else {
		l.proxy.Unblock()
	}
}

func (s *faultStage) breakLink(node *faultNode, how linkBreak) faultRepair {
	node.link.breaks[how]++
	node.link.impair()
	return func() {
		node.link.breaks[how]--
		s.reconnect(node)
	}
}

func (s *faultStage) cut(dice *rand.Rand) []faultRepair {
	node, how, words := s.chooseAny(dice), linkSevered, "lose all between Redis and"
	if heads(dice) {
		how, words = linkRefused, "refuse the connections to Redis of"
	}
	var mend faultRepair
	return s.isolate(node, words, func() { mend = s.breakLink(node, how) }, func() { mend() })
}

func (s *faultStage) loseReplies(dice *rand.Rand) []faultRepair {
	node := s.chooseAny(dice)
	s.note("lose Redis's replies to %s", node.Name)
	s.account.confused = true // Its commands still run, while it hears nothing of the others.
	// Each time, it cannot know which commands have run.
	for range dice.IntN(5) {
		mend := s.breakLink(node, linkMuted)
		s.pass(shortLease / 20)
		mend()
		s.pass(shortLease / 20)
	}
	mend := s.breakLink(node, linkMuted)
	return []faultRepair{func() { s.note("let replies reach %s", node.Name); mend() }}
}
