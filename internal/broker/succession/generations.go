package succession

import (
	"iter"
	"slices"
)

// The sessions that a rebooting client leaves to its successor may lie on
// different nodes. Each node looks after its own, by what it knows of the others.

// maxOverlapping bounds the old sessions of one client that still collect. Each
// costs every matching message a step, so a device in a reboot loop could
// otherwise slow everybody.
const maxOverlapping = 16

// inserted puts a participant among the others of its client, which are oldest first.
func inserted(same []*Participant, p *Participant) (_ []*Participant, place int) {
	place = len(same)
	for place > 0 && p.olderThan(same[place-1]) {
		place--
	}
	return slices.Insert(same, place, p), place
}

// LimitOverlap closes the filters of a client's oldest sessions, if too many still collect.
func (r *Registry) LimitOverlap(id string) {
	newer := 0
	for _, p := range slices.Backward(r.generations[id]) {
		switch {
		case p.Overlaps():
			if newer++; newer > maxOverlapping && p.remote == nil {
				r.EndOverlap(p)
			}
		case newer > maxOverlapping && p.remote == nil: // the older ones were closed with this one
			return
		}
	}
}

// Behind lists a client's sessions on this node. It says of each whether an older one is on its
// way to the same heir, from a node that runs or is about to be taken over.
func (r *Registry) Behind(id string, runs func(remote *Participant) bool) iter.Seq2[*Participant, bool] {
	return func(yield func(*Participant, bool) bool) {
		var awaiting []*Participant // heirs
		for _, p := range r.generations[id] {
			switch {
			case p.remote == nil:
				if !yield(p, slices.Contains(awaiting, p.heir)) {
					return
				}
			case p.ReplacedAt != 0 && p.remote.heir == "" && runs(p):
				if heir := r.Choose(p); heir != nil && !slices.Contains(awaiting, heir) {
					awaiting = append(awaiting, heir)
				}
			}
		}
	}
}
