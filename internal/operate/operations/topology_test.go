package operations

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cluster"
)

// In these views node b began as shard 2, and so on. A backup in brackets is on a node that is not running.
func memberWith(shard uint32, name string, state cluster.State, backups string) cluster.Member {
	m := cluster.Member{
		Record: cluster.Record{Shard: shard, Incarnation: uint64(shard), Name: name, Group: "site-" + name, Address: "host-" + name, State: state},
		Notice: cluster.Notice{Wanted: 2, Capacity: 9},
	}
	for _, listed := range strings.Fields(backups) {
		holder := strings.Trim(listed, "()")
		m.Backups = append(m.Backups, cluster.Backup{
			Name: holder, Group: "site-" + holder, Address: "host-" + holder, Shard: uint32(holder[0] - 'a' + 1), Running: holder == listed,
		})
	}
	return m
}

func promotedOn(host string, m cluster.Member) cluster.Member {
	m.Epoch, m.Host.Name, m.Retired = 1, host, m.State == cluster.Removed
	return m
}

func TestOperatorsSeeEachNodeOnce(t *testing.T) {
	b := memberWith(2, "b", cluster.Up, "a")
	draining := memberWith(3, "c", cluster.Up, "a b")
	draining.Notice.Draining = true
	for name, test := range map[string]struct {
		others            []cluster.Member
		backupsOfA        string
		c, short, removal string
	}{
		"draining": {
			others: []cluster.Member{draining}, backupsOfA: "c b",
			c: "draining, offers 0, backups [a b], backs up [a]", short: "b",
		},
		"its copy is lost": {
			others: []cluster.Member{memberWith(3, "c", cluster.Joining, "a (d)")}, backupsOfA: "b",
			c: "joining, offers 9, backups [a], backs up []", short: "a b c",
		},
		"down": {
			others:     []cluster.Member{memberWith(3, "c", cluster.Down, "(d) b"), memberWith(4, "d", cluster.Down, ""), memberWith(5, "e", cluster.Removed, "")},
			backupsOfA: "(c) b",
			c:          "down, offers 0, backups [d b], backs up []", short: "a b",
			removal: `node "b" has a copy of the sessions of node "c", so a takeover is due, and cannot end until node "d" is up or removed`,
		},
		"being taken over": {
			others: []cluster.Member{promotedOn("b", memberWith(3, "c", cluster.Up, "a")), memberWith(4, "d", cluster.Down, "")}, backupsOfA: "b",
			c: "down, offers 0, backups [a], backs up [], heir b, still", short: "a b",
			removal: `node "b" is taking over the sessions of node "c", and cannot end until node "d" is up or removed`,
		},
		"taken over": {
			others: []cluster.Member{promotedOn("b", memberWith(3, "c", cluster.Removed, ""))}, backupsOfA: "b",
			c: "down, offers 0, backups [], backs up [], heir b", short: "a b",
		},
		"back during the takeover": {
			others: []cluster.Member{memberWith(3, "c", cluster.Up, ""), promotedOn("b", memberWith(5, "c", cluster.Up, ""))}, backupsOfA: "c b",
			c: "up, offers 9, backups [], backs up [a]", short: "b c",
			removal: `node "b" is taking over the sessions of node "c", and they have yet to be moved`,
		},
		"removed": {others: []cluster.Member{memberWith(3, "c", cluster.Removed, "")}, backupsOfA: "b", short: "a b"},
	} {
		t.Run(name, func(t *testing.T) {
			a := memberWith(1, "a", cluster.Up, test.backupsOfA)
			seen := topologyOf(cluster.View{Self: b, Members: append([]cluster.Member{a}, test.others...)})
			got := ""
			for _, c := range slices.DeleteFunc(seen.describeNodes(), func(node api.Node) bool { return node.Name != "c" }) {
				got += fmt.Sprintf("%s, offers %d, backups %s, backs up %s", c.State, c.Capacity, c.Backups, c.BacksUp)
				if c.Heir != "" {
					got += ", heir " + c.Heir
				}
				if c.TakingOver {
					got += ", still"
				}
			}
			if got != test.c {
				t.Errorf("c is %q, want %q", got, test.c)
			}
			if short := seen.shortOfBackups(); !slices.Equal(short, strings.Fields(test.short)) {
				t.Errorf("%s are short of backups, want %s", short, test.short)
			}
			if under := len(seen.takeovers()) > 0; under != strings.Contains(test.removal, "is taking over") {
				t.Errorf("takeovers under way: %t", under)
			}
			if got := seen.explainTakeover("c"); test.removal != "" && got != test.removal {
				t.Errorf("a removal is told %q, want %q", got, test.removal)
			}
		})
	}
}

func TestEachNodeHasItsNeighbourTables(t *testing.T) {
	members := []cluster.Member{
		memberWith(1, "a", cluster.Up, "c b"), memberWith(2, "b", cluster.Up, ""), memberWith(3, "c", cluster.Up, "a"),
	}
	var got []string
	for _, node := range topologyOf(cluster.View{Self: members[0], Members: members[1:]}).describeNodes() {
		got = append(got, fmt.Sprint(node.Neighbours.Backups, node.Neighbours.BacksUp))
	}
	want := []string{
		"[{c site-c host-c} {b site-b host-b}] [{c site-c host-c}]", "[] [{a site-a host-a}]", "[{a site-a host-a}] [{a site-a host-a}]",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestNodeThatOnlyVotesIsListedOnce(t *testing.T) {
	a, voter := memberWith(1, "a", cluster.Up, ""), cluster.Member{Record: cluster.Record{Name: "v", State: cluster.Up}, Notice: cluster.Notice{Voter: true}}
	for asked, view := range map[string]cluster.View{
		"a": {Self: a, VoteOnly: []cluster.Member{voter}},
		"v": {Self: cluster.Member{Record: cluster.Record{Name: "v", State: cluster.Joining}}, Members: []cluster.Member{a}, VoteOnly: []cluster.Member{voter}},
	} {
		nodes := topologyOf(view).describeNodes()
		if len(nodes) != 2 || nodes[0].VoteOnly || !nodes[1].VoteOnly || !nodes[1].Voter || nodes[1].State != api.NodeUp || nodes[1].ShortOfBackups() {
			t.Errorf("%s shows %+v", asked, nodes)
		}
	}
}
