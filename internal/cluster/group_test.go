package cluster

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func grouped(url, name, group string, lease time.Duration) setup {
	options := named(url, name, lease)
	options.Group = group
	return options
}

func sited(url, name, groupURL string) setup {
	options := grouped(url, name, "east", usualLease)
	options.GroupURL = groupURL
	return options
}

// twoGroups returns a, b and c in the east, and d and e in the west.
func twoGroups(t *testing.T, lease time.Duration) (a, b, c, d, e *testNode) {
	t.Helper()
	n := startAll(t, eastAndWest(redistest.Start(t).URL(), lease)...)
	return n[0], n[1], n[2], n[3], n[4]
}

func eastAndWest(url string, lease time.Duration) []setup {
	return []setup{
		grouped(url, "a", "east", lease), grouped(url, "b", "east", lease), grouped(url, "c", "east", lease),
		grouped(url, "d", "west", lease), grouped(url, "e", "west", lease),
	}
}

// broadcast sends one message, as the first bytes of each stream.
func broadcast(body []byte, from *testNode, to ...*testNode) {
	from.t.Helper()
	for _, other := range to {
		stream := from.StreamTo(other.View().Self)
		stream.Mark([]Body{{Start: uint64(len(other.options.Name)), Size: len(body)}})
		send(from.t, stream, slices.Concat([]byte(other.options.Name), body))
	}
	for _, other := range to {
		expect(from.t, other.streamTo(from), slices.Concat([]byte(other.options.Name), body))
	}
}

func (n *testNode) carried(out, in uint64) {
	n.t.Helper()
	eventually(n.t, n.options.Name+" to count", func() bool { return n.Stats().CrossedOut >= out && n.Stats().CrossedIn >= in })
	if stats := n.Stats(); stats.CrossedOut != out || stats.CrossedIn != in {
		n.t.Errorf("%s: %+v, want %d out and %d in", n.options.Name, stats, out, in)
	}
}

func (n *testNode) awaitLog(text string) {
	n.t.Helper()
	eventually(n.t, n.options.Name+" to log "+text, func() bool { return strings.Contains(n.book.String(), text) })
}

func (n *testNode) awaitRoute(to *testNode, local bool) {
	n.t.Helper()
	eventually(n.t, n.options.Name+" to change its way", func() bool { return n.mux.route(streamID{Run: to.View().Self.run()}).local == local })
}

func TestMessageCrossesOnceThroughTheRepresentatives(t *testing.T) {
	t.Parallel()
	a, b, c, d, e := twoGroups(t, longLease)
	// It is larger than a window.
	body := bytes.Repeat(noise(), 5)
	for _, to := range []*testNode{d, e} {
		stream := b.StreamTo(to.View().Self)
		stream.Mark([]Body{{Size: len(body)}})
		go func() { _, _ = stream.Write(body) }()
	}
	expect(t, e.streamTo(b), body)
	expect(t, d.streamTo(b), body)
	broadcast(noise()[:100], e, a, c)

	a.carried(1, 1)
	d.carried(1, 1)
	for _, n := range []*testNode{b, c, e} {
		n.carried(0, 0)
	}
	if crossed := d.Stats().CrossedBytesIn; crossed < uint64(len(body)) || crossed > uint64(len(body)+len(body)/100) {
		t.Errorf("%d bytes crossed for a message of %d", crossed, len(body))
	}
}

func TestOneGroupRelaysNothing(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	nodes := startAll(t, named(url, "a", longLease), named(url, "b", longLease), named(url, "c", longLease))
	broadcast(noise()[:100], nodes[1], nodes[0], nodes[2])
	for _, n := range nodes {
		if stats := n.Stats(); len(*n.mux.routes.Load()) > 0 || stats.CrossedBytesIn+stats.CrossedBytesOut > 0 {
			t.Errorf("%s: %+v", n.options.Name, stats)
		}
	}
}

func TestStreamsOutliveTheirRepresentatives(t *testing.T) {
	t.Parallel()
	a, b, c, d, e := twoGroups(t, usualLease)
	flows := startDuplex(t, c, e)
	a.drain()
	b.awaitLog("now represents its group")
	flows.advance()
	b.kill()
	d.kill()

	// Replication waits for no representative.
	send(t, c.ReplicationTo(e.View().Self), []byte("commits"))
	expect(t, e.ReplicationFrom(c.View().Self), []byte("commits"))
	if view := c.View(); view.Representatives["east"] != "b" {
		t.Errorf("the commits came only after the lease: %v", view.Representatives)
	}
	flows.advance()
	flows.finish()
	e.await("to see the new representatives", func(v View) bool { return v.Representatives["east"] == "c" && v.Representatives["west"] == "e" })
	if c.Stats().Resends == 0 || c.Stats().CrossedBytesOut == 0 {
		t.Errorf("%+v", c.Stats())
	}
}

func TestRepresentativeThatStopsIsReplacedAtOnce(t *testing.T) {
	t.Parallel()
	a, _, c, d, e := twoGroups(t, longLease)
	flows := startDuplex(t, c, e)
	for _, representative := range []*testNode{a, d} {
		representative.Close()
		flows.advance()
	}
	flows.finish()
}

