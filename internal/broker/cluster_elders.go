package broker

import "strings"

// The sessions that a rebooting client leaves to its successor may lie on
// different nodes. Each node looks after its own, by what it knows of the others.

// generations returns the sessions of a client id that have terms, oldest first.
func (e *estates) generations(id string) (all []*client) {
	prefix := id + "\x00"
	e.parties.Ascend(prefix, func(key string, c *client) bool {
		same := strings.HasPrefix(key, prefix)
		if same {
			all = append(all, c)
		}
		return same
	})
	return all
}

// reviewElders keeps each session of a client id from its successor while an
// older one is on its way there from another node.
func (w *Worker) reviewElders(id string) {
	e := &w.broker.estates
	var awaiting map[*client]bool // successors
	for _, c := range e.generations(id) {
		switch g := c.ghost; {
		case g == nil:
			if behind := awaiting[c.heir]; behind != c.resident.behindElder {
				c.resident.behindElder = behind
				w.wake(c)
			}
		case g.identity.ReplacedAt != 0 && g.presence.Successor == "" && g.link.wire != nil:
			if heir := e.registry.Choose(c.party); heir != nil && !heir.Remote() {
				if awaiting == nil {
					awaiting = make(map[*client]bool)
				}
				awaiting[w.broker.clientOf(heir)] = true
			}
		}
	}
}

// limitOverlap is the cluster's way to keep to maxOverlapping.
func (w *Worker) limitOverlap(id string) {
	e, newer := &w.broker.estates, 0
	all := e.generations(id)
	for i := len(all) - 1; i >= 0; i-- {
		c := all[i]
		if c.party == nil || !c.party.Overlaps() {
			continue
		}
		if newer++; newer > maxOverlapping && c.ghost == nil {
			e.registry.EndOverlap(c.party)
			w.applyActions()
			w.schedule(c)
		}
	}
}
