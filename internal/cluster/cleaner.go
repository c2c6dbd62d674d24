package cluster

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// A cleaner deletes the inboxes of incarnations that have ended from one Redis. It deletes them at once, and again two
// leases later, because a node that had not yet heard of the end may have recreated the
// inbox by writing to it.
type cleaner struct {
	redis *backplane.Client
	delay time.Duration
	wake  Signal
	// local, if any, does the same in the group's Redis.
	local *cleaner

	mutex sync.Mutex
	// due says when to delete next. It is the zero time until the first deletion.
	due map[backplane.Run]time.Time
}

func newCleaner(redis *backplane.Client, lease time.Duration) *cleaner {
	return &cleaner{redis: redis, delay: 2 * lease, wake: NewSignal(), due: map[backplane.Run]time.Time{}}
}

func (c *cleaner) discard(run backplane.Run) {
	c.mutex.Lock()
	c.due[run] = time.Time{}
	c.mutex.Unlock()
	c.wake.Raise()
	if c.local != nil {
		c.local.discard(run)
	}
}

func (c *cleaner) run(ctx context.Context) {
	ticker := time.NewTicker(c.delay / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-c.wake:
		}
		c.sweep(ctx)
	}
}

// sweep deletes the inboxes that are due. If Redis fails, they wait for the next sweep.
func (c *cleaner) sweep(ctx context.Context) {
	c.mutex.Lock()
	all := maps.Clone(c.due)
	c.mutex.Unlock()
	for run, due := range all {
		if time.Now().Before(due) {
			continue
		}
		if c.redis.Inbox(run).Delete(ctx) != nil {
			return
		}
		c.mutex.Lock()
		if due.IsZero() {
			c.due[run] = time.Now().Add(c.delay)
		} else {
			delete(c.due, run)
		}
		c.mutex.Unlock()
	}
}
