package cluster

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// briefLease is for a node that must hold its lease while it joins, and then lose it.
const briefLease = usualLease / 2

// withThird returns a, which with b keeps a majority, and the node of the given setup.
func withThird(t *testing.T, url string, options setup) (a, third *testNode) {
	t.Helper()
	a, _ = pair(t, url, url, usualLease)
	third = start(t, options)
	a.sees(third, Up)
	a.await("to have three voters", func(v View) bool { return len(v.Log.Voters()) == 3 })
	return a, third
}

func TestSilentNodeIsDeclaredDownOnlyAfterItsLease(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	proxy := redis.Proxy()
	a, c := withThird(t, redis.URL(), named(proxy.URL(), "c", briefLease))
	proxy.Block()
	if _, err := a.streamTo(c).Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	if view := c.View(); time.Now().Before(view.LeaseEnds) || view.Expelled != nil {
		t.Fatalf("declared down with %+v", view)
	}
	a.sees(c, Down)
	proxy.Unblock()
	view := c.await("to be expelled", func(v View) bool { return errors.Is(v.Expelled, ErrRestart) && v.Self.State == Down })
	if _, err := c.streamTo(a).Read(make([]byte, 1)); !errors.Is(err, view.Expelled) {
		t.Errorf("an expelled node's stream: %v", err)
	}
	c.Close()
	a.sees(start(t, c.options), Up)
}

func TestNodeThatCannotReadItsInboxGivesUpItsLease(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, c := withThird(t, redis.URL(), named(redis.URL(), "c", briefLease))
	// Only the shard's inbox is unreadable. The node could go on renewing through the log's.
	redis.Do("SET", inboxKey(c), "not a stream")
	c.await("to give up its lease", func(v View) bool {
		return v.LeaseEnds.IsZero() && strings.Contains(fmt.Sprint(v.Waiting), "cannot read its inbox")
	})
	a.sees(c, Down)
	c.await("to be expelled", func(v View) bool { return errors.Is(v.Expelled, ErrRestart) })
}

func TestNodeWhoseDiskHangsGivesUpItsLease(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	var wait atomic.Int64
	options := named(redis.URL(), "c", briefLease)
	options.DiskWait = func() time.Duration { return time.Duration(wait.Load()) }
	a, c := withThird(t, redis.URL(), options)
	wait.Store(int64(briefLease))
	c.renews()
	wait.Add(1)
	a.sees(c, Down)
	if view := c.View(); !view.LeaseEnds.IsZero() || !strings.Contains(fmt.Sprint(view.Waiting), "disk is overdue") {
		t.Errorf("%+v", view)
	}
	wait.Store(0)
	c.await("to be expelled", func(v View) bool { return errors.Is(v.Expelled, ErrRestart) })
}

func TestControlFileThatCannotBeWrittenEndsTheRun(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	file, options := &memoryFile{}, named(redis.URL(), "c", briefLease)
	options.File = file
	a, c := withThird(t, redis.URL(), options)
	file.failWith(syscall.EIO)
	a.drain()
	view := c.await("to stop", func(v View) bool { return v.Expelled != nil })
	if !errors.Is(view.Expelled, syscall.EIO) || !view.LeaseEnds.IsZero() || c.agent.Status().State.Named("a").Draining {
		t.Errorf("it acts on what it has not saved: %+v", view)
	}
	a.sees(c, Down)
	c.Close()

	if status := launch(t, options).agent.AwaitAdmission(); status.Admitted || !errors.Is(status.Ended, syscall.EIO) {
		t.Errorf("a start on that disk: %+v", status)
	}
	file.failWith(nil)
	a.sees(start(t, options), Up)
}

func TestLogWorksInAFullRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, c := withThird(t, redis.URL(), named(redis.URL(), "c", briefLease))
	key := inboxKey(c)
	c.kill()
	send(t, a.streamTo(c), []byte("never read"))
	eventually(t, "the frame", func() bool { return strings.Contains(redis.Do("XRANGE", key, "-", "+"), "never read") })
	redis.Do("CONFIG", "SET", "maxmemory", "1")
	a.reports(backplane.ErrFull)
	a.sees(c, Down)
	eventually(t, "the dead inbox to go", func() bool { return redis.Do("EXISTS", key) == "0" })
	a.renews()
}

func TestRemove(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	nodes := startAll(t, named(url, "a", longLease), named(url, "b", longLease), named(url, "c", longLease))
	a, b, c := nodes[0], nodes[1], nodes[2]
	for name, want := range map[string]error{"a": ErrNodeLive, "b": ErrNodeLive, "nobody": ErrUnknownNode} {
		if err := b.agent.Remove(t.Context(), name); !errors.Is(err, want) {
			t.Errorf("removing %s: %v", name, err)
		}
	}
	a.Close()
	c.sees(a, Down)
	check(t, b.agent.Remove(t.Context(), "a"))
	c.sees(a, Removed)
	if err := b.agent.Remove(t.Context(), "a"); !errors.Is(err, ErrUnknownNode) {
		t.Errorf("removing twice: %v", err)
	}
	_ = refused(t, a.options, "this data folder was removed from the cluster")
}

func TestVolatileNodeIsRemovedWhenItStops(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, _ := pair(t, redis.URL(), redis.URL(), longLease)
	options := named(redis.URL(), "v", longLease)
	options.File = nil
	v := start(t, options)
	v.Close()
	a.sees(v, Removed)
	a.await("to forget the node", func(v View) bool { return len(v.Log.Nodes) == 2 })
}

func TestCloseDoesNotWaitForAFrozenRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), longLease)
	redis.Pause()
	send(t, a.streamTo(b), noise())
	a.Mirror("unsent", nil)
	began := time.Now()
	a.Close()
	if took := time.Since(began); took >= commandTimeout(longLease) || a.Stats().ChannelDrops != 1 {
		t.Errorf("it took %v, with %+v", took, a.Stats())
	}
}
