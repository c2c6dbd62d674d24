package cluster

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// staleKeys names what an incarnation that has ended leaves in Redis: its inbox and, if
// its shard has been removed, the shard's roster.
type staleKeys struct {
	backplane.Run
	roster bool
}

// A cleaner deletes stale keys from one Redis. It deletes them at once, and again two
// leases later, because a node that had not yet heard of the end may have recreated the
// inbox by writing to it.
type cleaner struct {
	redis *backplane.Client
	delay time.Duration
	wake  signal
	// local, if any, does the same in the group's Redis, which has no rosters.
	local *cleaner

	mutex sync.Mutex
	// due says when to delete next. It is the zero time until the first deletion.
	due map[staleKeys]time.Time
}

func newCleaner(redis *backplane.Client, lease time.Duration) *cleaner {
	return &cleaner{redis: redis, delay: 2 * lease, wake: newSignal(), due: map[staleKeys]time.Time{}}
}

func (c *cleaner) discard(keys staleKeys) {
	c.mutex.Lock()
	c.due[keys] = time.Time{}
	c.mutex.Unlock()
	c.wake.raise()
	if c.local != nil {
		c.local.discard(staleKeys{Run: keys.Run})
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

// sweep deletes the keys that are due. If Redis fails, they wait for the next sweep.
func (c *cleaner) sweep(ctx context.Context) {
	c.mutex.Lock()
	all := maps.Clone(c.due)
	c.mutex.Unlock()
	for keys, due := range all {
		if time.Now().Before(due) {
			continue
		}
		if c.redis.Inbox(keys.Run).Delete(ctx) != nil || keys.roster && c.redis.DeleteRoster(ctx, keys.Shard) != nil {
			return
		}
		c.mutex.Lock()
		if due.IsZero() {
			c.due[keys] = time.Now().Add(c.delay)
		} else {
			delete(c.due, keys)
		}
		c.mutex.Unlock()
	}
}
