package cluster

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// An audience collects what the nodes of a cluster relay, as "node topic payload".
type audience struct {
	mutex sync.Mutex
	heard []string
}

func (a *audience) options(url, name string, lease time.Duration, filters ...string) setup {
	options := named(url, name, lease)
	options.Channels = filters
	options.Relay = func(_ context.Context, topic string, payload []byte) {
		a.mutex.Lock()
		defer a.mutex.Unlock()
		a.heard = append(a.heard, fmt.Sprintf("%s %s %s", name, topic, payload))
	}
	return options
}

// until returns what was heard before a line, and forgets both.
func (a *audience) until(t *testing.T, line string, meanwhile func()) (before []string) {
	t.Helper()
	eventually(t, line, func() bool {
		meanwhile()
		a.mutex.Lock()
		defer a.mutex.Unlock()
		i := slices.Index(a.heard, line)
		if i >= 0 {
			before, a.heard = a.heard[:i], a.heard[i+1:]
		}
		return i >= 0
	})
	return slices.DeleteFunc(before, func(line string) bool { return line == "a news/test again" })
}

// checkChannels publishes both ways on a cluster whose senior is a.
func checkChannels(t *testing.T, heard *audience, redis *redistest.Server, nodes ...*testNode) {
	t.Helper()
	heard.until(t, "a news/test again", func() { redis.Do("PUBLISH", "news/test", "again") })
	for _, n := range nodes {
		backend := redis.Subscribe("news/*")
		for i := range 300 {
			n.Mirror("news/own", []byte(strconv.Itoa(i/2)))
		}
		for i := range 300 {
			if channel, payload := backend.Next(); channel != "news/own" || payload != strconv.Itoa(i/2) {
				t.Fatalf("message %d is %q on %s", i, payload, channel)
			}
		}
	}
	// The same as one of the nodes' own.
	redis.Do("PUBLISH", "news/own", "7")
	got := heard.until(t, "a news/own 7", func() {})
	redis.Do("PUBLISH", "news/end", "")
	if got = slices.Concat(got, heard.until(t, "a news/end ", func() {})); len(got) > 0 {
		t.Fatalf("relayed %q", got)
	}
}

func TestChannels(t *testing.T) {
	t.Parallel()
	redis, heard := redistest.Start(t), &audience{}
	var all []setup
	for _, name := range []string{"a", "b", "c"} {
		all = append(all, heard.options(redis.URL(), name, longLease, "news/#", "news/+/x", `g[l]*?\/+`))
	}
	nodes := startAll(t, all...)
	checkChannels(t, heard, redis, nodes...)

	for _, channel := range []string{"news", "newsy", "news/a/x", "news/+", "news/\xff", `g[l]*?\/1`, `g[l]*?\/1/2`, "gl/1", "news/end"} {
		redis.Do("PUBLISH", channel, "")
	}
	if got := heard.until(t, "a news/end ", func() {}); !slices.Equal(got, []string{"a news ", "a news/a/x ", `a g[l]*?\/1 `}) {
		t.Errorf("relayed %q", got)
	}
	redis.Do("CLIENT", "KILL", "TYPE", "pubsub")
	checkChannels(t, heard, redis, nodes[1])

	for i, next := range []string{"b", "c"} {
		eventually(t, "the listeners", func() bool { return redis.Do("PUBLISH", "newsy", "") == "2" })
		nodes[i].Close()
		nodes[i+1].sees(nodes[i], Down)
		redis.Do("PUBLISH", "news", "next")
		if got := heard.until(t, next+" news next", func() {}); len(got) > 0 {
			t.Errorf("relayed %q", got)
		}
	}
}

