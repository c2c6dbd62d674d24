package admission

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

func at(offset time.Duration) time.Time { return time.Unix(1_800_000_000, 0).Add(offset) }

func who(clientID, user, address string) Who {
	parsed, _ := netip.ParseAddr(address) // "" is a Unix socket
	return Who{clientID, user, parsed}
}

func reasonOf(refusal *packet.Error) packet.Reason {
	if refusal == nil {
		return packet.Success
	}
	return refusal.Reason
}

func expectAdmit(t *testing.T, table *Table, w Who, now time.Time, want packet.Reason) *Ticket {
	t.Helper()
	ticket, refusal := table.Admit(w, nil, now)
	if reasonOf(refusal) != want || refusal != nil && ticket != nil {
		t.Fatalf("Admit(%v): got %v, want %v", w, refusal, want)
	}
	return ticket
}

func expectScreen(t *testing.T, table *Table, w Who, now time.Time, want packet.Reason) {
	t.Helper()
	if refusal := table.Screen(w, now); reasonOf(refusal) != want {
		t.Fatalf("Screen(%v): got %v, want %v", w, refusal, want)
	}
}

func expectWaits(t *testing.T, ticket *Ticket, now time.Time, want ...time.Duration) {
	t.Helper()
	for i, wait := range want {
		if got := ticket.Publish(now); got != wait {
			t.Fatalf("publish %d: wait %v, want %v", i, got, wait)
		}
	}
}

func remembered(t *Table) int {
	return len(t.users.live) + t.users.idle.Len() + len(t.addresses.live) + t.addresses.idle.Len() +
		t.flaps.connects.Len() + t.bans.byID.Len() + len(t.bans.byTarget) + len(t.bans.prefixLengths)
}

func TestLimitsSetLaterCoverEnrolledConnections(t *testing.T) {
	table, ann := New(Limits{}), who("a", "ann", "192.0.2.1")
	expectScreen(t, table, ann, at(0), packet.Success)
	ticket := expectAdmit(t, table, ann, at(0), packet.Success)
	if ticket != nil || table.Enrol(ann) != nil || ticket.Publish(at(0)) != 0 || remembered(table) != 0 {
		t.Fatal("something is kept with no limits")
	}
	table.Release(ticket)

	table.SetLimits(Limits{ConnectionsPerUser: 1})
	ticket, second := table.Enrol(ann), table.Enrol(ann)
	table.Release(second)
	expectAdmit(t, table, who("b", "ann", "192.0.2.2"), at(0), packet.QuotaExceeded)

	table.SetLimits(Limits{ConnectionsPerAddress: 1, PublishRatePerAddress: 1})
	expectAdmit(t, table, who("b", "bob", "192.0.2.1"), at(0), packet.QuotaExceeded)
	expectWaits(t, ticket, at(0), 0, time.Second)
	table.SetLimits(Limits{})
	expectWaits(t, ticket, at(0), 0, 0)
}

func TestConnectionCountsAgreeWithAModel(t *testing.T) {
	const perUser, perAddress = 3, 4
	random := rand.New(rand.NewPCG(1, 2))
	users := []string{"", "ann", "bob", "carl"}
	addresses := []string{"", "192.0.2.1", "::ffff:192.0.2.1", "192.0.2.2", "2001:db8::1"}
	type connection struct {
		Who
		ticket *Ticket
	}
	table := New(Limits{ConnectionsPerUser: perUser, ConnectionsPerAddress: perAddress})
	var live []connection
	var closed *Ticket
	for step := range 5000 {
		newcomer := who("c", users[random.IntN(len(users))], addresses[random.IntN(len(addresses))])
		replaces := closed
		if len(live) > 0 && random.IntN(2) == 0 {
			replaces = live[random.IntN(len(live))].ticket
		}
		others := slices.DeleteFunc(slices.Clone(live), func(c connection) bool { return c.ticket == replaces })
		sameUser, sameAddress := 0, 0
		for _, other := range others {
			if other.User != "" && other.User == newcomer.User {
				sameUser++
			}
			if other.Address.IsValid() && other.Address.Unmap() == newcomer.Address.Unmap() {
				sameAddress++
			}
		}
		want := packet.Success
		if sameUser >= perUser || sameAddress >= perAddress {
			want = packet.QuotaExceeded
		}
		ticket, refusal := table.Admit(newcomer, replaces, at(0))
		if reasonOf(refusal) != want {
			t.Fatalf("step %d: got %v, want %v", step, refusal, want)
		}
		if refusal == nil {
			table.Release(replaces)
			others = append(others, connection{newcomer, ticket})
			live = others
		}
		if len(live) > 14 || len(live) > 0 && random.IntN(5) == 0 {
			closed, live = live[0].ticket, live[1:]
			table.Release(closed)
			table.Sweep(at(0))
		}
	}
	for _, c := range live {
		table.Release(c.ticket)
	}
	if table.Sweep(at(0)); remembered(table) != 0 {
		t.Errorf("%d entries outlive the connections", remembered(table))
	}
}

