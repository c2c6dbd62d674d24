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
}

func topologyOf(view cluster.View) topology {
	if view.Self.State == cluster.Removed {
		view.Self.State = cluster.Down
	}
	t := topology{self: view.Self}
	t.members = slices.Concat(view.Members, view.VoteOnly)
	if !slices.ContainsFunc(view.VoteOnly, func(m cluster.Member) bool { return m.Name == view.Self.Name }) {
		t.members = append(t.members, view.Self)
	}
	t.members = slices.DeleteFunc(t.members, func(m cluster.Member) bool { return m.State == cluster.Removed && !m.Retired })
	slices.SortStableFunc(t.members, func(a, b cluster.Member) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(claimToName(b), claimToName(a)), cmp.Compare(b.Incarnation, a.Incarnation))
	})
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
func backupsOf(m cluster.Member) (holders []cluster.Member) {
	for _, backup := range m.Backups {
		if backup.Running || !m.Live() {
			holders = append(holders, cluster.Member{Record: cluster.Record{Name: backup.Name, Group: backup.Group, Address: backup.Address}})
		}
	}
	return holders
}

// backedUp lists, for each shard, those of the owners that count on a copy that it holds.
func backedUp(owners []cluster.Member) map[uint32][]cluster.Member {
	backedUp := make(map[uint32][]cluster.Member)
	for _, owner := range owners {
		for _, backup := range owner.Backups {
			if backup.Running {
				backedUp[backup.Shard] = append(backedUp[backup.Shard], owner)
			}
		}
	}
	return backedUp
}

// describeNodes leaves out what a view does not tell: sessions and backlogs.
func (t topology) describeNodes() (described []api.Node) {
	nodes := t.nodes()
	owners := backedUp(nodes)
	for _, m := range nodes {
		described = append(described, describe(m, owners[m.Shard]))
	}
	return described
}

func describe(m cluster.Member, backedUp []cluster.Member) api.Node {
	backups := backupsOf(m)
	node := api.Node{
		Name: m.Name, Group: m.Group, Address: m.Address, State: stateOf(m), Mode: api.ModeLocal,
		Backups: namesOf(backups), BacksUp: namesOf(backedUp), Heir: m.Host.Name, TakingOver: takingOver(m), Retired: m.Retired,
		Voter: m.Notice.Voter, VoteOnly: m.Shard == 0,
		Neighbours: api.Neighbours{Backups: neighboursOf(backups), BacksUp: neighboursOf(backedUp)},
	}
	if m.Replicated() {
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
	return namesOf(membersWhere(t.members, func(m cluster.Member) bool {
		return m.Shard != taken.Shard && m.Shard != 0 && m.State != cluster.Up && !m.Retired
	}))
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
