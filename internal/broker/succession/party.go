package succession

import (
	"slices"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A Phase is where a party stands between working and being stood in for.
type Phase string

// The phases. The names are stored.
const (
	// Present: its client is connected.
	Present Phase = "present"
	// Away: its client is not connected, and no hand-over is called for.
	Away Phase = "away"
	// InGrace: its client has failed, and may still come back in time.
	InGrace Phase = "grace"
	// Failed: its messages are for a successor, as soon as one qualifies.
	Failed Phase = "failed"
)

// Standing is what must be stored of a party. The heir is not: it has to be
// online, so after a restart it is chosen again.
type Standing struct {
	Phase Phase `json:"phase"`
	// Held is set while an operator has handed the party's messages over.
	Held bool `json:"held,omitempty"`
	// EndedAt is set once MQTT has ended the session. The declaration's Expiry
	// runs from it, so it moves on to the end of a grace.
	EndedAt message.Time `json:"ended_at,omitempty"`
	// ReplacedAt is when the client started another session; Overlap runs from it.
	ReplacedAt message.Time `json:"replaced_at,omitempty"`
	// Covers tells the client, on its return, who stood in.
	Covers []Cover `json:"covers,omitempty"`
}

// A Cover is one successor's time with a party's messages.
type Cover struct {
	Successor string `json:"client"`
	Term      uint64 `json:"term"`
	Messages  uint64 `json:"messages"`
}

// maxCovers bounds Standing.Covers against a successor that flaps; the oldest go.
const maxCovers = 16

// A Participant is a session that has a declaration or an offer. The registry alone
// changes it, but for Took.
type Participant struct {
	// Key is the caller's name for the session.
	Key uint64
	// Born orders a client's sessions where Key does not: in a cluster.
	Born     message.Time
	ID, User string
	Standing

	Declaration *Declaration
	Offer       *Offer

	heir      *Participant
	wards     []*Participant
	wardsByID map[string][]*Participant // each oldest first
	graceEnds message.Time
	closed    bool // the overlap has ended
	waiting   bool
	listed    bool    // among the open offers
	abroad    *abroad // nil unless the session is on another node
}

// Heir returns who stands in for the party, or nil.
func (p *Participant) Heir() *Participant { return p.heir }

// Covered returns whom the party stands in for. The caller must not change it.
func (p *Participant) Covered() []*Participant { return p.wards }

// CoveredOf returns those of Wards that are sessions of one client, oldest first.
func (p *Participant) CoveredOf(id string) []*Participant { return p.wardsByID[id] }

// olderThan compares two sessions of one client.
func (p *Participant) olderThan(other *Participant) bool {
	return p.Born < other.Born || p.Born == other.Born && p.Key < other.Key
}

// addWard returns the wards that are newer sessions of the same client.
func (p *Participant) addWard(ward *Participant) (newer []*Participant) {
	if p.wardsByID == nil {
		p.wardsByID = make(map[string][]*Participant)
	}
	same := p.wardsByID[ward.ID]
	place := len(same)
	for place > 0 && ward.olderThan(same[place-1]) {
		place--
	}
	newer = slices.Clone(same[place:])
	p.wards, p.wardsByID[ward.ID] = append(p.wards, ward), slices.Insert(same, place, ward)
	return newer
}

func (p *Participant) removeWard(ward *Participant) {
	p.wards = without(p.wards, ward)
	removeFrom(p.wardsByID, ward.ID, ward)
}

// Term is the number of the present hand-over; 0 without one.
func (p *Participant) Term() uint64 {
	if p.heir == nil {
		return 0
	}
	return p.Covers[len(p.Covers)-1].Term
}

// Took counts a message that the heir has taken.
func (p *Participant) Took() { p.Covers[len(p.Covers)-1].Messages++ }

// NeedsHeir reports whether the party's messages are for a successor.
func (p *Participant) NeedsHeir() bool { return p.Declaration != nil && (p.Phase == Failed || p.Held) }

// Outlives reports whether the session must be kept for a successor when MQTT ends it.
func (p *Participant) Outlives() bool { return p.NeedsHeir() || p.Phase == InGrace }

// Collects reports whether the party's filters still feed its queue.
func (p *Participant) Collects() bool { return !p.closed }

// Overlaps reports whether they do so beside a newer session of its client.
func (p *Participant) Overlaps() bool { return p.ReplacedAt != 0 && !p.closed }

// Deadline is when Registry.Tick should next be called; zero for never.
func (p *Participant) Deadline() message.Time {
	return message.Earliest(p.graceEnds, message.Earliest(p.overlapEnds(), p.expires()))
}

func (p *Participant) overlapEnds() message.Time {
	if p.ReplacedAt == 0 || p.closed {
		return 0
	}
	return p.ReplacedAt.Add(Overlap)
}

// expires never falls within the grace, which would leave nobody time to inherit.
func (p *Participant) expires() message.Time {
	if p.EndedAt == 0 || p.Declaration == nil || p.Phase == InGrace {
		return 0
	}
	return p.EndedAt.Add(p.Declaration.Expiry)
}

// giveUp stops waiting for the party's client.
func (p *Participant) giveUp(now message.Time) {
	if p.Phase == InGrace && p.EndedAt != 0 {
		p.EndedAt = now
	}
	p.Phase, p.graceEnds = Failed, 0
}

// Offers reports whether the party can inherit now. One whose own queue is lent
// cannot, which keeps every hand-over one step long.
func (p *Participant) Offers() bool { return p.Offer != nil && p.Phase == Present && !p.Held }

// hasRoomFor counts clients, however many sessions each has left behind.
func (p *Participant) hasRoomFor(id string) bool {
	return p.Offer.Capacity == 0 || p.Load() < p.Offer.Capacity || len(p.wardsByID[id]) > 0
}

func without(parties []*Participant, party *Participant) []*Participant {
	if i := slices.Index(parties, party); i >= 0 {
		return slices.Delete(parties, i, i+1)
	}
	return parties
}
