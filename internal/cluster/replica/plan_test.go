package replica

import (
	"slices"
	"testing"

	"github.com/heirmq/heirmq/internal/cluster"
)

// ownerAndHosts returns shard 1, which wants one replica, and shards 2 and 3, which
// offer space. Shard 2 offers more, so a fresh plan chooses it.
func ownerAndHosts() (owner, roomy, small cluster.Member) {
	owner, roomy, small = upMember(1), upMember(2), upMember(3)
	owner.Notice = cluster.Notice{Global: true, Wanted: 1, Bytes: 10}
	roomy.Notice.Capacity, small.Notice.Capacity = 1100, 1000
	return owner, roomy, small
}

func expectHosts(t *testing.T, plan map[uint32][]uint32, want ...uint32) {
	t.Helper()
	if !slices.Equal(plan[1], want) {
		t.Errorf("the plan is %v; want shard 1 replicated to %v", plan, want)
	}
}

func TestPlanPassesOverNodesThatCannotHost(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*cluster.Member){
		"down":     func(m *cluster.Member) { m.State = cluster.Down },
		"draining": func(m *cluster.Member) { m.Notice.Draining = true },
		"full":     func(m *cluster.Member) { m.Notice.Full = true },
		"promoted": func(m *cluster.Member) { m.Epoch, m.Host.Shard = 1, 3 },
	} {
		t.Run(name, func(t *testing.T) {
			var p planner
			owner, roomy, small := ownerAndHosts()
			expectHosts(t, p.plan(viewOf(owner, roomy, small)), 2)
			change(&roomy)
			expectHosts(t, p.plan(viewOf(owner, roomy, small)), 3)
		})
	}
}

func TestOnlyTheCoordinatorPlansAndANewOneKeepsTheReplicasThatExist(t *testing.T) {
	t.Parallel()
	var p planner
	owner, roomy, small := ownerAndHosts()
	small.Notice.Capacity = roomy.Notice.Capacity // so that no move would spread the load
	expectHosts(t, p.plan(viewOf(owner, roomy, small)), 2)

	// The plan stands while its replica is still being made.
	addReplica(&owner, &small, cluster.HostedReplica{Copy: "OLD"})
	view := viewOf(owner, roomy, small)
	expectHosts(t, p.plan(view), 2)

	view.Coordinator = roomy.Name
	if plan := p.plan(view); plan != nil {
		t.Errorf("a node that is not the coordinator planned %v", plan)
	}
	view.Coordinator = owner.Name
	expectHosts(t, p.plan(view), 3)
}

func TestPromotedReplicaIsNotReplicatedToItsOwnHost(t *testing.T) {
	t.Parallel()
	var p planner
	owner, roomy, small := ownerAndHosts()
	owner.Epoch, owner.Host.Shard = 1, roomy.Shard
	addReplica(&owner, &roomy, cluster.HostedReplica{Copy: "PROMOTED"})
	expectHosts(t, p.plan(viewOf(roomy, owner, small)), 3)
}