func TestNodeThatDrainsLeavesTheChannelsToTheNext(t *testing.T) {
	t.Parallel()
	redis, heard := redistest.Start(t), &audience{}
	nodes := startAll(t, heard.options(redis.URL(), "a", longLease, "news"), heard.options(redis.URL(), "b", longLease, "news"))
	eventually(t, "the listeners", func() bool { return redis.Do("PUBLISH", "newsy", "") == "2" })
	nodes[0].drain()
	for _, n := range nodes {
		n.await("to see the new senior", func(v View) bool { return v.Senior == "b" })
	}
	redis.Do("PUBLISH", "news", "first")
	redis.Do("PUBLISH", "news", "last")
	if got := heard.until(t, "b news last", func() {}); !slices.Equal(got, []string{"b news first"}) || nodes[0].Stats().Relayed > 0 {
		t.Errorf("relayed %q", got)
	}
}

func TestMirrorPublishesOnceAndCountsItsDrops(t *testing.T) {
	t.Parallel()
	redis, heard := redistest.Start(t), &audience{}
	proxy := redis.Proxy()
	b := startAll(t, heard.options(redis.URL(), "a", longLease, "#"), named(proxy.URL(), "b", longLease))[1]
	backend := redis.Subscribe("t")
	b.Mirror("t", []byte("first"))
	eventually(t, "the first to be published", func() bool { return b.Stats().Mirrored == 1 })
	proxy.Mute()
	b.Mirror("t", []byte("unanswered"))
	for _, want := range []string{"first", "unanswered", "last"} {
		if want == "last" {
			proxy.Cut()
			b.Mirror("t", []byte(want))
		}
		if _, payload := backend.Next(); payload != want {
			t.Fatalf("got %q, want %q", payload, want)
		}
	}
	eventually(t, "all to be counted", func() bool { return b.Stats().Mirrored == 3 })
	redis.Do("PUBLISH", "__sentinel__:hello", "")
	redis.Do("PUBLISH", "end", "")
	if got := heard.until(t, "a end ", func() {}); len(got) > 0 {
		t.Errorf("relayed %q", got)
	}

	proxy.Block()
	b.Mirror("__sentinel__:hello", nil)
	for range 20 {
		b.Mirror("large", noise())
	}
	if drops := b.Stats().ChannelDrops; drops != 1+4 {
		t.Errorf("%d drops", drops)
	}
}

func TestRelayThatBlocksCostsCountedDrops(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	options := named(redis.URL(), "a", longLease)
	options.Channels = []string{"t"}
	options.Relay = func(ctx context.Context, _ string, _ []byte) { <-ctx.Done() }
	a := startAll(t, options, named(redis.URL(), "b", longLease))[0]
	for range 20 {
		redis.Do("PUBLISH", "t", string(noise()))
	}
	eventually(t, "the drops", func() bool { return a.Stats().ChannelDrops == 4 })
	if a.Close(); a.Stats().ChannelDrops+a.Stats().Relayed != 20 {
		t.Errorf("%+v", a.Stats())
	}
}

func TestNothingIsRelayedWithoutALease(t *testing.T) {
	t.Parallel()
	redis, heard := redistest.Start(t), &audience{}
	a := startAll(t, heard.options(redis.URL(), "a", briefLease, "t"), named(redis.URL(), "b", briefLease))[0]
	redis.Do("ACL", "SETUSER", "default", "-xadd")
	a.await("to lose its lease", func(v View) bool { return v.Problem != nil && time.Now().After(v.LeaseEnds) })
	redis.Do("PUBLISH", "t", "")
	eventually(t, "a drop", func() bool { return a.Stats().ChannelDrops == 1 })
}

func TestEchoesThatNeverComeAreForgotten(t *testing.T) {
	t.Parallel()
	var own echoes
	now, message := time.Now(), backplane.Message{Channel: "a", Payload: "b"}
	own.expect(markerOf([]backplane.Message{message, message}), now)
	if own.cancel(backplane.Message{Channel: "ab"}, now) || !own.cancel(message, now.Add(echoLife+1)) ||
		own.cancel(message, now.Add(3*echoLife)) {
		t.Error("a message was taken for another, or remembered for too long")
	}
	for i := range 3 * maxEchoes {
		own.expect(fmt.Sprintf("%08d", i), now)
	}
	if count := len(own.recent) + len(own.older); count > 2*maxEchoes {
		t.Errorf("%d hashes are kept", count)
	}
}