func TestConnectRatePerAddress(t *testing.T) {
	table := New(Limits{ConnectRatePerAddress: 4})
	for _, start := range []time.Duration{0, time.Hour} { // a long pause saves up one second only
		for range 4 {
			expectScreen(t, table, who("a", "", "192.0.2.1"), at(start), packet.Success)
		}
		table.Sweep(at(start))
		expectScreen(t, table, who("b", "", "::ffff:192.0.2.1"), at(start+249*time.Millisecond), packet.ConnectionRateExceeded)
		expectScreen(t, table, who("b", "", "192.0.2.1"), at(start+250*time.Millisecond), packet.Success)
		expectScreen(t, table, who("b", "", "192.0.2.1"), at(start+250*time.Millisecond), packet.ConnectionRateExceeded)
		expectScreen(t, table, who("b", "", "192.0.2.2"), at(start), packet.Success)
		for range 10 {
			expectScreen(t, table, who("b", "", ""), at(start), packet.Success)
		}
	}
}

func TestConnectRatePerUserCountsOnlyAdmittedLogins(t *testing.T) {
	table := New(Limits{ConnectRatePerUser: 2, ConnectionsPerAddress: 1})
	expectAdmit(t, table, who("a", "bob", "192.0.2.1"), at(0), packet.Success)
	for range 5 {
		expectScreen(t, table, who("a", "ann", ""), at(0), packet.Success)
		expectAdmit(t, table, who("a", "ann", "192.0.2.1"), at(0), packet.QuotaExceeded)
		expectAdmit(t, table, who("a", "", ""), at(0), packet.Success)
	}
	for range 2 {
		table.Release(expectAdmit(t, table, who("a", "ann", ""), at(0), packet.Success))
	}
	expectAdmit(t, table, who("b", "ann", ""), at(0), packet.ConnectionRateExceeded)
	expectAdmit(t, table, who("b", "ann", ""), at(500*time.Millisecond), packet.Success)
}

func TestPublishTakesFromBothRatesOrNeither(t *testing.T) {
	const half, quarter = 500 * time.Millisecond, 250 * time.Millisecond
	table := New(Limits{PublishRatePerUser: 2, PublishRatePerAddress: 4})
	ann := table.Enrol(who("a", "ann", "192.0.2.1"))
	expectWaits(t, ann, at(0), 0, 0, half, half, half)
	expectWaits(t, table.Enrol(who("b", "", "192.0.2.1")), at(0), 0, 0, quarter)
	expectWaits(t, table.Enrol(who("c", "bob", "192.0.2.1")), at(0), quarter, quarter)
	expectWaits(t, table.Enrol(who("d", "bob", "")), at(0), 0, 0, half)
	expectWaits(t, table.Enrol(who("e", "", "")), at(0), 0, 0, 0, 0, 0)

	// Reconnecting, even from elsewhere, refills nothing.
	table.Release(ann)
	table.Sweep(at(0))
	ann = table.Enrol(who("f", "ann", "192.0.2.2"))
	expectWaits(t, ann, at(0), half)
	expectWaits(t, ann, at(half), 0, half)
	if allocations := testing.AllocsPerRun(10, func() { ann.Publish(at(half)) }); allocations != 0 {
		t.Errorf("Publish allocates %v times", allocations)
	}
}

func TestAPublisherThatWaitsAsToldGetsItsRate(t *testing.T) {
	for _, rate := range []int{1, 3, 7, 1000} {
		ticket, sent := New(Limits{PublishRatePerUser: rate}).Enrol(who("a", "ann", "")), 0
		for now := at(0); !now.After(at(10*time.Second)) && sent < 100*rate; {
			wait := ticket.Publish(now)
			if now = now.Add(wait); wait == 0 {
				sent++
			}
		}
		if want := rate + 10*rate; sent != want {
			t.Errorf("at %d a second: sent %d in 10 s, want %d with the burst", rate, sent, want)
		}
	}
}

