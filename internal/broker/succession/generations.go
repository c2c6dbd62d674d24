package succession

import (
	"iter"
	"slices"

	"github.com/heirmq/heirmq/internal/mqtt/message"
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

func (r *Registry) noteOverlap(p *Participant) {
	if removeFrom(r.overlapping, p.ID, p); p.Overlaps() {
		r.overlapping[p.ID], _ = inserted(r.overlapping[p.ID], p)
	}
}

// Overlapping lists a client's replaced sessions that still collect, oldest first. The caller
// must not change the slice.
func (r *Registry) Overlapping(id string) []*Participant { return r.overlapping[id] }

// AnyOverlaps reports whether any client has one.
func (r *Registry) AnyOverlaps() bool { return len(r.overlapping) > 0 }

// A Return is how far a client has come since it started clean.
type Return byte

// The stages of a return.
const (
	// Absent: it is not connected.
	Absent Return = iota
	// Unsubscribed: it is connected, and has no topic filter.
	Unsubscribed
	// Subscribed: it is connected, and has one.
	Subscribed
	// Left: it has just said goodbye.
	Left
)

// Returned reports the stage of an overlapping session's client, and whether the standing has
// changed. The overlap ends only after the client has stayed subscribed for the whole of it, or
// has left: one that fails sooner may not have come to all its filters.
func (r *Registry) Returned(p *Participant, stage Return, now message.Time) (changed bool) {
	if p.Half.Queue {
		return false
	}
	ends, left := p.OverlapEnds, p.Left
	if stage != Absent {
		p.Left = stage == Left && p.Declaration != nil && !p.Declaration.OnAny
	}
	if stage != Subscribed && !p.Left {
		p.OverlapEnds = 0
	} else if ends == 0 {
		p.OverlapEnds = now.Add(Overlap)
	}
	return p.OverlapEnds != ends || p.Left != left
}

func (r *Registry) endOverlap(p *Participant) {
	p.Closed, p.OverlapEnds = true, 0
	r.noteOverlap(p)
	r.actions = append(r.actions, Action{Kind: CloseFilters, Participant: p})
}

// LimitOverlap closes the filters of some of a client's old sessions, if too many still collect.
// First go those that have none but what newer ones have. It reports whether any other had to.
// The oldest is not among those, since it is from the client's last good run.
func (r *Registry) LimitOverlap(id string, filtersOf func(*Participant) iter.Seq[string]) (lapsed bool) {
	if len(r.overlapping[id]) <= maxOverlapping {
		return false
	}
	kept, collected := 0, make(map[string]bool)
	for i, p := range slices.Backward(slices.Clone(r.overlapping[id])) {
		before := len(collected)
		for filter := range filtersOf(p) {
			collected[filter] = true
		}
		needed := len(collected) > before
		if needed {
			kept++
		}
		if (!needed || kept >= maxOverlapping && i > 0) && p.remote == nil && !p.Half.Queue {
			r.endOverlap(p)
			lapsed = lapsed || needed
		}
	}
	return lapsed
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
