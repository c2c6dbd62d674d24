package operations

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cluster"
)

// In these views the copy of shard 1 on node b is named "1b", and b began as shard 2.
func memberWith(shard uint32, name string, state cluster.State, backups, holds string) cluster.Member {
	m := cluster.Member{Shard: shard, Incarnation: uint64(shard), Name: name, State: state, Notice: cluster.Notice{Global: true, Wanted: 2, Capacity: 9}}
	for _, holder := range strings.Fields(backups) {
		backup := cluster.Backup{Copy: fmt.Sprint(shard, holder), Name: holder}
		backup.Shard = uint32(holder[0] - 'a' + 1)
		m.Backups = append(m.Backups, backup)
	}
	for _, owner := range strings.Fields(holds) {
		m.Notice.Hosted = append(m.Notice.Hosted, cluster.HostedReplica{Copy: owner + name})
	}
	return m
}

func promotedOn(host string, m cluster.Member) cluster.Member {
	m.Epoch, m.Host.Name, m.Retired = 1, host, m.State == cluster.Removed
	return m
}

func TestOperatorsSeeEachNodeOnce(t *testing.T) {
	a, b := memberWith(1, "a", cluster.Up, "c b", "2 3"), memberWith(2, "b", cluster.Up, "a", "1 3")
	draining := memberWith(3, "c", cluster.Up, "a b", "1")
	draining.Notice.Draining = true
	for name, test := range map[string]struct {
		others            []cluster.Member
		c, short, removal string
	}{
		"draining": {
			others: []cluster.Member{draining},
			c:      "draining, offers 0, backups [a b], backs up [a]", short: "b",
		},
		"its copy is lost": {
			others: []cluster.Member{memberWith(3, "c", cluster.Joining, "a d", "")},
			c:      "joining, offers 9, backups [a], backs up []", short: "a b c",
		},
		"down": {
			others: []cluster.Member{memberWith(3, "c", cluster.Down, "d b e", "1"), memberWith(4, "d", cluster.Down, "", "3"), memberWith(5, "e", cluster.Removed, "", "3")},
			c:      "down, offers 0, backups [d b], backs up []", short: "a b",
			removal: `node "b" has a copy of the sessions of node "c", so a takeover is due, and cannot end until node "d" is up or removed`,
		},
		"being taken over": {
			others: []cluster.Member{promotedOn("b", memberWith(3, "c", cluster.Up, "a", "")), memberWith(4, "d", cluster.Down, "", "")},
			c:      "down, offers 0, backups [a], backs up [], heir b, still", short: "a b",
			removal: `node "b" is taking over the sessions of node "c", and cannot end until node "d" is up or removed`,
		},
		"taken over": {
			others: []cluster.Member{promotedOn("b", memberWith(3, "c", cluster.Removed, "a", ""))},
			c:      "down, offers 0, backups [], backs up [], heir b", short: "a b",
		},
		"back during the takeover": {
			others: []cluster.Member{memberWith(4, "c", cluster.Up, "", "1"), promotedOn("b", memberWith(5, "c", cluster.Up, "", ""))},
			c:      "up, offers 9, backups [], backs up [a]", short: "b c",
			removal: `node "b" is taking over the sessions of node "c", and they have yet to be moved`,
		},
		"removed": {others: []cluster.Member{memberWith(3, "c", cluster.Removed, "a b", "1")}, short: "a b"},
	} {
		t.Run(name, func(t *testing.T) {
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
		memberWith(1, "a", cluster.Up, "c b", "3"), memberWith(2, "b", cluster.Up, "", "1"), memberWith(3, "c", cluster.Up, "a", "1"),
	}
	for i := range members {
		members[i].Group, members[i].Address = fmt.Sprint("site", i), fmt.Sprint("host", i)
	}
	var got []string
	for _, node := range topologyOf(cluster.View{Self: members[0], Members: members[1:]}).describeNodes() {
		got = append(got, fmt.Sprint(node.Neighbours.Backups, node.Neighbours.BacksUp))
	}
	want := []string{"[{c site2 host2} {b site1 host1}] [{c site2 host2}]", "[] [{a site0 host0}]", "[{a site0 host0}] [{a site0 host0}]"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
