package cluster

import (
	"errors"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// hosting has a node hold a copy of that name, and returns its entry in a list of backups.
func hosting(n *testNode, name string) Backup {
	n.UpdateNotice(func(notice *Notice) { notice.Hosted = []HostedReplica{{Copy: name}} })
	self := n.await("to hold a copy", func(v View) bool { _, held := v.Self.HostedReplica(name); return held }).Self
	return Backup{Copy: name, Name: self.Name, Run: self.run()}
}

func claiming(url string, epoch uint32, from Backup) Options {
	options := named(url, "a", longLease)
	options.Claim = Replicas{Epoch: epoch, Host: Host{Shard: from.Shard, Name: from.Name}, Backups: []Backup{from}}
	return options
}

func TestOnlyOneListedCopyTakesOverAShardThatIsDown(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	a, b := pair(t, url, url, longLease)
	c, d := start(t, named(url, "c", longLease)), start(t, named(url, "d", longLease))
	first, second, unlisted := hosting(b, "FIRST"), hosting(c, "SECOND"), hosting(d, "STRUCK")
	check(t, a.SetInSyncReplicas(t.Context(), []Backup{first, second, unlisted}))
	check(t, a.SetInSyncReplicas(t.Context(), []Backup{first, second}))

	const rejected = "may no longer take over"
	_ = refused(t, claiming(url, 1, first), rejected)
	a.Close()
	_ = refused(t, claiming(url, 1, unlisted), rejected)
	if err := b.Remove(t.Context(), "a"); !errors.Is(err, ErrTakingOver) {
		t.Errorf("removing a node with a running backup gave %v", err)
	}

	promoted := start(t, claiming(url, 1, second))
	if backups := promoted.View().Self.Backups; len(backups) != 2 || backups[0] != second || backups[1] != first {
		t.Errorf("the promoted replica's backups are %v; want its own copy, and then the other", backups)
	}
	_ = refused(t, claiming(url, 1, first), rejected)
	_ = refused(t, claiming(url, 2, first), rejected)
	_ = refused(t, named(url, "a", longLease), ErrTakenOver.Error())

	promoted.Close()
	start(t, claiming(url, 2, first)).Retire()
	b.await("a to retire", func(v View) bool { return memberIn(v, 'a').Retired })
	_ = refused(t, claiming(url, 3, second), rejected)
}

func TestNoTakeoverStartsFromAListThatCameFromADisk(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), longLease)
	backup := hosting(b, "COPY")
	check(t, a.SetInSyncReplicas(t.Context(), []Backup{backup}))
	options := named(redis.URL(), "b", longLease)
	options.Known = []Member{a.View().Self}
	a.kill()
	b.kill()
	redis.Do("FLUSHALL")

	b = start(t, options)
	hosting(b, "COPY")
	_ = refused(t, claiming(redis.URL(), 1, backup), "may no longer take over")
	if err := b.Remove(t.Context(), "a"); !errors.Is(err, ErrTakingOver) {
		t.Fatalf("removing the node gave %v; want that to allow the takeover", err)
	}
	start(t, claiming(redis.URL(), 1, backup))
}

func TestARestoredTakeoverEndsALaterRunOfItsShard(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	a, b := pair(t, url, url, usualLease)
	stream, taken := b.streamTo(a), a.View().Self
	taken.Epoch, taken.Incarnation = 1, taken.Incarnation-1
	options := named(url, "c", longLease)
	options.Known = []Member{taken}
	start(t, options)

	a.await("to be expelled", func(v View) bool { return v.Expelled != nil })
	b.await("a to be down", func(v View) bool { return memberIn(v, 'a').State == Down })
	if _, err := stream.Write([]byte("late")); !errors.Is(err, ErrPeerDown) {
		t.Errorf("writing to the old run gave %v", err)
	}
}
