package replica

import (
	"slices"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/store"
)

// A failover is a shard that is down, and the hosts of its replicas A and B.
type failover struct {
	shard, a, b cluster.Member
	// These say how many leases ago the hosts learned that the shard is down, and joined.
	sinceDown, sinceJoin time.Duration
}

// newFailover returns one in which B is further than A.
func newFailover() *failover {
	f := &failover{shard: upMember(1), a: upMember(2), b: upMember(3)}
	f.shard.State = cluster.Down
	addReplica(&f.shard, &f.a, cluster.HostedReplica{Copy: "A", After: f.shard.Incarnation, Position: 10})
	addReplica(&f.shard, &f.b, cluster.HostedReplica{Copy: "B", After: f.shard.Incarnation, Position: 11})
	return f
}

// claimants asks each live host, with its own view, whether its replica takes over.
func (f *failover) claimants() (names []string) {
	const lease = time.Hour
	for _, view := range []*cluster.View{viewOf(f.a, f.b, f.shard), viewOf(f.b, f.a, f.shard)} {
		r := &replica{
			host:    &Host{HostOptions: HostOptions{Lease: lease}, joinedAt: time.Now().Add(-f.sinceJoin * lease)},
			label:   store.Label{Shard: f.shard.Shard, Name: view.Self.Notice.Hosted[0].Copy},
			endedAt: time.Now().Add(-f.sinceDown * lease),
		}
		if view.Self.Live() && r.shouldTakeOver(view, f.shard) {
			names = append(names, r.label.Name)
		}
	}
	return names
}

func TestWhichReplicaTakesOver(t *testing.T) {
	t.Parallel()
	silentB := func(f *failover) { f.b.Notice.Hosted[0] = cluster.HostedReplica{Copy: "B"} }
	restarted := func(f *failover) { f.a.Incarnation++; f.b.Incarnation++ }
	for name, test := range map[string]struct {
		change func(*failover)
		want   []string
	}{
		"the furthest": {func(*failover) {}, []string{"B"}},
		"the first in the list if they are level":     {func(f *failover) { f.a.Notice.Hosted[0].Position = 11 }, []string{"A"}},
		"never one that is not in sync":               {func(f *failover) { f.shard.Backups = f.shard.Backups[:1] }, []string{"A"}},
		"the next if the furthest's host is down":     {func(f *failover) { f.b.State = cluster.Down }, []string{"A"}},
		"none until every host has said its position": {silentB, nil},
		"but a silent host gets only a lease":         {func(f *failover) { silentB(f); f.sinceDown = 2 }, []string{"A"}},
		"none at first if the hosts were down too":    {func(f *failover) { restarted(f); f.sinceJoin = ReturnLeases - 1 }, nil},
		"the furthest if the node does not return":    {func(f *failover) { restarted(f); f.sinceJoin = ReturnLeases + 1 }, []string{"B"}},
		"no wait for a node that was taken over":      {func(f *failover) { restarted(f); f.shard.Epoch = 1 }, []string{"B"}},
		"none from a list that may be out of date":    {func(f *failover) { f.shard.Unsure = true }, nil},
		"except the one that was already promoted":    {func(f *failover) { f.shard.Unsure, f.shard.Epoch = true, 1 }, []string{"A"}},
	} {
		f := newFailover()
		test.change(f)
		if got := f.claimants(); !slices.Equal(got, test.want) {
			t.Errorf("%s: %v take over; want %v", name, got, test.want)
		}
	}
}
