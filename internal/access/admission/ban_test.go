package admission

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

func addBan(t *testing.T, table *Table, ban Ban) Ban {
	t.Helper()
	added, err := table.AddBan(ban, at(0))
	if err != nil {
		t.Fatal(err)
	}
	return added
}

func TestWhomABanCovers(t *testing.T) {
	clients := map[rune]Who{
		'a': who("pump", "ann", "192.0.2.1"),
		'b': who("ann", "pump", "::ffff:192.0.2.1"),
		'c': who("valve", "", "192.0.2.200"),
		'd': who("", "bob", "2001:db8::1"),
		'e': who("pump", "", ""),
		'f': who("valve", "bob", "fe80::1%eth0"),
	}
	for _, test := range []struct {
		ban             Ban
		address, covers string
	}{
		{Ban{User: "ann"}, "", "a"},
		{Ban{ClientID: "pump"}, "", "ae"},
		{Ban{Address: " 192.0.2.1 "}, "192.0.2.1", "ab"},
		{Ban{Address: "::ffff:192.0.2.1"}, "192.0.2.1", "ab"},
		{Ban{Address: "192.0.2.77/25"}, "192.0.2.0/25", "ab"},
		{Ban{Address: "::ffff:192.0.2.0/120"}, "192.0.2.0/24", "abc"},
		{Ban{Address: "0.0.0.0/0"}, "0.0.0.0/0", "abc"},
		{Ban{Address: "::/0"}, "::/0", "df"},
		{Ban{Address: "2001:DB8::/64"}, "2001:db8::/64", "d"},
		{Ban{Address: "fe80::1%eth1"}, "fe80::1", "f"},
	} {
		table := New(Limits{})
		added := addBan(t, table, test.ban)
		if added.ID == "" || added.Address != test.address || added.Validate() != nil {
			t.Errorf("%+v was added as %+v", test.ban, added)
		}
		for name, client := range clients {
			covered := strings.ContainsRune(test.covers, name)
			if test.ban.Matches(client) != covered {
				t.Errorf("%+v: Matches(%v) is not %v", test.ban, client, covered)
			}
			after, before := packet.Success, packet.Success
			if covered {
				if after = packet.Banned; test.ban.User == "" {
					before = packet.Banned
				}
			}
			expectScreen(t, table, client, at(0), before)
			expectAdmit(t, table, client, at(0), after)
		}
		if !table.RemoveBan(added.ID) || table.RemoveBan(added.ID) || remembered(table) != 0 {
			t.Errorf("%+v was not removed exactly once", added)
		}
	}
}

func TestMalformedBansAreRefused(t *testing.T) {
	for _, ban := range []Ban{
		{},
		{User: "ann", ClientID: "pump"},
		{ClientID: "pump", Address: "192.0.2.1"},
		{User: "ann", Automatic: true},
		{Address: "example.org"},
		{Address: "192.0.2.1:1883"},
		{Address: "192.0.2.0/33"},
		{User: "ann", ID: "a/b"},
		{User: "ann", ID: strings.Repeat("a", 65)},
		{User: "ann", Reason: strings.Repeat("a", 1025)},
		{User: strings.Repeat("a", 65_536)},
	} {
		_, err := New(Limits{}).AddBan(ban, at(0))
		if err == nil || ban.Validate() == nil || ban.Matches(who("pump", "ann", "192.0.2.1")) {
			t.Errorf("%.80v was taken", fmt.Sprint(ban))
		}
	}
	if _, err := New(Limits{}).AddBan(Ban{User: "ann", Until: at(0)}, at(0)); !errors.Is(err, ErrBanEnded) {
		t.Errorf("a ban that has ended: %v", err)
	}
}

func TestBansOverlapEndAndAreReplaced(t *testing.T) {
	table, ann := New(Limits{}), who("pump", "ann", "")
	addBan(t, table, Ban{ID: "c", User: "ann"})
	short := addBan(t, table, Ban{ID: "b", User: "ann", Until: at(time.Minute)})
	long := addBan(t, table, Ban{ID: "a", User: "ann", Until: at(time.Hour)})
	endless := addBan(t, table, Ban{ID: "c", User: "bob"})
	if got := table.Bans(at(0)); !slices.Equal(got, []Ban{long, short, endless}) {
		t.Errorf("bans %+v", got)
	}
	expectAdmit(t, table, ann, at(time.Minute), packet.Banned)
	expectAdmit(t, table, ann, at(time.Hour), packet.Success)
	if got := table.Bans(at(time.Hour)); !slices.Equal(got, []Ban{endless}) {
		t.Errorf("bans %+v", got)
	}
	if first, second := table.Sweep(at(time.Hour)), table.Sweep(at(time.Hour)); !slices.Equal(first, []string{"a", "b"}) || second != nil {
		t.Errorf("sweeps ended %v, then %v", first, second)
	}
}

func TestBansAreBounded(t *testing.T) {
	for want, user := range map[int]func(int) string{
		maxBans:          func(i int) string { return fmt.Sprint(i) },
		maxBans / 10:     func(i int) string { return fmt.Sprintf("%9216d", i) },
		maxBansPerTarget: func(int) string { return "ann" },
	} {
		table := New(Limits{})
		for i := range want {
			addBan(t, table, Ban{ID: fmt.Sprint(i), User: user(i)})
		}
		if _, err := table.AddBan(Ban{User: user(want)}, at(0)); !errors.Is(err, ErrTooManyBans) {
			t.Errorf("after %d bans: %v", want, err)
		}
		addBan(t, table, Ban{ID: "0", User: user(0), Reason: "a replacement needs no more room"})
	}
}

func TestAFailedReplacementKeepsTheOldBan(t *testing.T) {
	table := New(Limits{})
	for range maxBansPerTarget {
		addBan(t, table, Ban{User: "ann"})
	}
	old := addBan(t, table, Ban{User: "bob"})
	if _, err := table.AddBan(Ban{ID: old.ID, User: "ann"}, at(0)); err == nil {
		t.Fatal("one ban too many was taken")
	}
	expectAdmit(t, table, who("pump", "bob", ""), at(0), packet.Banned)
}

func TestBanJSON(t *testing.T) {
	for want, ban := range map[string]Ban{
		`{"id":"a","address":"192.0.2.0/24","automatic":false}`: {ID: "a", Address: "192.0.2.0/24"},
		`{"id":"b","user":"ann","client":"pump","reason":"why","until":"2027-01-15T08:00:00Z","automatic":true}`: {
			ID: "b", User: "ann", ClientID: "pump", Reason: "why", Until: at(0).UTC(), Automatic: true,
		},
	} {
		if got, err := json.Marshal(ban); err != nil || string(got) != want {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	}
}