func TestConcurrentPublishersShareOneBurst(t *testing.T) {
	limits := Limits{PublishRatePerUser: 1000, PublishRatePerAddress: 1000}
	table := New(limits)
	var sent atomic.Int64
	var publishers sync.WaitGroup
	var tickets []*Ticket
	for i := range 4 {
		ticket := table.Enrol(who("c", "ann", fmt.Sprint("192.0.2.", i%2)))
		publishers.Go(func() {
			for range 1000 {
				if ticket.Publish(at(0)) == 0 {
					sent.Add(1)
				}
			}
		})
		tickets = append(tickets, ticket)
	}
	for _, ticket := range tickets {
		table.SetLimits(limits)
		table.Release(ticket)
		table.Sweep(at(0))
	}
	if publishers.Wait(); sent.Load() != 1000 {
		t.Errorf("%d publishes went through", sent.Load())
	}
}

func TestAFlappingClientIsBannedForAWhile(t *testing.T) {
	table, pump := New(Limits{FlapCount: 3, FlapWindow: time.Minute, FlapBan: 10 * time.Second}), who("pump", "ann", "192.0.2.1")
	for i := range 10 { // exactly at the limit
		expectAdmit(t, table, pump, at(time.Duration(i)*20*time.Second), packet.Success)
	}
	banned := at(181 * time.Second)
	table.Sweep(banned)
	expectAdmit(t, table, pump, banned, packet.Banned)
	expectAdmit(t, table, who("pump", "ann", "192.0.2.2"), banned.Add(9*time.Second), packet.Banned)
	expectAdmit(t, table, who("valve", "ann", "192.0.2.1"), banned, packet.Success)

	bans := table.Bans(banned)
	if len(bans) != 1 || !bans[0].Automatic || !bans[0].Matches(pump) || bans[0].Until != banned.Add(10*time.Second) {
		t.Fatalf("bans %+v", bans)
	}
	expectAdmit(t, table, pump, bans[0].Until, packet.Success)
	if ended := table.Sweep(at(time.Hour)); !slices.Equal(ended, []string{bans[0].ID}) || remembered(table) != 0 {
		t.Errorf("ended %v, with %d entries left", ended, remembered(table))
	}
}

func TestNobodyGetsAnotherUsersClientBanned(t *testing.T) {
	for _, flapper := range []string{"eve", ""} {
		table, victim := New(Limits{FlapCount: 1, FlapWindow: time.Minute, FlapBan: time.Hour}), who("pump", "ann", "192.0.2.1")
		expectAdmit(t, table, who("pump", flapper, "192.0.2.1"), at(0), packet.Success)
		expectAdmit(t, table, who("pump", flapper, "192.0.2.1"), at(0), packet.Banned)
		for range 3 {
			expectScreen(t, table, victim, at(0), packet.Success)
			expectScreen(t, table, who("pump", "", "192.0.2.1"), at(0), packet.Success)
		}
		expectAdmit(t, table, victim, at(0), packet.Success)

		// The ban is as narrow after it has been stored and added again.
		ban, restarted := table.Bans(at(0))[0], New(Limits{})
		addBan(t, restarted, ban)
		expectAdmit(t, restarted, who("pump", flapper, ""), at(0), packet.Banned)
		expectAdmit(t, restarted, who("other", flapper, ""), at(0), packet.Success)
		if expectAdmit(t, restarted, victim, at(0), packet.Success); ban.Matches(victim) {
			t.Error("the ban matches the other user's client")
		}
	}
}

func TestStateIsBoundedAndFlappersLeaveRoomForTheOperator(t *testing.T) {
	table := New(Limits{ConnectRatePerAddress: 9, ConnectRatePerUser: 9, FlapCount: 1, FlapWindow: time.Hour, FlapBan: time.Hour})
	for i := range maxBans + maxRecent + 10 {
		w := Who{"c", fmt.Sprint(i), netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})}
		table.Release(expectAdmit(t, table, w, at(0), packet.Success))
		expectAdmit(t, table, w, at(0), packet.Banned)
	}
	if users, addresses, flaps := table.users.idle.Len(), table.addresses.idle.Len(), table.flaps.connects.Len(); max(users, addresses, flaps) != maxRecent || table.bans.byID.Len() != maxBans {
		t.Errorf("%d users, %d addresses, %d flap records, %d bans", users, addresses, flaps, table.bans.byID.Len())
	}
	table.RemoveBan(addBan(t, table, Ban{User: "eve"}).ID)
	if table.Sweep(at(time.Hour)); remembered(table) != 0 {
		t.Errorf("%d entries are left", remembered(table))
	}
}

func BenchmarkPublish(b *testing.B) {
	ticket := New(Limits{PublishRatePerUser: 1e6, PublishRatePerAddress: 1e6}).Enrol(who("a", "ann", "192.0.2.1"))
	now := time.Now()
	for b.Loop() {
		now = now.Add(time.Microsecond)
		ticket.Publish(now)
	}
}
