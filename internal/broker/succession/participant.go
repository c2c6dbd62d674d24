package succession

import (
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A Phase says whether a participant's client is connected and, if not, whether its
// messages are for a successor yet.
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

// Standing is the part of a participant's succession state that is stored. The heir is not
// part of it: an heir has to be online, so after a restart it is chosen again.
type Standing struct {
	Phase Phase `json:"phase"`
	// Held is set while an operator has handed the participant's messages over.
	Held bool `json:"held,omitempty"`
	// EndedAt is set once MQTT has ended the session. The declaration's Expiry runs from this
	// time. If the session ended during a grace period, it is reset to the end of that period,
	// so that a successor gets the whole of Expiry.
	EndedAt message.Time `json:"ended_at,omitempty"`
	// ReplacedAt is when the client started another session.
	ReplacedAt message.Time `json:"replaced_at,omitempty"`
	// OverlapEnds is set while that client is back, or has Left with a goodbye. The filters are
	// then Closed.
	OverlapEnds message.Time `json:"overlap_ends,omitempty"`
	Left        bool         `json:"left,omitempty"`
	Closed      bool         `json:"closed,omitempty"`
	// Covers tells the client, on its return, who stood in.
	Covers []Cover `json:"covers,omitempty"`
}

// Joined is the standing of a session whose halves have met again. A release may have
// reached only one of them.
func Joined(queue, client Standing) Standing {
	client.Held, client.Covers = client.Held && queue.Held, queue.Covers
	return client
}

// A Cover records one hand-over: who stood in, in which term, and how many messages it
// took.
type Cover struct {
	Successor string `json:"client"`
	Term      uint64 `json:"term"`
	Messages  uint64 `json:"messages"`
}

// maxCovers bounds Standing.Covers against a successor that flaps; the oldest go.
const maxCovers = 16

// A Participant is a session that has a declaration or an offer. Only the registry changes
// it, except through Took and Expect.
type Participant struct {
	// Key is the caller's name for the session.
	Key uint64
	// Born orders the sessions of one client in a cluster, where keys from different nodes
	// cannot be compared.
	Born     message.Time
	ID, User string
	Standing
	// Half is the session's. A client half has nothing to lend, and is kept until the two meet. A
	// queue half counts as replaced, but its filters go on collecting.
	Half session.Half

	Declaration *Declaration
	Offer       *Offer

	heir        *Participant
	covered     []*Participant
	coveredByID map[string][]*Participant // each oldest first
	graceEnds   message.Time
	waiting     bool
	listed      bool          // among the open offers
	remote      *remoteStatus // nil unless the session is on another node
}

// Heir returns who stands in for the participant, or nil.
func (p *Participant) Heir() *Participant { return p.heir }

// Covered returns the sessions that the participant stands in for. The caller must not
// change the slice.
func (p *Participant) Covered() []*Participant { return p.covered }

// CoveredOf returns those of Covered that are sessions of one client, oldest first.
func (p *Participant) CoveredOf(id string) []*Participant { return p.coveredByID[id] }

// olderThan compares two sessions of one client.
func (p *Participant) olderThan(other *Participant) bool {
	return p.Born < other.Born || p.Born == other.Born && p.Key < other.Key
}

// addCovered adds a covered session, and returns the newer sessions of the same client
// that p covers already.
func (p *Participant) addCovered(covered *Participant) (newer []*Participant) {
	if p.coveredByID == nil {
		p.coveredByID = make(map[string][]*Participant)
	}
	same, place := inserted(p.coveredByID[covered.ID], covered)
	p.covered, p.coveredByID[covered.ID] = append(p.covered, covered), same
	return slices.Clone(same[place+1:])
}

func (p *Participant) removeCovered(covered *Participant) {
	p.covered = without(p.covered, covered)
	removeFrom(p.coveredByID, covered.ID, covered)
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

// NeedsHeir reports whether the participant's messages are for a successor.
func (p *Participant) NeedsHeir() bool {
	return p.Declaration != nil && (p.Phase == Failed || p.Held) && !p.Half.Client
}

// Outlives reports whether the session must be kept for a successor when MQTT ends it.
func (p *Participant) Outlives() bool { return p.NeedsHeir() || p.Phase == InGrace || p.Half.Client }

// Collects reports whether the participant's filters still feed its queue.
func (p *Participant) Collects() bool { return !p.Closed }

// Overlaps reports whether the filters still collect although the client has started a
// newer session; see [Overlap].
func (p *Participant) Overlaps() bool { return p.ReplacedAt != 0 && !p.Closed }

// Deadline is when Registry.Tick should next be called; zero for never.
func (p *Participant) Deadline() message.Time {
	return message.Earliest(p.graceEnds, message.Earliest(p.OverlapEnds, p.expires()))
}

// expires is when a session that is kept only for a successor is dissolved; zero for
// never. It does not expire during the grace period, or nobody would have time to inherit.
func (p *Participant) expires() message.Time {
	if p.EndedAt == 0 || p.Declaration == nil || p.Phase == InGrace || p.Half.Client {
		return 0
	}
	return p.EndedAt.Add(p.Declaration.Expiry)
}

// giveUp stops waiting for the participant's client.
func (p *Participant) giveUp(now message.Time) {
	if p.Phase == InGrace && p.EndedAt != 0 {
		p.EndedAt = now
	}
	p.Phase, p.graceEnds = Failed, 0
}

// Offers reports whether the participant can inherit now. One whose own queue is lent
// cannot, which keeps every hand-over one step long.
func (p *Participant) Offers() bool {
	return p.Offer != nil && p.Phase == Present && !p.Held && !p.Half.Client
}

// hasRoomFor reports whether the offer's capacity allows covering this client. Capacity
// counts clients, however many sessions each has left behind.
func (p *Participant) hasRoomFor(id string) bool {
	return p.Offer.Capacity == 0 || p.Load() < p.Offer.Capacity || len(p.coveredByID[id]) > 0
}

func without(participants []*Participant, participant *Participant) []*Participant {
	if i := slices.Index(participants, participant); i >= 0 {
		return slices.Delete(participants, i, i+1)
	}
	return participants
}
