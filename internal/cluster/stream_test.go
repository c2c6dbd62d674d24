package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func inboxKey(n *testNode) string {
	self := n.View().Self
	return fmt.Sprintf("heirmq:test:v%d:inbox:%d:%d", backplane.Format, self.Shard, self.Incarnation)
}

func send(t testing.TB, stream io.Writer, data []byte) {
	t.Helper()
	_, err := stream.Write(data)
	check(t, err)
}

func expect(t testing.TB, stream io.Reader, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(stream, got); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("read %.20q, %v; want %.20q", got, err, want)
	}
}

func TestStreamCarriesBytesAndLeavesNothingInRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), usualLease)
	redis.Do("XADD", inboxKey(b), "*", "not", "a frame")
	flows := startDuplex(t, a, b)
	flows.finish()
	if sent, received := a.Stats().BytesSent, b.Stats().BytesReceived; sent != received || int64(sent) != flows[0].read.Load() {
		t.Errorf("counted %d sent and %d received of %d", sent, received, flows[0].read.Load())
	}
	eventually(t, "the inboxes to be empty", func() bool {
		return redis.Do("XLEN", inboxKey(a)) == "0" && redis.Do("XLEN", inboxKey(b)) == "0"
	})
}

func TestUnreadStreamHoldsUpOnlyItself(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), longLease)
	c := start(t, named(redis.URL(), "c", longLease))
	b.sees(c, Up)

	data := bytes.Repeat(noise(), 6)
	done := make(chan error, 1)
	go func() { _, err := a.streamTo(b).Write(data); done <- err }()
	eventually(t, "the window to fill", func() bool { return b.Stats().BytesReceived == windowBytes })
	startDuplex(t, b, c).finish()
	if len(done) > 0 || a.Stats().BytesSent != windowBytes {
		t.Fatalf("sent %d bytes that nobody read", a.Stats().BytesSent)
	}
	expect(t, b.streamTo(a), data)
	check(t, <-done)
}

func TestStreamEnds(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), longLease)
	toB, key := a.streamTo(b), inboxKey(b)
	send(t, b.streamTo(a), noise())
	b.Close()
	if got, err := io.ReadAll(toB); err != nil || !bytes.Equal(got, noise()) {
		t.Fatalf("read %d bytes of the last words: %v", len(got), err)
	}
	if _, err := toB.Write([]byte("x")); !errors.Is(err, ErrPeerDown) {
		t.Errorf("writing to a peer that is down: %v", err)
	}
	if _, err := b.streamTo(a).Write([]byte("x")); !errors.Is(err, ErrClosed) {
		t.Errorf("writing from a closed node: %v", err)
	}
	eventually(t, "the dead inbox to go", func() bool { return redis.Do("EXISTS", key) == "0" })

	c := start(t, named(redis.URL(), "c", longLease))
	a.sees(c, Up)
	toC, ended := a.streamTo(c), make(chan error)
	go func() { _, err := toC.Read(make([]byte, 1)); ended <- err }()
	go func() { _, err := toC.Write(make([]byte, windowBytes+1)); ended <- err }()
	eventually(t, "the window to fill", func() bool { return c.Stats().BytesReceived == windowBytes })
	check(t, toC.Close())
	for range 2 {
		if err := <-ended; !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("after Close: %v", err)
		}
	}
}

func TestStreamOutlivesLostRepliesAndCuts(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	proxy := redis.Proxy()
	a, b := pair(t, proxy.URL(), redis.URL(), longLease)
	flows := startDuplex(t, a, b)
	for range 10 {
		proxy.Mute()
		written := flows[0].written.Load()
		eventually(t, "more to be written", func() bool { return flows[0].written.Load() > written+64<<10 })
		proxy.Cut()
		flows.advance()
	}
	flows.finish()
	a.healthy()
}

func TestStreamResendsOnlyWhatAReaderMisses(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	proxy := redis.Proxy()
	a, b := pair(t, redis.URL(), proxy.URL(), longLease)
	proxy.Block()
	b.reports(backplane.ErrAway)

	send(t, a.streamTo(b), []byte("last words"))
	eventually(t, "the frame", func() bool { return strings.Contains(redis.Do("XRANGE", inboxKey(b), "-", "+"), "last words") })
	length := func() int { n, _ := strconv.Atoi(redis.Do("XLEN", inboxKey(b))); return n }
	before := length()
	eventually(t, "two probes", func() bool { return length() >= before+2 })
	if copies := strings.Count(redis.Do("XRANGE", inboxKey(b), "-", "+"), "last words"); copies != 1 {
		t.Errorf("a stalled inbox holds %d copies", copies)
	}

	redis.Do("DEL", inboxKey(b))
	proxy.Unblock()
	expect(t, b.streamTo(a), []byte("last words"))
	if resends := a.Stats().Resends; resends != 1 {
		t.Errorf("%d resends", resends)
	}
}

