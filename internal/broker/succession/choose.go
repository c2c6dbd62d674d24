package succession

import (
	"iter"
	"slices"
)

// maxChain bounds how many clients' lists are read to find one heir.
const maxChain = 256

// Choose returns who would inherit from the participant now, or nil: the first of its
// list that qualifies, or else the first of their lists, and so on.
func (r *Registry) Choose(p *Participant) *Participant {
	if r.suspended {
		return nil
	}
	for successor, vendor := range r.chain(p) {
		if successor.Any {
			if heir := r.leastLoaded(vendor, p); heir != nil {
				return heir
			}
		} else if heir := r.named(successor); heir != nil && r.accepts(heir, p) {
			return heir
		}
	}
	return nil
}

// reaches reports whether the participant's list leads to heir.
func (r *Registry) reaches(p, heir *Participant) bool {
	for successor, vendor := range r.chain(p) {
		if successor.Any && heir.Offer.Vendor == vendor || r.named(successor) == heir {
			return true
		}
	}
	return false
}

// chain lists a participant's successors, then theirs, breadth first and without
// looping, each with the vendor of the declaration that names it.
func (r *Registry) chain(p *Participant) iter.Seq2[Successor, string] {
	return func(yield func(Successor, string) bool) {
		chain := append(make([]*Participant, 0, 8), p)
		for i := 0; i < len(chain); i++ {
			declaration := chain[i].Declaration
			if declaration == nil {
				continue
			}
			for _, successor := range declaration.Successors {
				if !yield(successor, declaration.Vendor) {
					return
				}
				if next := r.nextInChain(successor); next != nil && len(chain) < maxChain && !slices.Contains(chain, next) {
					chain = append(chain, next)
				}
			}
		}
	}
}

// named returns the participant that an id or a MAC stands for now.
func (r *Registry) named(successor Successor) *Participant {
	if owners := r.byMAC[successor.MAC]; len(owners) > 0 {
		return owners[0]
	}
	return r.byID[successor.ID]
}

// nextInChain is like named, except that a MAC with no online owner stands for its last
// owner, so that a chain goes on through a successor that has failed.
func (r *Registry) nextInChain(successor Successor) *Participant {
	if p := r.named(successor); p != nil {
		return p
	}
	return r.lastOwner[successor.MAC]
}

func (r *Registry) leastLoaded(vendor string, p *Participant) (best *Participant) {
	for _, heir := range r.byVendor[vendor] {
		if (best == nil || heir.Load() < best.Load()) && r.accepts(heir, p) {
			if best = heir; best.Load() == 0 {
				break
			}
		}
	}
	return best
}

func (r *Registry) accepts(heir, p *Participant) bool {
	return heir.listed && heir.Offers() && (heir.hasRoomFor(p.ID) || r.coversRemotely(heir, p.ID)) && r.openTo(heir, p.ID, p.User)
}

func (r *Registry) openTo(heir *Participant, id, user string) bool {
	if len(heir.Offer.For) > 0 {
		return heir.ID != id && slices.Contains(heir.Offer.For, id)
	}
	return heir.ID != id && (r.acrossUsers || heir.User == user)
}

// A Candidate is an offer as other clients see it.
type Candidate struct {
	Client string `json:"client"`
	Vendor string `json:"vendor,omitempty"`
	MAC    string `json:"mac,omitempty"`
}

// Candidates lists the online offers of a vendor that are open to a client,
// longest online first.
func (r *Registry) Candidates(id, user, vendor string) []Candidate {
	candidates := []Candidate{}
	for _, heir := range r.byVendor[vendor] {
		if !r.openTo(heir, id, user) {
			continue
		}
		candidate := Candidate{Client: heir.ID, Vendor: vendor}
		if mac := heir.Offer.MAC; mac != "" && r.byMAC[mac][0] == heir {
			candidate.MAC = mac
		}
		candidates = append(candidates, candidate)
	}
	return candidates
}

// relist puts a participant among the open offers, or takes it out, as its state says.
func (r *Registry) relist(p *Participant) {
	if open := p.Offers(); open && !p.listed {
		r.refile(p, nil, p.Offer)
	} else if !open && p.listed {
		r.refile(p, p.Offer, nil)
	}
	p.listed = p.Offers()
	if p.Offer != nil && p.Offer.MAC != "" && len(r.byMAC[p.Offer.MAC]) == 0 && r.lastOwner[p.Offer.MAC] == nil {
		r.lastOwner[p.Offer.MAC] = p // it has just left, or was stored
		r.chainsChanged = r.chainsChanged || p.Declaration != nil
	}
}

// refile updates the indexes by vendor and by MAC when a participant's open offer changes;
// nil stands for no open offer.
func (r *Registry) refile(p *Participant, from, to *Offer) {
	r.actions = append(r.actions, Action{Kind: OffersChanged})
	if from == nil || to == nil || from.Vendor != to.Vendor {
		if from != nil {
			removeFrom(r.byVendor, from.Vendor, p)
		}
		if to != nil {
			r.byVendor[to.Vendor] = append(r.byVendor[to.Vendor], p)
		}
	}
	fromMAC, toMAC := from.address(), to.address()
	if fromMAC == toMAC {
		return
	}
	if fromMAC != "" {
		owned := r.byMAC[fromMAC][0] == p
		if removeFrom(r.byMAC, fromMAC, p); owned && len(r.byMAC[fromMAC]) > 0 {
			r.chainsChanged = true
		}
	}
	if toMAC != "" {
		r.chainsChanged = r.chainsChanged || p.Declaration != nil && r.lastOwner[toMAC] != p
		r.byMAC[toMAC] = append(r.byMAC[toMAC], p)
		delete(r.lastOwner, toMAC)
	}
}

func (o *Offer) address() string {
	if o == nil {
		return ""
	}
	return o.MAC
}

func removeFrom(lists map[string][]*Participant, key string, p *Participant) {
	if lists[key] = without(lists[key], p); len(lists[key]) == 0 {
		delete(lists, key)
	}
}
