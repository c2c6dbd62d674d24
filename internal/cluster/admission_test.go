package cluster

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestFoundingWaitsForTheExpectedNodes(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	options := named(url, "a", usualLease)
	options.Expect = 2
	a := launch(t, options)
	if status := a.agent.AwaitAdmission(); status.Admitted || !errors.Is(status.Waiting, ErrBlocked) {
		t.Fatalf("%+v", status)
	}
	a.awaitLog("1 of the 2 of expect-nodes")

	other := named(url, "b", shortLease)
	other.Cluster = "{another} one"
	if view := start(t, other).View(); len(view.Members) != 0 || a.agent.Status().Admitted {
		t.Errorf("clusters of different names have met: %+v", view.Members)
	}
	bringUp(a, launch(t, named(url, "b", usualLease)))
}

func TestNameOrFolderInUseIsRefused(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), usualLease)
	sameName, sameFolder := named(redis.URL(), "a", usualLease), a.options
	sameName.Home = 'z'
	saved, err := a.options.File.Read()
	check(t, err)
	sameFolder.Name, sameFolder.File = "copy", &memoryFile{data: saved}
	_ = refused(t, sameName, "node name a is in use")
	_ = refused(t, sameFolder, "the data folder is a copy of the one that node a")
	a.renews()
	if b.sees(a, Up); len(a.View().Members) != 1 || len(a.View().Log.Nodes) != 2 {
		t.Errorf("%+v", a.View().Log)
	}
}

func TestStartWaitsForTheLeaseOfAKilledRun(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	first := start(t, named(redis.URL(), "a", shortLease))
	first.kill()
	ends := first.agent.Status().LeaseEnds
	second := start(t, first.options)
	if time.Now().Before(ends) || second.View().Self.Incarnation <= first.View().Self.Incarnation {
		t.Fatalf("%+v followed %+v", second.View(), first.View())
	}
}

func TestStartDoesNotWaitForTheLeaseOfARunThatWasClosed(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), longLease)
	a.Close()
	b.sees(a, Down)
	again := start(t, a.options)
	if b.sees(again, Up); again.View().Self.Incarnation <= a.View().Self.Incarnation || b.View().Senior != "b" {
		t.Errorf("%+v followed %+v", again.View(), a.View())
	}
}

func TestNewFolderGetsANameOnlyOnceTheOldIsRemoved(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), longLease)
	a.Close()
	options := named(redis.URL(), "a", longLease)
	options.Home = 'z'
	_ = refused(t, options, "node name a belongs to another data folder")
	check(t, b.agent.Remove(t.Context(), "a"))
	start(t, options).sees(a, Removed)
}

func TestAnotherFormatIsRefusedWhileItRuns(t *testing.T) {
	t.Parallel()
	for _, format := range []int{backplane.Format - 1, backplane.Format + 1} {
		redis, renewed := redistest.Start(t), 0
		renew := func() {
			renewed++
			redis.Do("SET", "heirmq:{test}:format", fmt.Sprintf(`{"format":%d,"name":"other","lease":3000,"renewed":%d}`, format, renewed))
		}
		renew()
		a := launch(t, named(redis.URL(), "a", shortLease))
		err := a.await("to be refused", func(v View) bool { renew(); return v.Expelled != nil }).Expelled
		if want := fmt.Sprint("node other uses this cluster's name with format ", format); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Fatal(err)
		}
		a.Close()
		redis.Do("PEXPIRE", "heirmq:{test}:format", "500")
		start(t, a.options)
	}
}

func TestStartWithoutRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redis.Kill()
	a := launch(t, named(redis.URL(), "a", shortLease))
	wrong := launch(t, named("redis://nobody:secret@"+redis.Address(), "b", shortLease))
	launch(t, named(redis.URL(), "c", longLease)).Close()
	if status := a.agent.AwaitAdmission(); status.Admitted || status.Ended != nil || !errors.Is(status.Problem, backplane.ErrAway) {
		t.Fatalf("%+v", status)
	}
	restarted := time.Now()
	redis.Restart()
	bringUp(a)
	if waited := time.Since(restarted); waited < shortLease {
		t.Errorf("it listened for a running cluster for only %v", waited)
	}
	a.healthy()
	wrong.await("to be refused", func(v View) bool { return errors.Is(v.Expelled, ErrRefused) })
}

func TestUnusableSettingsAreRefused(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	nameless, filtered := named(url, "a", usualLease), named(url, "a", usualLease)
	nameless.Name, filtered.Channels = "", []string{"a/#/b"}
	_ = refused(t, nameless, "needs a name")
	_ = refused(t, filtered, "the channel filter")
	_ = refused(t, named(url, "a", time.Millisecond), "the lease must be at least")
}