func TestStreamOutlivesIDsThatGoBack(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), usualLease)
	redis.Do("XADD", inboxKey(b), "9000000000000-0", "from", "the future")
	flow := startFlow(t, a, b)
	flow.advance()
	redis.Do("DEL", inboxKey(b))
	flow.advance()
	flow.finish()
}

func TestRedisEmptied(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), usualLease)
	flows := startDuplex(t, a, b)
	for _, empty := range []func(){redis.Restart, func() { redis.Do("FLUSHALL") }, func() { redis.Do("SCRIPT", "FLUSH") }} {
		empty()
		flows.advance()
		a.tells(b)
	}
	flows.finish()
	a.healthy()
	b.healthy()
	a.sees(b, Up)
}

func TestRedisFull(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), usualLease)
	before := len(a.book.String())
	redis.Do("CONFIG", "SET", "maxmemory", "1")
	a.reports(backplane.ErrFull)
	flow := startFlow(t, a, b)
	a.renews()
	if flow.read.Load() != 0 {
		t.Fatal("bytes passed through a full Redis")
	}
	redis.Do("CONFIG", "SET", "maxmemory", "0")
	flow.advance()
	flow.finish()
	a.healthy()
	eventually(t, "the log to say so", func() bool { return strings.Contains(a.book.String(), "working again") })
	if log := a.book.String()[before:]; strings.Count(log, "\n") != 2 || !strings.Contains(log, "full") {
		t.Errorf("want one line with the cause and one for the recovery:\n%s", log)
	}
}

func TestRedisFrozenForLongerThanALease(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), usualLease/2)
	flows := startDuplex(t, a, b)
	redis.Pause()
	for _, n := range []*testNode{a, b} {
		n.reports(backplane.ErrSlow)
		n.await("to lose its lease", func(v View) bool { return time.Now().After(v.LeaseEnds) })
	}
	redis.Resume()
	flows.advance()
	flows.finish()
	for _, n := range []*testNode{a, b} {
		if view := n.healthy(); view.Self.State != Up {
			t.Errorf("%+v", view)
		}
	}
}

func BenchmarkStreamThroughput(b *testing.B) {
	redis := redistest.Start(b)
	from, to := pair(b, redis.URL(), redis.URL(), usualLease)
	chunk, stream := noise()[:16<<10], from.streamTo(to)
	done := make(chan error)
	go func() { _, err := io.CopyN(io.Discard, to.streamTo(from), int64(b.N*len(chunk))); done <- err }()
	b.SetBytes(int64(len(chunk)))
	b.ResetTimer()
	for range b.N {
		send(b, stream, chunk)
	}
	check(b, <-done)
	b.ReportMetric(float64(from.Stats().RedisCommands+to.Stats().RedisCommands)/float64(b.N), "commands/op")
}

func BenchmarkStreamRoundTrip(b *testing.B) {
	redis := redistest.Start(b)
	from, to := pair(b, redis.URL(), redis.URL(), usualLease)
	near, far := from.streamTo(to), to.streamTo(from)
	go func() { _, _ = io.Copy(far, far) }()
	for b.Loop() {
		send(b, near, noise()[:100])
		expect(b, near, noise()[:100])
	}
	b.ReportMetric(float64(from.Stats().RedisCommands+to.Stats().RedisCommands)/float64(b.N), "commands/op")
}

func TestInboxesGoAfterTheWholeClusterWasKilled(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), briefLease)
	keys := []string{inboxKey(a), inboxKey(b)}
	startDuplex(t, a, b).finish()
	a.kill()
	b.kill()
	for _, key := range keys {
		redis.Do("XADD", key, "*", "never", "read")
	}
	startAll(t, a.options, b.options)
	eventually(t, "the dead inboxes to go", func() bool { return redis.Do("EXISTS", keys[0], keys[1]) == "0" })
}
