package cluster

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

const membersKey = "heirmq:{test}:v1:members"

func TestJoinLeaveAndRemoveNeedNoRenewalPeriod(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	// The coordinator is who came up first, not who joined first.
	c := launch(t, named(redis.URL(), "c", longLease))
	a, b := pair(t, redis.URL(), redis.URL(), longLease)
	a.sees(c, Joining)
	c.Up()
	for _, n := range []*testNode{a, b} {
		n.sees(c, Up)
	}
	if view := c.View(); view.Coordinator != "a" || len(view.Members) != 2 || view.Members[0].Name != "a" || len(c.Changed()) == 0 {
		t.Fatalf("%+v", view)
	}
	for name, want := range map[string]error{"a": ErrNodeLive, "b": ErrNodeLive, "nobody": ErrUnknownNode} {
		if err := b.Remove(t.Context(), name); !errors.Is(err, want) {
			t.Errorf("removing %s: %v", name, err)
		}
	}

	a.Close()
	c.sees(a, Down)
	if coordinator := c.View().Coordinator; coordinator != "b" || time.Now().Before(a.View().LeaseEnds) {
		t.Fatalf("the coordinator is %s, and a has %+v", coordinator, a.View())
	}
	again := start(t, a.options)
	if c.sees(again, Up); again.View().Self.Incarnation <= a.View().Self.Incarnation || c.View().Coordinator != "b" {
		t.Fatalf("%+v", c.View())
	}
	again.Close()
	check(t, b.Remove(t.Context(), "a"))
	c.sees(again, Removed)
	if err := b.Remove(t.Context(), "a"); !errors.Is(err, ErrUnknownNode) {
		t.Errorf("removing twice: %v", err)
	}
	_ = refused(t, a.options, "removed from the cluster; start with an empty one")

	other := named(redis.URL(), "b", longLease)
	other.Cluster = "{another} one"
	if view := start(t, other).View(); len(view.Members) != 0 {
		t.Errorf("another cluster has %+v", view.Members)
	}
}

func TestSilentNodeIsDeclaredDownOnlyAfterItsLease(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	proxy := redis.Proxy()
	a := start(t, named(redis.URL(), "a", usualLease))
	b := start(t, named(proxy.URL(), "b", usualLease/2))
	a.sees(b, Up)
	proxy.Block()
	if _, err := a.streamTo(b).Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	if view := b.View(); time.Now().Before(view.LeaseEnds) || view.Expelled != nil {
		t.Fatalf("declared down with %+v", view)
	}
	a.sees(b, Down)
	proxy.Unblock()
	view := b.await("to be expelled", func(v View) bool { return v.Expelled != nil && v.Self.State == Down })
	if _, err := b.streamTo(a).Read(make([]byte, 1)); !errors.Is(err, view.Expelled) {
		t.Errorf("an expelled node's stream: %v", err)
	}
	a.sees(start(t, b.options), Up)
}

func TestNodeThatCannotReadItsInboxGivesUpItsLease(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a := start(t, named(redis.URL(), "a", usualLease))
	redis.Do("ACL", "SETUSER", "deaf", "on", ">secret", "~*", "+@all")
	b := launch(t, named("redis://deaf:secret@"+redis.Address(), "b", shortLease))
	redis.Do("ACL", "SETUSER", "deaf", "-xread")
	a.sees(b, Down)
	b.await("to be expelled", func(v View) bool { return v.Expelled != nil })
}

func TestNameOrFolderInUseIsRefused(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a := start(t, named(redis.URL(), "a", usualLease))
	sameName, sameFolder := a.options, a.options
	sameName.Shard++
	sameFolder.Name = "copy"
	_ = refused(t, sameName, "node name a is in use")
	_ = refused(t, sameFolder, "the data folder is a copy of the one that node a")
	if view := a.healthy(); len(view.Members) != 0 {
		t.Errorf("%+v", view)
	}
}

