package succession

import (
	"errors"
	"slices"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A RemoteState is what another node has said of one of its parties. That node
// decides for it; here it is only a link in chains, and an offer.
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

type abroad struct {
	load int
	heir string
}

// ErrOtherNode refuses to hand over a client whose connection keeps its queue
// on another node than its successors.
var ErrOtherNode = errors.New("the client is connected, and its successors are on other nodes; stop the client first, or connect both to one node")

// pinned reports whether a party that needs an heir cannot leave its node.
func (p *Participant) pinned() bool { return p.Held && p.Phase == Present }

// Remote reports whether the party's session is on another node.
func (p *Participant) Remote() bool { return p.abroad != nil }

// Load counts the clients that the party stands in for.
func (p *Participant) Load() int {
	if p.abroad != nil {
		return p.abroad.load
	}
	return len(p.wardsByID)
}

// Expect counts a ward that is on its way to a party abroad, until the next Reflect.
func (p *Participant) Expect() { p.abroad.load++ }

// SetRemote makes a party one on another node, and brings it up to date.
func (r *Registry) SetRemote(p *Participant, told RemoteState) {
	if p.abroad == nil {
		p.abroad = new(abroad)
	}
	if p.listed && p.User != told.User {
		r.actions = append(r.actions, Action{Kind: OffersChanged})
	}
	r.noteCover(p, told.Heir)
	p.User, p.ReplacedAt, p.closed, p.abroad.load = told.User, told.ReplacedAt, told.Closed, told.Load
	if p.Phase = Away; told.Offers {
		p.Phase = Present
	}
	if told.Offer != p.Offer {
		r.SetOffer(p, told.Offer)
	}
	if told.Declaration != p.Declaration {
		r.Declare(p, told.Declaration)
	}
	r.review(p)
}

func (r *Registry) noteCover(p *Participant, heir string) {
	if p.abroad == nil || p.abroad.heir == heir {
		return
	}
	if removeFrom(r.covered, p.ID, p); heir != "" {
		r.covered[p.ID] = append(r.covered[p.ID], p)
	}
	p.abroad.heir = heir
}

// coversAbroad reports whether an heir on another node has a session of the client already.
func (r *Registry) coversAbroad(heir *Participant, id string) bool {
	return heir.abroad != nil && slices.ContainsFunc(r.covered[id], func(ward *Participant) bool { return ward.abroad.heir == heir.ID })
}

// chooseHere is Choose, but asks for a Move instead of returning an heir abroad.
func (r *Registry) chooseHere(p *Participant) *Participant {
	heir := r.Choose(p)
	if heir == nil || heir.abroad == nil {
		return heir
	}
	r.actions = append(r.actions, Action{Kind: Move, Participant: p})
	return nil
}

// Arrived reports that a party has come from another node, which may have meant
// it for an heir here. That choice stands if it can, or else two nodes that count
// loads differently could send the party to and fro.
func (r *Registry) Arrived(p, intended *Participant) {
	if intended != nil && intended.abroad == nil && !r.suspended && p.NeedsHeir() && p.heir == nil &&
		r.accepts(intended, p) && r.reaches(p, intended) {
		r.lend(p, intended)
	}
	r.review(p)
	if p.Declaration != nil && p.Offer != nil {
		r.settle(nil) // its list may lengthen the chain of one who waits
	}
}

// SkipTo makes further terms greater than one that another node has given.
func (r *Registry) SkipTo(term uint64) { r.lastTerm = max(r.lastTerm, term) }
