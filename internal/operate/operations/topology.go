package operations

import (
	"cmp"
	"slices"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cluster"
)

// A topology is a view in operators' terms. They know nodes by name, whereas a
// name may have had several shards, and one that is taken over runs on another node.
type topology struct {
	self cluster.Member
	// members are this node and the others, by name, but for those that have been given up.
	members []cluster.Member
	// holders has the live member that holds each copy.
	holders map[string]*cluster.Member
}

func topologyOf(view cluster.View) topology {
	if view.Self.State == cluster.Removed {
		view.Self.State = cluster.Down
	}
	t := topology{self: view.Self, holders: make(map[string]*cluster.Member)}
	t.members = slices.DeleteFunc(append([]cluster.Member{view.Self}, view.Members...), func(m cluster.Member) bool {
		return m.State == cluster.Removed && !m.Retired
	})
	slices.SortStableFunc(t.members, func(a, b cluster.Member) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(claimToName(b), claimToName(a)), cmp.Compare(b.Incarnation, a.Incarnation))
	})
	for i, m := range t.members {
		for _, hold := range m.Notice.Hosted {
			if m.Live() {
				t.holders[hold.Copy] = &t.members[i]
			}
		}
	}
	return t
}

// claimToName ranks the shards that have had one name.
func claimToName(m cluster.Member) int {
	return slices.Index([]bool{m.Retired, takingOver(m), !m.Live(), true}, true)
}

// nodes has one member for each name.
func (t topology) nodes() []cluster.Member {
	return slices.CompactFunc(slices.Clone(t.members), func(a, b cluster.Member) bool { return a.Name == b.Name })
}

// node finds the member that has the best claim to a name.
func (t topology) node(name string) (node cluster.Member, found bool) {
	at := slices.IndexFunc(t.members, func(m cluster.Member) bool { return m.Name == name })
	if at < 0 {
		return node, false
	}
	return t.members[at], true
}

func takingOver(m cluster.Member) bool { return m.Promoted() && m.State != cluster.Removed }

// runsItself reports whether the member is live in a process of its own.
func runsItself(m cluster.Member) bool { return m.Live() && !m.Promoted() }

// hostOf names the node under which a member's sessions are shown: the one in
// whose process it runs.
func hostOf(m cluster.Member) string {
	if m.Promoted() && m.Live() {
		return m.Host.Name
	}
	return m.Name
}

func stateOf(m cluster.Member) string {
	switch {
	case !runsItself(m):
		return api.NodeDown
	case m.Notice.Draining:
		return api.NodeDraining
	case m.State == cluster.Joining:
		return api.NodeJoining
	}
	return api.NodeUp
}

// backupsOf lists those who have all of a member's data. The list of one that is
// down is shown whole, since it tells whose return would bring the data back.
func (t topology) backupsOf(m cluster.Member) (holders []cluster.Member) {
	for _, backup := range m.Backups {
		switch holder := t.holders[backup.Copy]; {
		case m.Retired:
		case holder != nil:
			holders = append(holders, *holder)
		case !m.Live():
			// One that has been removed will not return.
			holders = append(holders, membersWhere(t.members, func(other cluster.Member) bool { return other.Shard == backup.Shard && !other.Retired })...)
		}
	}
	return holders
}

// backedUp lists, for each shard, those of the owners that count on a copy that it holds.
func (t topology) backedUp(owners []cluster.Member) map[uint32][]cluster.Member {
	backedUp := make(map[uint32][]cluster.Member)
	for _, owner := range owners {
		for _, backup := range owner.Backups {
			if holder := t.holders[backup.Copy]; holder != nil && !owner.Retired {
				backedUp[holder.Shard] = append(backedUp[holder.Shard], owner)
			}
		}
	}
	return backedUp
}

// describeNodes leaves out what a view does not tell: sessions and backlogs.
func (t topology) describeNodes() (described []api.Node) {
	nodes := t.nodes()
	backedUp := t.backedUp(nodes)
	for _, m := range nodes {
		described = append(described, t.describe(m, backedUp[m.Shard]))
	}
	return described
}

func (t topology) describe(m cluster.Member, backedUp []cluster.Member) api.Node {
	backups := t.backupsOf(m)
	node := api.Node{
		Name: m.Name, Group: m.Group, Address: m.Address, State: stateOf(m), Mode: api.ModeLocal,
		Backups: namesOf(backups), BacksUp: namesOf(backedUp), Heir: m.Host.Name, TakingOver: takingOver(m), Retired: m.Retired,
		Neighbours: api.Neighbours{Backups: neighboursOf(backups), BacksUp: neighboursOf(backedUp)},
	}
	// A member's notice is lost with Redis's data, but its list is not.
	if m.Notice.Global || len(m.Backups) > 0 || m.Promoted() {
		node.Mode = api.ModeGlobal
	}
	if !m.Retired {
		node.Bytes, node.BackupsWanted = m.Notice.Bytes, m.Notice.Wanted
	}
	if runsItself(m) && !m.Notice.Draining && !m.Notice.Full {
		node.Capacity = m.Notice.Capacity
	}
	return node
}

func neighboursOf(members []cluster.Member) []api.Neighbour {
	table := make([]api.Neighbour, len(members))
	for i, m := range members {
		table[i] = api.Neighbour{Name: m.Name, Group: m.Group, Address: m.Address}
	}
	return table
}

// shortOfBackups names the running nodes that have fewer than they want.
func (t topology) shortOfBackups() (names []string) {
	for _, node := range t.describeNodes() {
		if node.ShortOfBackups() {
			names = append(names, node.Name)
		}
	}
	return names
}

func (t topology) takeovers() []cluster.Member {
	return membersWhere(t.members, takingOver)
}

// awaitedBy names the other members that are not up, and so keep a takeover from ending.
func (t topology) awaitedBy(taken cluster.Member) []string {
	return namesOf(membersWhere(t.members, func(m cluster.Member) bool { return m.Shard != taken.Shard && m.State != cluster.Up && !m.Retired }))
}

func membersWhere(members []cluster.Member, keep func(cluster.Member) bool) []cluster.Member {
	return slices.DeleteFunc(slices.Clone(members), func(m cluster.Member) bool { return !keep(m) })
}

// namesOf gives one name for each run of members that share it.
func namesOf(members []cluster.Member) []string {
	names := make([]string, len(members))
	for i, m := range members {
		names[i] = m.Name
	}
	return slices.Compact(names)
}
