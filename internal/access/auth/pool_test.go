package auth

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// withPool runs a test on a pool of one worker, under a simulated clock.
func withPool(t *testing.T, test func(*testing.T, *pool)) {
	synctest.Test(t, func(t *testing.T) {
		tasks := newTasks()
		defer tasks.stop()
		test(t, newPool(tasks, 1))
	})
}

func TestSourcesTakeTurns(t *testing.T) {
	withPool(t, func(t *testing.T, p *pool) {
		release := occupy(t, p)
		order := ""
		for source := range strings.SplitSeq("aaaabbc", "") {
			p.submit(&job{source: source, run: func() { order += source }})
		}
		release()
		synctest.Wait()
		if order != "abcabaa" || p.free != queuePlaces || len(p.lanes) != 0 || p.workers != 0 {
			t.Errorf("order %s, %d free, %d lanes, %d workers", order, p.free, len(p.lanes), p.workers)
		}
	})
}

func TestLargeJobsFromManySourcesAreBoundedAndLeaveRoom(t *testing.T) {
	withPool(t, func(t *testing.T, p *pool) {
		occupy(t, p)
		const bytes = 65_535
		held := 0
		for i := range 5000 {
			j := &job{source: string(rune('A' + i%100)), bytes: bytes, refuse: func(packet.Reason) {}}
			if p.enqueue(j) == packet.Success {
				held += bytes
			}
		}
		if held == 0 || held > queuePlaces*placeBytes {
			t.Errorf("the queue holds %d bytes", held)
		}
		if reason := p.enqueue(&job{source: "newcomer", refuse: func(packet.Reason) {}}); reason != packet.Success {
			t.Errorf("a newcomer got %v", reason)
		}
	})
}

func TestAJobThatWaitedTooLongIsRefused(t *testing.T) {
	withPool(t, func(t *testing.T, p *pool) {
		release := occupy(t, p)
		results := make(chan packet.Reason, 2)
		submit := func() {
			p.submit(&job{run: func() { results <- packet.Success }, refuse: func(reason packet.Reason) { results <- reason }})
		}
		submit()
		time.Sleep(maxQueueWait + 1)
		submit()
		release()
		if old, fresh := <-results, <-results; old != packet.ServerBusy || fresh != packet.Success {
			t.Errorf("the old job got %v and the fresh one %v", old, fresh)
		}
	})
}

func TestARestingWorkerUsesHalfOfTheTime(t *testing.T) {
	withPool(t, func(t *testing.T, p *pool) {
		p.rests = true
		worked := make(chan struct{}, 1000)
		for range cap(worked) {
			p.submit(&job{refuse: func(packet.Reason) {}, run: func() {
				time.Sleep(time.Millisecond)
				worked <- struct{}{}
			}})
		}
		time.Sleep(time.Second)
		synctest.Wait()
		if len(worked) != 500 {
			t.Errorf("worked %d ms of a second", len(worked))
		}
	})
}
