package succession

import (
	"math/rand/v2"
	"slices"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A RemoteState is what another node has said about one of its participants. That node
// chooses the participant's heir. This node needs it only to follow chains of successors
// through it, and to consider its offer.
type RemoteState struct {
	User        string
	Declaration *Declaration
	Offer       *Offer
	// Offers and Load are what those methods give there.
	Offers bool
	Load   int
	// Heir is the client id of its heir, if it has one.
	Heir       string
	ReplacedAt message.Time
	Closed     bool
}

// remoteStatus is the part of a [RemoteState] that a Participant has no other field for.
type remoteStatus struct {
	load int
	heir string
}

// Remote reports whether the participant's session is on another node.
func (p *Participant) Remote() bool { return p.remote != nil }

// Load counts the clients that the participant stands in for.
func (p *Participant) Load() int {
	if p.remote != nil {
		return p.remote.load
	}
	return len(p.coveredByID)
}

// Expect adds one to a remote participant's load, for a session that is moving to its node
// to be covered. The next SetRemote replaces this estimate.
func (p *Participant) Expect() { p.remote.load++ }

// SetRemote marks a participant as a remote session, and updates it from what its node has
// said.
func (r *Registry) SetRemote(p *Participant, state RemoteState) {
	if p.remote == nil {
		p.remote = new(remoteStatus)
	}
	if p.listed && p.User != state.User {
		r.actions = append(r.actions, Action{Kind: OffersChanged})
	}
	r.noteCover(p, state.Heir)
	p.User, p.ReplacedAt, p.Closed, p.remote.load = state.User, state.ReplacedAt, state.Closed, state.Load
	r.noteOverlap(p)
	if p.Phase = Away; state.Offers {
		p.Phase = Present
	}
	if state.Offer != p.Offer {
		r.SetOffer(p, state.Offer)
	}
	if state.Declaration != p.Declaration {
		r.Declare(p, state.Declaration)
	}
	r.review(p)
}

func (r *Registry) noteCover(p *Participant, heir string) {
	if p.remote == nil || p.remote.heir == heir {
		return
	}
	if removeFrom(r.coveredRemotely, p.ID, p); heir != "" {
		r.coveredRemotely[p.ID] = append(r.coveredRemotely[p.ID], p)
	}
	p.remote.heir = heir
}

// coversRemotely reports whether an heir on another node already covers a session of this
// client, so that one more takes none of its capacity.
func (r *Registry) coversRemotely(heir *Participant, id string) bool {
	return heir.remote != nil && slices.ContainsFunc(r.coveredRemotely[id], func(covered *Participant) bool { return covered.remote.heir == heir.ID })
}

// chooseHere is Choose, but asks for a Move instead of returning an heir on another node.
func (r *Registry) chooseHere(p *Participant) *Participant {
	heir := r.Choose(p)
	if heir == nil || heir.remote == nil {
		return heir
	}
	r.actions = append(r.actions, Action{Kind: Move, Participant: p})
	return nil
}

// Arrived reports that a participant has moved here from another node. intended is the
// heir that the other node chose, or nil. That choice stands if it can, or else two nodes
// that count loads differently could send the participant to and fro.
func (r *Registry) Arrived(p, intended *Participant) {
	if intended != nil && intended.remote == nil && !r.suspended && p.NeedsHeir() && p.heir == nil &&
		r.accepts(intended, p) && r.reaches(p, intended) {
		r.lend(p, intended)
	}
	r.review(p)
	if p.Declaration != nil && p.Offer != nil {
		r.settle(nil) // its list may lengthen the chain of one who waits
	}
}

// nextTerm returns a term for p above all that this node knows of.
//
// At the same moment another node may begin a term for another session of the same client. So
// those sessions share the numbers out by rendezvous hashing: a number belongs to the one that
// scores highest on it. That needs no message, and holds for any two that know of each other.
func (r *Registry) nextTerm(p *Participant) uint64 {
	term := r.lastTerm + 1
	score := func(p *Participant) uint64 { return rand.NewPCG(uint64(p.Born), term).Uint64() }
	for slices.ContainsFunc(r.generations[p.ID], func(other *Participant) bool { return other.Remote() && score(other) > score(p) }) {
		term++
	}
	return term
}

// SkipTo makes further terms greater than one that another node has given.
func (r *Registry) SkipTo(term uint64) { r.lastTerm = max(r.lastTerm, term) }
