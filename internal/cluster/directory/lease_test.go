package directory_test

import (
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/directory"
	"github.com/heirmq/heirmq/internal/testkit/directorymodel"
)

// The simulation's clocks drift too, but it hardly ever looks at a renewal in the instant after it.
func TestAPeerWithASlowClockIsExcusedOnlyOnceItsLeaseIsOver(t *testing.T) {
	var redis directorymodel.Partition
	start := time.Unix(1e9, 0)
	exchange := func(d *directory.Directory, shard uint32, now time.Time) {
		for requests, _ := d.Next(now); len(requests) > 0; requests, _ = d.Next(now) {
			reply, err := redis.Do(directorymodel.Server{NewToken: "token"}, directory.Member{Shard: shard, Incarnation: 1}, requests[0])
			if err != nil {
				t.Fatal(err)
			}
			if d.Done(now, []directory.Reply{reply}); d.Take().Refill {
				d.Refill(nil)
			}
		}
	}
	fast, slow := directory.New(1, time.Second), directory.New(1, time.Second)
	exchange(fast, 1, start)
	exchange(slow, 2, start)
	fast.SetPeer(2, directory.Peer{Incarnation: 1})
	fast.Suspect(2, true)
	var passed time.Duration
	for exchange(fast, 1, start); !fast.Excused(2); exchange(fast, 1, start.Add(passed*102/100)) {
		if passed += time.Millisecond; passed > 500*time.Millisecond {
			t.Fatal("the peer has not been excused")
		}
	}
	if left := slow.RoutesEnd().Sub(start.Add(passed * 98 / 100)); left > 0 || !slow.RoutesEnd().After(start) {
		t.Errorf("the peer has been excused after %v, with %v of its lease left", passed, left)
	}
}
