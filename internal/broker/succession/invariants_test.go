package succession

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestInvariantsHoldInRandomHistories(t *testing.T) {
	handOvers := uint64(0)
	for seed := range uint64(200) {
		w := newWorld(t)
		dice := dice{rand.New(rand.NewPCG(seed, 0))}
		audit := audit{world: w, lent: make(map[uint64]Action)}
		w.observe = audit.observe
		for range 200 {
			line := dice.command(w)
			if line == "restart" {
				clear(audit.lent)
			}
			w.say("> %s", line)
			w.run(line)
			w.wait(0) // a new declaration may have brought a deadline forward
			if audit.check(); len(audit.faults) > 0 {
				t.Fatalf("seed %d:\n%s%s", seed, &w.output, strings.Join(audit.faults, "\n"))
			}
		}
		handOvers += w.registry.LastTerm()

		for len(w.participants) > 0 {
			w.remove(w.participants[0])
		}
		if r := w.registry; len(r.byID)+len(r.byVendor)+len(r.byMAC)+len(r.lastOwner)+r.Waiting() > 0 {
			t.Fatalf("seed %d: with no participants, the registry still holds %+v", seed, r)
		}
	}
	if handOvers < 1000 {
		t.Errorf("%d hand-overs are too few to show anything", handOvers)
	}
}

type dice struct{ *rand.Rand }

func (d dice) pick(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d dice) id() string { return d.pick("a", "b", "c", "d", "e", "f") }

func (d dice) mac() string { return d.pick("02:00:00:00:00:01", "02:00:00:00:00:02") }

func (d dice) offer() string {
	options := []string{"all", d.pick("", "mac="+d.mac()), d.pick("", "capacity=1", "capacity=2"), d.pick("", "", "for="+d.id()+","+d.id())}
	return d.pick("standby", "offer", "offer/acme") + "?" + strings.Join(slices.DeleteFunc(options, func(o string) bool { return o == "" }), "&")
}

func (d dice) declaration() string {
	successor := func() string { return d.pick(d.id(), d.id(), d.id(), "mac:"+d.mac(), "mac:"+d.mac(), "*") }
	return "successor/" + successor() + d.pick("", ","+successor()) + d.pick("", "?on=any", "?grace=10s", "?vendor=acme", "?expiry=1m")
}

// command draws one that the broker could give in the world's present state.
func (d dice) command(w *world) string {
	id, user := d.id(), d.pick("", "", "", " as ann")
	p := w.current[id]
	switch {
	case d.IntN(8) == 0:
		return d.pick("wait 7s", "wait 7s", "wait 40s", "wait 40s", "across-users on", "across-users off", "restart")
	case p == nil || d.IntN(10) == 0:
		return "connect " + id + user + " " + d.declaration() + " " + d.pick("", d.offer(), d.offer())
	case d.IntN(4) == 0 && p.Phase != Present || d.IntN(3) == 0:
		return fmt.Sprintf(d.pick("subscribe %s "+d.offer(), "subscribe %s "+d.offer(), "subscribe %s "+d.declaration(),
			"withdraw %s offer", "withdraw %s declaration", "hand-over %s", "release %s", "covers %s"), id)
	case p.Phase == Present:
		return d.pick("fail ", "fail ", "leave ") + id
	case p.EndedAt == 0:
		return d.pick("resume "+id, "resume "+id+user, "end "+id)
	}
	return "waiting"
}

// An audit knows the hand-overs only from the actions, as the broker does.
type audit struct {
	*world
	lent     map[uint64]Action // by the covered session's key
	lastTerm uint64
	faults   []string
}

func (a *audit) require(holds bool, format string, args ...any) {
	if !holds {
		a.faults = append(a.faults, fmt.Sprintf(format, args...))
	}
}

func (a *audit) observe(action Action) {
	switch p := action.Participant; action.Kind {
	case Lend:
		a.require(a.lent[p.Key].Heir == nil, "%s has two heirs", p.ID)
		a.require(action.Term > a.lastTerm, "term %d follows term %d", action.Term, a.lastTerm)
		a.lent[p.Key], a.lastTerm = action, action.Term
	case Recall:
		a.require(a.lent[p.Key].Heir == action.Heir && a.lent[p.Key].Term == action.Term, "the recall of %s matches no loan", p.ID)
		delete(a.lent, p.Key)
	}
}

func (a *audit) load(heir *Participant) (covered int) {
	for _, loan := range a.lent {
		if loan.Heir == heir {
			covered++
		}
	}
	return covered
}

// clients counts the ids that an heir covers, with any further ones.
func (a *audit) clients(heir *Participant, ids ...string) int {
	for _, loan := range a.lent {
		if loan.Heir == heir {
			ids = append(ids, loan.Participant.ID)
		}
	}
	slices.Sort(ids)
	return len(slices.Compact(ids))
}

func (a *audit) willing(heir, p *Participant) bool {
	switch {
	case heir.Offer == nil || heir.Phase != Present || heir.Held || heir.ID == p.ID:
		return false
	case heir.Offer.For != nil:
		return slices.Contains(heir.Offer.For, p.ID)
	}
	return a.registry.acrossUsers || heir.User == p.User
}

// reachable is the slow, obvious walk of a participant's chain.
func (a *audit) reachable(p *Participant, seen map[*Participant]bool) (found []*Participant) {
	if p == nil || seen[p] || p.Declaration == nil {
		return nil
	}
	seen[p] = true
	for _, successor := range p.Declaration.Successors {
		if next := a.registry.nextInChain(successor); next != nil {
			found = append(append(found, next), a.reachable(next, seen)...)
		}
		for _, other := range a.participants {
			if successor.Any && other.Offer != nil && other.Offer.Vendor == p.Declaration.Vendor {
				found = append(found, other)
			}
		}
	}
	return found
}

func (a *audit) check() {
	waiting, covered := 0, 0
	for _, p := range a.participants {
		loan, load := a.lent[p.Key], a.load(p)
		a.require(loan.Heir == p.Heir() && loan.Term == p.Term() && load == len(p.Covered()), "the actions and the registry differ on %s", p.ID)
		a.require(p.Offer == nil || p.Offer.Capacity == 0 || a.clients(p) <= p.Offer.Capacity, "%s is over its capacity", p.ID)
		a.require(len(p.Covers) <= maxCovers, "%s has %d covers", p.ID, len(p.Covers))
		a.require(p.Phase != InGrace && p.EndedAt == 0 || p.Deadline() > a.now, "%s would stay as it is for good", p.ID)
		switch {
		case loan.Heir != nil:
			covered++
			for _, other := range loan.Heir.Covered() {
				a.require(other.ID != p.ID || other.Key <= p.Key || other.Term() > p.Term(), "the terms of %s go backwards", p.ID)
			}
			a.require(p.NeedsHeir(), "%s has an heir and needs none", p.ID)
			a.require(a.willing(loan.Heir, p), "%s has no offer for %s", loan.Heir.ID, p.ID)
		case p.NeedsHeir():
			waiting++
			for _, heir := range a.reachable(p, make(map[*Participant]bool)) {
				qualifies := a.willing(heir, p) && (heir.Offer.Capacity == 0 || a.clients(heir, p.ID) <= heir.Offer.Capacity)
				a.require(!qualifies, "%s waits, though %s qualifies", p.ID, heir.ID)
			}
		}
	}
	a.require(covered == len(a.lent), "a participant that is gone still has an heir")
	a.require(waiting == a.registry.Waiting(), "%d wait, but the registry counts %d", waiting, a.registry.Waiting())
}
