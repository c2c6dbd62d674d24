package cluster

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// A legacyNode is a member without a notice, whose inbox the test reads.
type legacyNode struct {
	t      *testing.T
	redis  *backplane.Client
	record backplane.Record
	inbox  *backplane.Inbox
}

func joinLegacy(t *testing.T, url, name, group string) *legacyNode {
	t.Helper()
	redis, err := backplane.Open(url, "test", patience)
	check(t, err)
	t.Cleanup(redis.Close)
	l := &legacyNode{t: t, redis: redis, record: backplane.Record{
		Run: backplane.Run{Shard: uint32(name[0])}, Name: name, Group: group, State: string(Joining), Token: name, Lease: longLease.Milliseconds(),
	}}
	l.record = l.ask(backplane.Join)[l.record.Shard]
	l.record.State = string(Up)
	l.record = l.ask(backplane.Renew)[l.record.Shard]
	l.inbox = redis.Inbox(l.record.Run)
	return l
}

func (l *legacyNode) ask(action backplane.Action, restore ...backplane.Record) map[uint32]backplane.Record {
	l.t.Helper()
	reply, err := l.redis.Members(l.t.Context(), backplane.Request{Action: action, Self: l.record, Restore: restore})
	check(l.t, err)
	table := map[uint32]backplane.Record{}
	for _, record := range reply.Members {
		table[record.Shard] = record
	}
	return table
}

// readUntil fails the test at a frame that such a node would misread.
func (l *legacyNode) readUntil(what string, found func(f frame, data string) bool) {
	l.t.Helper()
	eventually(l.t, what, func() bool {
		entries, err := l.inbox.Read(l.t.Context(), 1, 10*time.Millisecond)
		if check(l.t, err); len(entries) == 0 {
			return false
		}
		f, ok := parseFrame(entries[0].Header)
		if !ok || f.lane != wireLane {
			l.t.Fatalf("a legacy node was sent the header %x", entries[0].Header)
		}
		return found(f, entries[0].Data)
	})
}

func TestLegacyNodeIsSentOnlyWhatItCanRead(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	old := joinLegacy(t, redis.URL(), "o", "west")
	a := start(t, grouped(redis.URL(), "a", "east", longLease))
	old.readUntil("a nudge", func(f frame, _ string) bool { return f.flags&flagNudge != 0 })

	view := a.View()
	member := memberIn(view, old.record.Shard)
	if !member.Legacy || view.Self.Legacy {
		t.Fatalf("%+v", view)
	}
	send(t, a.Feed(member), []byte("journal"))
	send(t, a.FeedFrom(member), []byte("stored"))
	send(t, a.StreamTo(member), []byte("hello"))
	old.readUntil("the wire's bytes", func(_ frame, data string) bool { return data == "hello" })
	old.readUntil("a probe", func(f frame, _ string) bool { return f.flags&flagProbe != 0 })

	// It would be the gate of its group.
	e := start(t, grouped(redis.URL(), "e", "west", longLease))
	a.sees(e, Up)
	startDuplex(t, a, e).finish()
	send(t, a.StreamTo(member), []byte("goodbye"))
	old.readUntil("the last bytes", func(_ frame, data string) bool { return data == "goodbye" })
}

func TestNoticesOutliveALegacyNodesRestore(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	old := joinLegacy(t, redis.URL(), "o", "default")
	a, b := pair(t, redis.URL(), redis.URL(), longLease)
	// b cannot mend its record, and has not said that it is gone.
	memberB := b.View().Self
	b.kill()
	table := slices.Collect(maps.Values(old.ask(backplane.Look)))
	for i := range table {
		table[i].Notice = ""
	}
	lapses := a.View().Lapses
	redis.Do("FLUSHALL")
	old.ask(backplane.Renew, table...)
	a.renewNow.raise()
	view := a.await("to find the new table", func(v View) bool { return v.Lapses > lapses })
	if seen := memberIn(view, memberB.Shard); !seen.Live() || seen.Legacy {
		t.Errorf("b is now %+v", seen)
	}
}
