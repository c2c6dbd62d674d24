package admission

import (
	"fmt"
	"hash/maphash"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A Table is the state behind the limits and bans. Its owner calls its methods
// one at a time; only Ticket.Publish and CheckBans are concurrent.
type Table struct {
	limits    atomic.Pointer[Limits]
	users     ledger[string]
	addresses ledger[netip.Addr]
	flaps     flapWatch
	bans      banList
	steered   []steeredBatch
}

// New makes a Table with no connections and no bans.
func New(limits Limits) *Table {
	t := &Table{
		users:     newLedger[string](),
		addresses: newLedger[netip.Addr](),
		flaps:     flapWatch{maphash.MakeSeed(), newRecent[[]time.Time]()},
		bans: banList{
			byTarget:      map[target][]*listedBan{},
			prefixLengths: map[int]int{},
		},
	}
	t.SetLimits(limits)
	return t
}

// SetLimits changes the limits, for existing tickets too. Connections admitted
// while there were none are unknown to the Table, so afterwards call Enrol for
// each live connection whose ticket is nil. A lower limit closes no connection.
func (t *Table) SetLimits(limits Limits) { t.limits.Store(&limits) }

// Enrol counts a connection that is already live, whatever the limits say. It
// returns nil, and keeps nothing, while no limit on connections or rates is set.
func (t *Table) Enrol(who Who) *Ticket {
	if !t.limits.Load().needAccounts() {
		return nil
	}
	ticket := &Ticket{table: t, user: t.users.open(who.User), address: t.addresses.open(who.host())}
	t.users.join(ticket.user)
	t.addresses.join(ticket.address)
	return ticket
}

// Witness is Enrol for a connection that another node has just admitted, which
// also counts towards its user's connect rate and towards flapping.
func (t *Table) Witness(who Who, now time.Time) *Ticket {
	limits := t.limits.Load()
	if limits.watchFlapping() {
		t.flaps.record(who, limits, now)
	}
	ticket := t.Enrol(who)
	if ticket != nil && ticket.user != nil && ticket.user.connects.wait(limits.ConnectRatePerUser, now) == 0 {
		ticket.user.connects.take(limits.ConnectRatePerUser, now)
	}
	return ticket
}

// Release gives up a connection's place. Releasing a ticket again does nothing.
func (t *Table) Release(ticket *Ticket) {
	if ticket == nil || ticket.released {
		return
	}
	ticket.released = true
	t.users.leave(ticket.user)
	t.addresses.leave(ticket.address)
}

// Screen judges a connection before its login is checked, by the bans on its
// address and client id, by [Table.Steer] and by its address's connect rate. It
// ignores who.User, which is only a claim so far.
func (t *Table) Screen(who Who, now time.Time) *packet.Error {
	if ban := t.bans.find(now, who.host(), target{clientID: who.ClientID}); ban != nil {
		return ban.refusal()
	}
	if refusal := t.checkSteered(who.ClientID, now); refusal != nil {
		return refusal
	}
	rate := t.limits.Load().ConnectRatePerAddress
	if rate <= 0 || !who.Address.IsValid() {
		return nil
	}
	connects := &t.addresses.open(who.host()).connects
	if connects.wait(rate, now) > 0 {
		return packet.Errorf(packet.ConnectionRateExceeded, "the address is over its limit of %d connects a second", rate)
	}
	connects.take(rate, now)
	return nil
}

// Admit judges a connection whose login has passed, and returns its ticket as
// Enrol does. A refusal takes nothing from any limit.
//
// replaces is the ticket of the connection that this one takes over, or nil. It
// does not count against the newcomer, and the caller still releases it.
func (t *Table) Admit(who Who, replaces *Ticket, now time.Time) (*Ticket, *packet.Error) {
	if refusal := t.CheckBans(who, now); refusal != nil {
		return nil, refusal
	}
	limits := t.limits.Load()
	if refusal := t.checkAccounts(who, replaces, limits, now); refusal != nil {
		return nil, refusal
	}
	if limits.watchFlapping() && who.ClientID != "" && t.flaps.record(who, limits, now) {
		return nil, t.banForFlapping(who, limits, now)
	}
	ticket := t.Enrol(who)
	if ticket != nil && ticket.user != nil {
		ticket.user.connects.take(limits.ConnectRatePerUser, now)
	}
	return ticket, nil
}

// CheckBans refuses a client that any ban covers. It changes nothing, so several
// calls of it may be under way at once, and beside one of Screen or Publish.
func (t *Table) CheckBans(who Who, now time.Time) *packet.Error {
	if ban := t.bans.find(now, who.host(),
		target{user: who.User},
		target{clientID: who.ClientID},
		target{user: who.User, clientID: who.ClientID, automatic: true},
	); ban != nil {
		return ban.refusal()
	}
	return nil
}

func (t *Table) checkAccounts(who Who, replaces *Ticket, limits *Limits, now time.Time) *packet.Error {
	if !limits.needAccounts() {
		return nil
	}
	if replaces == nil || replaces.released {
		replaces = &Ticket{}
	}
	user, address := t.users.open(who.User), t.addresses.open(who.host())
	switch {
	case user != nil && user.connects.wait(limits.ConnectRatePerUser, now) > 0:
		return packet.Errorf(packet.ConnectionRateExceeded, "the user is over its limit of %d connects a second", limits.ConnectRatePerUser)
	case user.atLimit(limits.ConnectionsPerUser, replaces.user):
		return packet.Errorf(packet.QuotaExceeded, "the user is at its limit of %d connections", limits.ConnectionsPerUser)
	case address.atLimit(limits.ConnectionsPerAddress, replaces.address):
		return packet.Errorf(packet.QuotaExceeded, "the address is at its limit of %d connections", limits.ConnectionsPerAddress)
	}
	return nil
}

func (t *Table) banForFlapping(who Who, limits *Limits, now time.Time) *packet.Error {
	reason := fmt.Sprintf("more than %d connects in %s", limits.FlapCount, limits.FlapWindow)
	ban, err := t.AddBan(Ban{
		User: who.User, ClientID: who.ClientID,
		Reason: reason, Until: now.Add(limits.FlapBan), Automatic: true,
	}, now)
	if err != nil {
		// With no room for a ban, its record still holds the client to FlapCount.
		return packet.Errorf(packet.Banned, "%s", reason)
	}
	t.flaps.forget(who)
	return ban.refusal()
}

// ForgetFlaps gives a client a clean record, as an automatic ban does on the node that makes it.
func (t *Table) ForgetFlaps(who Who) { t.flaps.forget(who) }

func (b Ban) refusal() *packet.Error {
	if b.Automatic {
		return packet.Errorf(packet.Banned, "automatic ban %s for %s", b.ID, b.Reason)
	}
	return packet.Errorf(packet.Banned, "ban %s", b.ID)
}

// Sweep forgets idle rate and flap state and the bans that have ended, and
// returns those bans' ids, sorted. No verdict waits for it.
func (t *Table) Sweep(now time.Time) []string {
	t.users.sweep(now)
	t.addresses.sweep(now)
	t.sweepSteered(now)
	t.flaps.sweep(t.limits.Load().FlapWindow, now)

	var ended []string
	t.bans.byID.Scan(func(id string, ban *listedBan) bool {
		if ban.Ended(now) {
			ended = append(ended, id)
		}
		return true
	})
	for _, id := range ended {
		t.RemoveBan(id)
	}
	return ended
}
