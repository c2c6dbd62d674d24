package cluster

import (
	"cmp"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

func memberOf(record backplane.Record) Member {
	return Member{
		Shard: record.Shard, Incarnation: record.Incarnation, Name: record.Name, Group: record.Group,
		Address: record.Address, State: State(record.State), Volatile: record.Volatile,
		Replicas: record.Replicas, Notice: decodeNotice(record.Notice),
	}
}

func live(record backplane.Record) bool { return Member{State: State(record.State)}.Live() }

func (m Member) run() backplane.Run { return backplane.Run{Shard: m.Shard, Incarnation: m.Incarnation} }

// learn applies a table of members that was requested at the given time. It needs the
// mutex.
func (n *Node) learn(reply backplane.Reply, asked time.Time) {
	n.merge(reply)
	n.announce(reply, asked)
}

// merge updates the node's records of other members, except where the table's are older.
// It reports whether the table is behind what the node knows, which means that Redis has
// lost data. It needs the mutex.
func (n *Node) merge(reply backplane.Reply) (behind bool) {
	listed := make(map[uint32]bool, len(reply.Members))
	for _, record := range reply.Members {
		if record.Shard == n.self.Shard {
			continue
		}
		listed[record.Shard] = true
		before, known := n.others[record.Shard]
		if known {
			var ahead bool
			record, ahead = record.Merge(before)
			behind = behind || ahead
		}
		n.others[record.Shard] = record
		if known && before.Run != record.Run {
			n.cleaner.discard(staleKeys{Run: before.Run})
		}
		if !live(record) && (record.Run != before.Run || record.State != before.State) {
			n.cleaner.discard(staleKeys{Run: record.Run, roster: State(record.State) == Removed})
		}
	}
	for shard, record := range n.others {
		if listed[shard] {
			continue
		}
		if reply.Forgot(record) {
			delete(n.others, shard)
		} else {
			behind = true
		}
	}
	return behind
}

// announce brings the streams and then the View up to date, and tells the others
// if the table has changed. It needs the mutex.
func (n *Node) announce(reply backplane.Reply, asked time.Time) {
	if n.ctx.Err() != nil {
		return
	}
	n.mux.follow(n.others, asked)
	if reply.Changed {
		n.mux.notifyMembers()
	}
	n.publish()
}

func (n *Node) refresh() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.publish()
}

// publish replaces the View. It needs the mutex.
func (n *Node) publish() {
	view := &View{
		Self: memberOf(n.self), LeaseEnds: n.leaseEnds, Lapses: n.lapses, Problem: n.health.problem(), Expelled: n.expelled,
	}
	since := map[uint32]int64{n.self.Shard: n.self.Since}
	for shard, record := range n.others {
		view.Members, since[shard] = append(view.Members, memberOf(record)), record.Since
	}
	slices.SortFunc(view.Members, func(a, b Member) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Incarnation, b.Incarnation), cmp.Compare(a.Shard, b.Shard))
	})
	rank := view.elect(since)
	if n.monitor != nil {
		view.GroupProblem = n.monitor.health.problem()
	}
	n.mux.setRoutes(planRoutes(view, n.notice.GroupRedis))
	outdated := n.outdated
	n.outdated = make(chan struct{})
	view.Outdated = n.outdated
	if n.view.Store(view); outdated != nil {
		close(outdated)
	}
	n.relay.setRank(rank)
	n.changed.raise()
}
