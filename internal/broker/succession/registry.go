package succession

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// An ActionKind is something that the registry asks its caller to do.
type ActionKind byte

// The kinds of action.
const (
	// Lend the participant's queue to the heir.
	Lend ActionKind = iota + 1
	// Recall the participant's queue from the heir. What the heir has been sent stays
	// with it for as long as it is connected.
	Recall
	// CloseFilters of a replaced session: its queue only drains from now on.
	CloseFilters
	// Dissolve a session that was kept only for a successor, and call Remove.
	Dissolve
	// OffersChanged says that lists of candidates may be out of date.
	OffersChanged
	// Move the participant to the node of its heir. The caller asks Choose again when it acts,
	// since the choice may have changed. The participant waits meanwhile.
	Move
)

// An Action is one step for the caller, to be taken in order.
type Action struct {
	Kind              ActionKind
	Participant, Heir *Participant
	Term              uint64
}

// A Registry knows every participant, and pairs those that need an heir with those
// that offer. After each call, take its Actions.
//
// A participant keeps its heir while that one qualifies, even if a better one comes
// online: each move would repeat the messages in flight.
type Registry struct {
	acrossUsers bool
	suspended   bool
	lastTerm    uint64

	byID      map[string]*Participant   // the newest participant of each client id
	byVendor  map[string][]*Participant // open offers, longest online first
	byMAC     map[string][]*Participant // likewise; the first owns the address
	lastOwner map[string]*Participant   // of a MAC that no open offer gives
	waiting   []*Participant            // those with no heir, longest waiting first
	// generations has all the participants of each client id, oldest first.
	generations map[string][]*Participant
	// overlapping has those of them that are replaced and still collect.
	overlapping map[string][]*Participant
	// coveredRemotely has the remote sessions that have an heir on their own node, by client
	// id.
	coveredRemotely map[string][]*Participant
	// chainsChanged is set when a MAC address has come to stand for another participant. A
	// chain of successors may then reach somebody new, so the next review tries again for all
	// who wait.
	chainsChanged bool

	actions []Action
}

// NewRegistry starts with no participants. Terms go on from lastTerm.
func NewRegistry(lastTerm uint64) *Registry {
	return &Registry{
		lastTerm:        lastTerm,
		byID:            make(map[string]*Participant),
		byVendor:        make(map[string][]*Participant),
		byMAC:           make(map[string][]*Participant),
		lastOwner:       make(map[string]*Participant),
		generations:     make(map[string][]*Participant),
		overlapping:     make(map[string][]*Participant),
		coveredRemotely: make(map[string][]*Participant),
	}
}

// LastTerm is the number of the latest hand-over, which must be stored.
func (r *Registry) LastTerm() uint64 { return r.lastTerm }

// Waiting counts the participants that need an heir and have none.
func (r *Registry) Waiting() int { return len(r.waiting) }

// Actions returns what is to be done, once.
func (r *Registry) Actions() []Action {
	actions := r.actions
	r.actions = nil
	return actions
}

// OpenAcrossUsers says whether an offer without For is open to every user's clients.
func (r *Registry) OpenAcrossUsers(open bool) {
	if r.acrossUsers == open {
		return
	}
	r.acrossUsers = open
	r.reviewAllCovered()
	r.actions = append(r.actions, Action{Kind: OffersChanged})
	r.settle(nil)
}

// Suspend recalls every queue and lends none until Resume, so that a broker that is
// stopping does not pass a queue from one departing heir to the next.
func (r *Registry) Suspend() {
	r.suspended = true
	r.reviewAllCovered()
}

// Resume finds heirs for those who have had to wait since Suspend.
func (r *Registry) Resume() {
	r.suspended = false
	r.settle(nil)
}

func (r *Registry) reviewAllCovered() {
	for _, vendor := range slices.Sorted(maps.Keys(r.byVendor)) {
		for _, heir := range r.byVendor[vendor] {
			r.reviewCovered(heir, func(*Participant) bool { return !r.suspended })
		}
	}
}

// Add makes a session a participant, as yet with neither declaration nor offer.
func (r *Registry) Add(key uint64, born message.Time, id, user string, standing Standing) *Participant {
	p := &Participant{Key: key, Born: born, ID: id, User: user, Standing: standing}
	if older := r.byID[id]; older == nil || older.olderThan(p) {
		r.byID[id] = p
	}
	r.generations[id], _ = inserted(r.generations[id], p)
	r.noteOverlap(p)
	return p
}

// Remove forgets a participant.
func (r *Registry) Remove(p *Participant) {
	if r.byID[p.ID] == p {
		delete(r.byID, p.ID)
	}
	removeFrom(r.generations, p.ID, p)
	removeFrom(r.overlapping, p.ID, p)
	r.noteCover(p, "")
	r.SetOffer(p, nil)
	p.Declaration = nil
	r.review(p)
}