func TestJoinWaitsForTheLeaseOfAKilledNode(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	first := start(t, named(redis.URL(), "a", shortLease))
	ends := first.View().LeaseEnds
	first.kill()
	second := start(t, first.options)
	if time.Now().Before(ends) || second.View().Self.Incarnation <= first.View().Self.Incarnation {
		t.Fatalf("%+v followed %+v", second.View(), first.View())
	}

	// A new folder gets the name only once the old one has been removed.
	second.kill()
	options := first.options
	options.Shard++
	_ = refused(t, options, "node name a belongs to another data folder")
	if err := start(t, named(redis.URL(), "z", usualLease)).Remove(t.Context(), "a"); err != nil {
		t.Fatal(err)
	}
	start(t, options).sees(second, Removed)
	eventually(t, "the dead inboxes to go", func() bool { return redis.Do("KEYS", "*:inbox:97:*") == "" })
}

func TestVolatileMemberIsRemovedAndThenForgotten(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a := start(t, named(redis.URL(), "a", longLease))
	options := named(redis.URL(), "v", longLease)
	options.Volatile = true
	v := start(t, options)
	a.sees(v, Up)
	v.Close()
	a.sees(v, Removed)

	// Make the removal an old one. A renewal that is under way may undo that.
	a.await("to forget it", func(v View) bool {
		redis.Do("HDEL", membersKey, fmt.Sprint(options.Shard))
		a.mutex.Lock()
		defer a.mutex.Unlock()
		if record, known := a.others[options.Shard]; known {
			record.Ends = 1
			a.others[options.Shard] = record
		}
		a.renewNow.raise()
		return len(v.Members) == 0
	})

	old := backplane.Record{Run: v.View().Self.run(), State: string(Removed), Volatile: true, Ends: 1}
	a.mutex.Lock()
	request := a.request(backplane.Renew, false)
	a.mutex.Unlock()
	request.Restore = []backplane.Record{old}
	if reply, err := a.redis.Members(t.Context(), request); err != nil || len(reply.Members) != 1 {
		t.Errorf("Redis keeps %+v: %v", reply.Members, err)
	}
}

func TestMembersArePutBackAndNeverGoBack(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), longLease)
	c, d := start(t, named(redis.URL(), "c", longLease)), start(t, named(redis.URL(), "d", longLease))
	snapshot := redis.Do("DUMP", membersKey)
	c.Close()
	d.Close()
	b.Close()
	b = start(t, b.options)
	check(t, a.Remove(t.Context(), "d"))
	a.sees(b, Up)
	want := a.View().Members

	for _, lose := range [][]string{{"RESTORE", membersKey, "0", snapshot, "REPLACE"}, {"FLUSHALL"}} {
		redis.Do(lose...)
		lost := time.Now()
		a.renewNow.raise()
		a.await("to renew", func(v View) bool {
			if !slices.EqualFunc(v.Members, want, Member.StoredAs) {
				t.Fatalf("after %s: %+v, want %+v", lose[0], v.Members, want)
			}
			return v.LeaseEnds.After(lost.Add(longLease))
		})
		reply, err := a.redis.Members(t.Context(), backplane.Request{Action: backplane.Look})
		check(t, err)
		for _, member := range want {
			if !slices.ContainsFunc(reply.Members, func(r backplane.Record) bool { return memberOf(r).StoredAs(member) }) {
				t.Errorf("after %s, Redis lacks %+v", lose[0], member)
			}
		}
	}
	if view := a.View(); view.Lapses != 1 {
		t.Errorf("%+v", view)
	}
}