func TestGroupsOnARedisCluster(t *testing.T) {
	t.Parallel()
	redis := redistest.StartCluster(t)
	// The group's Redis is the cluster's, under another name.
	alias := "redis+cluster://" + redis.Primaries[1].Address()
	nodes := startAll(t, sited(redis.URL(), "a", alias), sited(redis.URL(), "b", alias),
		grouped(redis.URL(), "d", "west", usualLease), grouped(redis.URL(), "e", "west", usualLease))
	nodes[1].awaitRoute(nodes[0], true)
	near, far := startDuplex(t, nodes[1], nodes[2]), startDuplex(t, nodes[1], nodes[3])
	redis.MoveSlots()
	for _, flows := range []duplex{near, far} {
		flows.advance()
		flows.finish()
	}
}

func TestLastBytesCrossBeforeANodeLeaves(t *testing.T) {
	t.Parallel()
	_, b, _, _, e := twoGroups(t, longLease)
	fromB := e.streamTo(b)
	send(t, b.streamTo(e), []byte("last words"))
	b.Close()
	if got, err := io.ReadAll(fromB); err != nil || string(got) != "last words" {
		t.Fatalf("read %q: %v", got, err)
	}
}

func TestPromotedReplicaIsReachedAtItsHostsSite(t *testing.T) {
	t.Parallel()
	nodes := launchAll(t, eastAndWest(redistest.Start(t).URL(), longLease)...)
	a, b, c, d, e := nodes[0], nodes[1], nodes[2], nodes[3], nodes[4]
	e.backsUp(a)
	bringUp(nodes...)
	a.Close()
	promoted := e.takesOver(a)
	for _, n := range []*testNode{b, c, d} {
		n.sees(promoted, Up)
	}
	broadcast(noise()[:100], c, promoted, e)
	broadcast(noise()[:100], promoted, b, c)
	b.carried(1, 1)
	d.carried(1, 1)
	promoted.carried(0, 0)
}

func TestGroupGoesOnWithoutItsRedis(t *testing.T) {
	t.Parallel()
	type fault struct {
		begin, end func(*redistest.Server, *redistest.Proxy)
	}
	limit := func(bytes string) func(*redistest.Server, *redistest.Proxy) {
		return func(s *redistest.Server, _ *redistest.Proxy) { s.Do("CONFIG", "SET", "maxmemory", bytes) }
	}
	for name, fault := range map[string]fault{
		"killed": {func(s *redistest.Server, _ *redistest.Proxy) { s.Kill() }, func(s *redistest.Server, _ *redistest.Proxy) { s.Restart() }},
		"frozen": {func(s *redistest.Server, _ *redistest.Proxy) { s.Pause() }, func(s *redistest.Server, _ *redistest.Proxy) { s.Resume() }},
		"cut":    {func(_ *redistest.Server, p *redistest.Proxy) { p.Block() }, func(_ *redistest.Server, p *redistest.Proxy) { p.Unblock() }},
		"full":   {limit("1"), limit("0")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis, own := redistest.Start(t), redistest.Start(t)
			proxy := own.Proxy()
			nodes := startAll(t, sited(redis.URL(), "a", own.URL()), sited(redis.URL(), "b", proxy.URL()), grouped(redis.URL(), "d", "west", usualLease))
			a, b, d := nodes[0], nodes[1], nodes[2]
			inside, outside := startDuplex(t, a, b), startDuplex(t, b, d)
			flowWith := func(local bool) {
				a.awaitRoute(b, local)
				b.awaitRoute(a, local)
				inside.advance()
				outside.advance()
			}
			flowWith(true)
			fault.begin(own, proxy)
			flowWith(false)
			view := b.await("to report it", func(v View) bool { return errors.Is(v.GroupProblem, backplane.ErrGroup) })
			if view.Problem != nil {
				t.Errorf("the node takes it for its own failure: %v", view.Problem)
			}
			fault.end(own, proxy)
			flowWith(true)
			inside.finish()
			outside.finish()
			b.awaitLog("the group's Redis is working again")
		})
	}
}

func TestGroupKeepsItsTrafficOffTheClustersRedis(t *testing.T) {
	t.Parallel()
	redis, own := redistest.Start(t), redistest.Start(t)
	nodes := startAll(t, sited(redis.URL(), "a", own.URL()), sited(redis.URL(), "b", own.URL()))
	a, b := nodes[0], nodes[1]
	a.awaitRoute(b, true)
	b.awaitRoute(a, true)
	redis.Pause()
	send(t, a.streamTo(b), noise())
	expect(t, b.streamTo(a), noise())
	redis.Resume()

	fromB := a.streamTo(b)
	send(t, b.streamTo(a), noise())
	b.Close()
	if got, err := io.ReadAll(fromB); err != nil || !bytes.Equal(got, noise()) {
		t.Fatalf("read %d bytes of the last words: %v", len(got), err)
	}
	a.Close()
	if keys := own.List("KEYS", "*"); len(keys) != 1 || own.Do("TTL", keys[0]) == "-1" {
		t.Errorf("the group has left %q", keys)
	}
}

func TestStreamEndsAlthoughTheGroupsRedisIsAway(t *testing.T) {
	t.Parallel()
	redis, own := redistest.Start(t), redistest.Start(t)
	nodes := startAll(t, sited(redis.URL(), "a", own.URL()), sited(redis.URL(), "b", own.URL()))
	fromB := nodes[0].streamTo(nodes[1])
	own.Kill()
	nodes[1].Close()
	if _, err := io.ReadAll(fromB); err != nil {
		t.Fatal(err)
	}
	late := start(t, sited(redis.URL(), "c", own.URL()))
	nodes[0].sees(late, Up)
	startDuplex(t, nodes[0], late).finish()
}