// Declare replaces a participant's declaration; nil withdraws it.
func (r *Registry) Declare(p *Participant, declaration *Declaration) {
	p.Declaration = declaration
	if declaration == nil {
		r.standDown(p)
		return
	}
	if heir := p.heir; heir != nil && !r.reaches(p, heir) {
		r.recall(p)
		defer r.settle(heir)
	}
	r.review(p)
	r.settle(nil) // the new list may lengthen the chain of one who waits
}

// SetOffer replaces a participant's offer; nil withdraws it. The participant keeps its place
// among a vendor's offers, and its claim to a MAC, for as long as it gives them.
func (r *Registry) SetOffer(p *Participant, offer *Offer) {
	old := p.Offer
	if old != nil && (offer == nil || offer.MAC != old.MAC) && r.lastOwner[old.MAC] == p {
		delete(r.lastOwner, old.MAC)
	}
	if p.Offer = offer; p.listed {
		r.refile(p, old, offer)
		p.listed = offer != nil
	}
	if p.listed && (offer.Vendor != old.Vendor || offer.MAC != old.MAC) {
		r.reviewCovered(p, func(covered *Participant) bool { return r.reaches(covered, p) })
	}
	r.review(p)
}

// Connected reports that the participant's client has resumed its session.
func (r *Registry) Connected(p *Participant, user string) {
	if p.listed && p.User != user {
		r.actions = append(r.actions, Action{Kind: OffersChanged})
	}
	p.User, p.Phase, p.graceEnds = user, Present, 0
	r.review(p)
}

// Disconnected reports the end of the participant's connection, which failed unless
// the client said goodbye.
func (r *Registry) Disconnected(p *Participant, failed bool, now message.Time) {
	switch d := p.Declaration; {
	case d == nil || !failed && !d.OnAny:
		p.Phase = Away
	case d.Grace > 0:
		p.Phase, p.graceEnds = InGrace, now.Add(d.Grace)
	default:
		p.Phase = Failed
	}
	// What the client leaves unacknowledged is older than what its heir has had
	// meanwhile, so it goes out in a term of its own.
	if heir := p.heir; heir != nil {
		r.recall(p)
		r.lend(p, heir)
	}
	r.review(p)
}

// Interrupted reports that the broker, not the client, ended the connection or cut its
// grace period short, as a restart does. The client gets its declared grace period to come
// back or, if it declared none, patience.
func (r *Registry) Interrupted(p *Participant, patience time.Duration, now message.Time) {
	switch d := p.Declaration; {
	case d == nil:
		p.Phase = Away
	case p.Phase == Present || p.Phase == InGrace:
		if d.Grace > 0 {
			patience = d.Grace
		}
		p.Phase, p.graceEnds = InGrace, now.Add(patience)
	}
	r.review(p)
}

// Ended reports that MQTT has ended a session that must be kept for a successor; see
// [Participant.Outlives].
func (r *Registry) Ended(p *Participant, now message.Time) { p.EndedAt = now }

// Replaced reports that the client of an ended session has started a new one.
// It is not coming back for the old queue, so any grace is over.
func (r *Registry) Replaced(p *Participant, now message.Time) {
	p.ReplacedAt = now
	r.noteOverlap(p)
	p.giveUp(now)
	r.review(p)
}

// Tick acts on the participant's deadlines.
func (r *Registry) Tick(p *Participant, now message.Time) {
	if p.graceEnds.Passed(now) {
		p.giveUp(now)
		r.review(p)
	}
	if p.OverlapEnds.Passed(now) {
		r.endOverlap(p)
	}
	if p.expires().Passed(now) {
		r.actions = append(r.actions, Action{Kind: Dissolve, Participant: p})
	}
}

// ErrNoSuccessor refuses a hand-over that would leave messages waiting.
var ErrNoSuccessor = errors.New("no successor of the client is online with an offer that is open to it and has room")

// HandOver lends a participant's queue at an operator's wish, until Release, whether
// or not its client is connected.
func (r *Registry) HandOver(p *Participant) error {
	if p.heir == nil && r.Choose(p) == nil {
		return ErrNoSuccessor
	}
	if p.Held = true; p.heir == nil {
		r.place(p) // first, so that the sessions which p covers do not take its place at the heir
	}
	r.review(p)
	return nil
}

// Release ends a hand-over at an operator's wish. A client that is away keeps
// its messages until it returns; a session that has ended is dissolved.
func (r *Registry) Release(p *Participant) { r.standDown(p) }