func TestKnownMembersArePutBack(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	b := start(t, named(redis.URL(), "b", longLease))
	const future = 8_000_000_000_000_001
	options := named(redis.URL(), "a", longLease)
	options.Known = []Member{
		{Shard: options.Shard, Incarnation: future, Name: "a", State: Up},
		b.View().Self,
		{Shard: 1<<32 - 1, Incarnation: future, Name: "c", Group: "g/é", Address: `"h":1`, State: Up},
		{Shard: 2, Incarnation: 2, Name: "d", State: Removed},
		{Shard: 3, Incarnation: 3, Name: "e", State: Up, Volatile: true},
	}
	want := slices.Clone(options.Known[1:])
	want[1].State, want[3].State = Down, Removed
	if view := start(t, options).View(); !slices.EqualFunc(view.Members, want, Member.StoredAs) || view.Self.Incarnation != future+1 {
		t.Errorf("%+v, want %+v", view, want)
	}
}

func TestTableIsBounded(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	options := named(redis.URL(), "a", longLease)
	for i := range 1000 {
		member := Member{Shard: uint32(1000 + i), Incarnation: 1, Name: fmt.Sprint(i), State: Removed}
		if i < backplane.MaxMembers-1 {
			member.State = Down
		}
		options.Known = append(options.Known, member)
	}
	a := start(t, options)
	if count := len(a.healthy().Members); count >= len(options.Known) {
		t.Errorf("%d members are remembered", count)
	}
	_ = refused(t, named(redis.URL(), "b", longLease), "256 members, which is the limit")
	check(t, a.Remove(t.Context(), "0"))
	start(t, named(redis.URL(), "b", longLease))
}

func TestAnotherFormatIsRefusedWhileItRuns(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	note := func() {
		redis.Do("EVAL", `local time = redis.call('TIME')
			local now = time[1] * 1000 + math.floor(time[2] / 1000)
			redis.call('SET', KEYS[1], cjson.encode({format = 2, name = 'modern', lease = 3000, renewed = now}), 'PX', 3000)`,
			"1", "heirmq:{test}:format")
	}
	note()
	result := make(chan error, 1)
	go func() { _, err := Start(named(redis.URL(), "a", longLease)); result <- err }()
	eventually(t, "a refusal", func() bool { note(); return len(result) > 0 })
	if err := <-result; !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), "node modern uses this cluster's name with format 2") {
		t.Fatal(err)
	}
	redis.Do("PEXPIRE", "heirmq:{test}:format", "50")
	start(t, named(redis.URL(), "a", longLease))
}

func TestStartWithoutRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Kill()
	a := launch(t, named(redis.URL(), "a", longLease))
	wrong := launch(t, named("redis://nobody:secret@"+redis.Address(), "b", longLease))
	launch(t, named(redis.URL(), "c", longLease)).Close()
	a.Up()
	if view := a.View(); view.Self.Incarnation != 0 || !errors.Is(view.Problem, backplane.ErrAway) {
		t.Fatalf("%+v", view)
	}
	restarted := time.Now()
	redis.Restart()
	a.await("to come up", func(v View) bool { return v.Self.State == Up && v.Problem == nil })
	if waited := time.Since(restarted); waited < headStart(longLease) {
		t.Errorf("it gave the running nodes only %v to put their records back", waited)
	}
	wrong.await("to be refused", func(v View) bool { return errors.Is(v.Expelled, ErrRefused) })
}

func TestJoinWhoseReplyIsLost(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	n, err := newNode(named(redis.URL(), "a", longLease))
	check(t, err)
	defer n.Close()
	joiner := newJoiner(n)
	lost, err := n.redis.Members(t.Context(), joiner.request)
	check(t, err)
	check(t, joiner.join())
	if self := n.View().Self; !self.StoredAs(memberOf(lost.Members[0])) {
		t.Errorf("joined as %+v after %+v", self, lost.Members)
	}
}

func TestCloseDoesNotWaitForAFrozenRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), longLease)
	redis.Pause()
	send(t, a.streamTo(b), noise())
	a.Mirror("unsent", nil)
	if a.Close(); a.Stats().ChannelDrops != 1 {
		t.Errorf("%+v", a.Stats())
	}
}
