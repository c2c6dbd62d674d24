package cluster

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"strconv"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

const rosterOfA = "heirmq:test:v1:{roster:97}"

func rosterOf(t testing.TB, reader, owner *testNode) (map[string][]byte, bool) {
	t.Helper()
	rows, found, err := reader.Roster(t.Context(), owner.options.Shard)
	check(t, err)
	return rows, found
}

func expectRoster(t *testing.T, reader, owner *testNode, want map[string][]byte) {
	t.Helper()
	if rows, found := rosterOf(t, reader, owner); !found || !maps.EqualFunc(rows, want, bytes.Equal) {
		t.Fatalf("found %v with %d rows, want %d others", found, len(rows), len(want))
	}
}

func awaitRoster(t *testing.T, reader, owner *testNode, want map[string][]byte) {
	t.Helper()
	eventually(t, "the roster", func() bool {
		rows, found := rosterOf(t, reader, owner)
		return found && maps.EqualFunc(rows, want, bytes.Equal)
	})
}

func manyRows(count int, value string) map[string][]byte {
	rows := make(map[string][]byte, count)
	for i := range count {
		rows["client-"+strconv.Itoa(i)] = []byte(value)
	}
	return rows
}

func TestRoster(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), usualLease/2)
	if _, found := rosterOf(t, b, a); found {
		t.Fatal("found a roster that was never recorded")
	}
	check(t, a.UpdateRoster(t.Context(), nil))
	expectRoster(t, b, a, nil)

	want := manyRows(2500, "x")
	want["v"], want["g"], want[""], want["\x00\xff"] = []byte("1"), []byte("2"), []byte("3"), []byte{}
	check(t, a.UpdateRoster(t.Context(), want))
	check(t, a.UpdateRoster(t.Context(), map[string][]byte{"client-1": nil, "client-2": []byte("y"), "absent": nil}))
	delete(want, "client-1")
	want["client-2"] = []byte("y")
	expectRoster(t, b, a, want)

	// A copy that is behind is noticed by the next change, and without one.
	redis.Do("HSET", rosterOfA, "v", "1:1", "rstale", "row")
	want["new"] = []byte("z")
	check(t, a.UpdateRoster(t.Context(), map[string][]byte{"new": want["new"]}))
	expectRoster(t, b, a, want)
	redis.Do("DEL", rosterOfA)
	awaitRoster(t, b, a, want)

	a.Close()
	b.sees(a, Down)
	expectRoster(t, b, a, want)
	check(t, b.Remove(t.Context(), "a"))
	eventually(t, "the roster to go", func() bool { return redis.Do("KEYS", "*roster*") == "" })
}

func TestRosterIsReplacedAtOnce(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a, b := pair(t, redis.URL(), redis.URL(), longLease)
	old, fresh := manyRows(5000, "old"), manyRows(4000, "new")
	check(t, a.UpdateRoster(t.Context(), old))
	a.Close()
	a = start(t, a.options)
	recorded := make(chan error, 1)
	go func() { recorded <- a.UpdateRoster(t.Context(), fresh) }()
	for len(recorded) == 0 {
		if rows, _ := rosterOf(t, b, a); !maps.EqualFunc(rows, old, bytes.Equal) && !maps.EqualFunc(rows, fresh, bytes.Equal) {
			t.Fatalf("read a mixture of %d rows", len(rows))
		}
	}
	check(t, <-recorded)
	expectRoster(t, b, a, fresh)
	if life := redis.Do("TTL", rosterOfA); life != "-1" {
		t.Errorf("the roster expires in %s s", life)
	}
}

func TestRecordWaitsForRedis(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	a := start(t, named(redis.URL(), "a", longLease))
	redis.Kill()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, _, err := a.Roster(ctx, 1); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Roster without Redis: %v", err)
	}
	if err := a.UpdateRoster(ctx, manyRows(3, "x")); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Record without Redis: %v", err)
	}
	a.reports(backplane.ErrAway)
	redis.Restart()
	check(t, a.UpdateRoster(t.Context(), nil))
	expectRoster(t, a, a, manyRows(3, "x"))
}

func BenchmarkRosterOfAMillion(b *testing.B) {
	redis := redistest.Start(b)
	rows := manyRows(1_000_000, "a session's subscriptions")
	for b.Loop() {
		a := start(b, named(redis.URL(), "a", usualLease))
		check(b, a.UpdateRoster(b.Context(), rows))
		if got, _ := rosterOf(b, a, a); len(got) != len(rows) || a.View().Lapses != 0 {
			b.Fatalf("%d rows, %+v", len(got), a.View())
		}
		a.Close()
	}
}
