package replica

import (
	"strconv"

	"github.com/heirmq/heirmq/internal/cluster"
)

// upMember returns a member in its first incarnation, whose name is its shard's number.
func upMember(shard uint32) cluster.Member {
	return cluster.Member{Shard: shard, Incarnation: 1, Name: strconv.Itoa(int(shard)), State: cluster.Up}
}

// addReplica gives a host an in-sync replica of the owner.
func addReplica(owner, host *cluster.Member, hold cluster.HostedReplica) {
	backup := cluster.Backup{Copy: hold.Copy, Name: host.Name}
	backup.Shard, backup.Incarnation = host.Shard, host.Incarnation
	owner.Backups, host.Notice.Hosted = append(owner.Backups, backup), append(host.Notice.Hosted, hold)
}

// viewOf returns the first member's view, with that member as the coordinator.
func viewOf(members ...cluster.Member) *cluster.View {
	return &cluster.View{Self: members[0], Members: members[1:], Coordinator: members[0].Name}
}