func (r *Registry) standDown(p *Participant) {
	p.Held, p.graceEnds = false, 0
	if p.Phase != Present {
		p.Phase = Away
	}
	r.review(p)
	if p.EndedAt != 0 && !p.Half.Client {
		r.actions = append(r.actions, Action{Kind: Dissolve, Participant: p})
	}
}

// review brings the pairs in line with a change to one participant.
func (r *Registry) review(p *Participant) {
	freed := p.heir
	if !p.NeedsHeir() {
		r.recall(p)
		r.setWaiting(p, false)
	} else if p.heir != nil && !r.openTo(p.heir, p.ID, p.User) {
		r.recall(p)
	}
	r.relist(p)
	r.reviewCovered(p, nil)
	if p.NeedsHeir() && p.heir == nil {
		r.place(p)
	}
	if r.chainsChanged {
		r.chainsChanged = false
		r.settle(nil)
		return
	}
	if freed != nil && p.heir != freed {
		r.settle(freed)
	}
	if p.Offers() {
		r.settle(p)
	}
}

// reviewCovered finds other heirs for the sessions that this heir can no longer cover, and
// for those that stays rejects, if it is not nil.
func (r *Registry) reviewCovered(heir *Participant, stays func(covered *Participant) bool) {
	var moved []*Participant
	kept := make(map[string]bool) // client ids, if the capacity is exceeded
	for _, covered := range slices.Clone(heir.covered) {
		open := heir.Offers() && r.openTo(heir, covered.ID, covered.User) && (stays == nil || stays(covered))
		if open && (heir.Offer.Capacity == 0 || len(heir.coveredByID) <= heir.Offer.Capacity) {
			continue
		}
		if open && (kept[covered.ID] || len(kept) < heir.Offer.Capacity) {
			kept[covered.ID] = true
			continue
		}
		r.recall(covered)
		moved = append(moved, covered)
	}
	for _, covered := range moved {
		r.place(covered)
	}
}

// place finds an heir for a participant that needs one, or lets it wait.
func (r *Registry) place(p *Participant) {
	if heir := r.chooseHere(p); heir != nil {
		r.lend(p, heir)
	} else {
		r.setWaiting(p, true)
	}
}

// settle tries again to find heirs for those who wait. If opened is not nil, only that
// participant's offer has changed, so only those whom it accepts are tried.
func (r *Registry) settle(opened *Participant) {
	if len(r.byVendor) == 0 || r.suspended {
		return
	}
	r.waiting = slices.DeleteFunc(r.waiting, func(p *Participant) bool {
		if opened != nil && !r.accepts(opened, p) {
			return false
		}
		heir := r.chooseHere(p)
		if heir != nil {
			p.waiting = false
			r.lend(p, heir)
		}
		return heir != nil
	})
}

func (r *Registry) setWaiting(p *Participant, waiting bool) {
	if waiting && !p.waiting {
		r.waiting = append(r.waiting, p)
	} else if !waiting && p.waiting {
		r.waiting = without(r.waiting, p)
	}
	p.waiting = waiting
}

// lend makes heir cover p. An heir is sent messages in the order of their terms, so if it
// already covers newer sessions of the same client, those get new terms after p's.
func (r *Registry) lend(p, heir *Participant) {
	r.setWaiting(p, false)
	newer := heir.addCovered(p)
	r.beginTerm(p, heir)
	for _, covered := range newer {
		r.actions = append(r.actions, Action{Kind: Recall, Participant: covered, Heir: heir, Term: covered.Term()})
		r.beginTerm(covered, heir)
	}
}

func (r *Registry) beginTerm(p, heir *Participant) {
	r.lastTerm = r.nextTerm(p)
	p.heir = heir
	p.Covers = append(p.Covers[max(len(p.Covers)+1-maxCovers, 0):], Cover{Successor: heir.ID, Term: r.lastTerm})
	r.actions = append(r.actions, Action{Kind: Lend, Participant: p, Heir: heir, Term: r.lastTerm})
}

func (r *Registry) recall(p *Participant) {
	if p.heir == nil {
		return
	}
	r.actions = append(r.actions, Action{Kind: Recall, Participant: p, Heir: p.heir, Term: p.Term()})
	p.heir.removeCovered(p)
	p.heir = nil
}

// TakeCovers returns who has stood in for a participant since it was last asked. An
// heir that goes on standing in is counted afresh from here.
func (r *Registry) TakeCovers(p *Participant) []Cover {
	covers, term := p.Covers, p.Term()
	p.Covers = nil
	if p.heir != nil {
		p.Covers = []Cover{{Successor: p.heir.ID, Term: term}}
	}
	return covers
}
