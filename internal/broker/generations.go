package broker

import (
	"slices"
	"strings"
)

// The sessions that a rebooting client leaves to its successor may lie on
// different nodes. Each node looks after its own, by what it knows of the others.

// generations returns the sessions of a client id that have terms, oldest first.
func (e *successions) generations(id string) (all []*Subscriber) {
	prefix := id + "\x00"
	e.participants.Ascend(prefix, func(key string, s *Subscriber) bool {
		same := strings.HasPrefix(key, prefix)
		if same {
			all = append(all, s)
		}
		return same
	})
	return all
}

// orderGenerations keeps each session of a client id from its successor while an
// older one is on its way there from another node.
func (w *Worker) orderGenerations(id string) {
	e := &w.broker.successions
	var awaiting map[*Session]bool // successors
	for _, s := range e.generations(id) {
		switch c, r := s.local, s.remote; {
		case c != nil:
			if behind := awaiting[c.heir]; behind != c.placement.behindOlder {
				c.placement.behindOlder = behind
				c.Wake(w)
			}
		case r.Identity.ReplacedAt != 0 && r.Presence.Successor == "" && r.Home.Connected():
			if heir := e.registry.Choose(s.participant); heir != nil && !heir.Remote() {
				if awaiting == nil {
					awaiting = make(map[*Session]bool)
				}
				awaiting[w.broker.clientOf(heir)] = true
			}
		}
	}
}

// limitOverlap is the cluster's way to keep to maxOverlapping.
func (w *Worker) limitOverlap(id string) {
	e, newer := &w.broker.successions, 0
	for _, s := range slices.Backward(e.generations(id)) {
		if s.participant == nil || !s.participant.Overlaps() {
			continue
		}
		if newer++; newer > maxOverlapping && s.local != nil {
			e.registry.EndOverlap(s.participant)
			w.applyActions()
			s.local.Schedule(w)
		}
	}
}
