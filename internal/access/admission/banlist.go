package admission

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/btree"
)

const (
	// The operator's bans and the automatic ones each have this much room, so
	// that flapping clients cannot use up the operator's.
	maxBans = 50_000
	// maxBansPerTarget keeps a lookup short.
	maxBansPerTarget = 32
	newBanIDBytes    = 12
)

// The refusals of AddBan that are not about the ban's form.
var (
	ErrTooManyBans = errors.New("too many bans")
	ErrBanEnded    = errors.New("the ban's end is in the past")
)

type listedBan struct {
	Ban
	target target
}

// weight is how much room a ban takes: one place, and another for each KiB of names.
func (b *listedBan) weight() int { return 1 + (len(b.User)+len(b.ClientID))/1024 }

type banList struct {
	byID     btree.Map[string, *listedBan]
	byTarget map[target][]*listedBan
	// prefixLengths counts the address bans of each length. An address is looked
	// up once for each length in use.
	prefixLengths               map[int]int
	operatorLoad, automaticLoad int
}

func (l *banList) load(b *listedBan) *int {
	if b.Automatic {
		return &l.automaticLoad
	}
	return &l.operatorLoad
}

// AddBan puts a ban in force, and returns it with its ID and with its address in
// the usual spelling. It replaces any ban of the same ID. Closing the connections
// that the ban Matches is up to the caller.
func (t *Table) AddBan(ban Ban, now time.Time) (Ban, error) {
	covered, err := ban.target()
	if err != nil {
		return Ban{}, err
	}
	if ban.Ended(now) {
		return Ban{}, ErrBanEnded
	}
	if ban.ID == "" {
		// Random, so that ids stay apart across restarts and nodes.
		ban.ID = strings.ToLower(rand.Text()[:newBanIDBytes])
	}
	if covered.network.IsSingleIP() {
		ban.Address = covered.network.Addr().String()
	} else if covered.network.IsValid() {
		ban.Address = covered.network.String()
	}

	added := &listedBan{ban, covered}
	replaced, _ := t.bans.byID.Get(ban.ID)
	t.RemoveBan(ban.ID)
	if err := t.bans.checkRoom(added); err != nil {
		if replaced != nil {
			t.bans.insert(replaced)
		}
		return Ban{}, err
	}
	t.bans.insert(added)
	return ban, nil
}

func (l *banList) checkRoom(b *listedBan) error {
	if *l.load(b)+b.weight() > maxBans {
		return fmt.Errorf("%w: the limit is %d", ErrTooManyBans, maxBans)
	}
	if len(l.byTarget[b.target]) >= maxBansPerTarget {
		return fmt.Errorf("%w: the limit is %d on one user, client or address", ErrTooManyBans, maxBansPerTarget)
	}
	return nil
}

func (l *banList) insert(b *listedBan) {
	l.byID.Set(b.ID, b)
	l.byTarget[b.target] = append(l.byTarget[b.target], b)
	*l.load(b) += b.weight()
	if b.target.network.IsValid() {
		l.prefixLengths[b.target.network.Bits()]++
	}
}

// RemoveBan lifts a ban, and reports whether there was one.
func (t *Table) RemoveBan(id string) bool {
	list := &t.bans
	removed, found := list.byID.Delete(id)
	if !found {
		return false
	}
	rest := slices.DeleteFunc(list.byTarget[removed.target], func(b *listedBan) bool { return b == removed })
	if list.byTarget[removed.target] = rest; len(rest) == 0 {
		delete(list.byTarget, removed.target)
	}
	*list.load(removed) -= removed.weight()
	if network := removed.target.network; network.IsValid() {
		if list.prefixLengths[network.Bits()]--; list.prefixLengths[network.Bits()] == 0 {
			delete(list.prefixLengths, network.Bits())
		}
	}
	return true
}

// Bans lists the bans in force, sorted by ID.
func (t *Table) Bans(now time.Time) []Ban {
	bans := make([]Ban, 0, t.bans.byID.Len())
	t.Ascend("", func(_ string, ban Ban) bool {
		if !ban.Ended(now) {
			bans = append(bans, ban)
		}
		return true
	})
	return bans
}

// Ascend visits the bans by ID, from one on, until visit returns false. Some may
// have ended since the last Sweep. Like CheckBans, it changes nothing.
func (t *Table) Ascend(from string, visit func(id string, ban Ban) bool) {
	t.bans.byID.Ascend(from, func(id string, listed *listedBan) bool { return visit(id, listed.Ban) })
}

// find returns a ban in force on one of the targets or on the address, or nil.
func (l *banList) find(now time.Time, address netip.Addr, targets ...target) *listedBan {
	if l.byID.Len() == 0 {
		return nil
	}
	for bits := range l.prefixLengths {
		if network, err := address.Prefix(bits); err == nil && network.IsValid() {
			targets = append(targets, target{network: network})
		}
	}
	for _, covered := range targets {
		for _, listed := range l.byTarget[covered] {
			if !listed.Ended(now) {
				return listed
			}
		}
	}
	return nil
}

// Ban returns the ban with an ID, if there is one.
func (t *Table) Ban(id string) (_ Ban, found bool) {
	if listed, found := t.bans.byID.Get(id); found {
		return listed.Ban, true
	}
	return Ban{}, false
}
