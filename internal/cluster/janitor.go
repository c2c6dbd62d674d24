package cluster

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// litter is the inbox of a dead incarnation, and with it a removed shard's roster.
type litter struct {
	backplane.Run
	roster bool
}

// A janitor deletes litter twice: at once, and again when nobody who had not
// heard the news can still be writing to it.
type janitor struct {
	redis *backplane.Client
	delay time.Duration
	wake  signal
	// local, if any, does the same in the group's Redis, which has no rosters.
	local *janitor

	mutex sync.Mutex
	// due is the zero time until the first deletion.
	due map[litter]time.Time
}

func newJanitor(redis *backplane.Client, lease time.Duration) *janitor {
	return &janitor{redis: redis, delay: 2 * lease, wake: newSignal(), due: map[litter]time.Time{}}
}

func (j *janitor) discard(l litter) {
	j.mutex.Lock()
	j.due[l] = time.Time{}
	j.mutex.Unlock()
	j.wake.raise()
	if j.local != nil {
		j.local.discard(litter{Run: l.Run})
	}
}

func (j *janitor) run(ctx context.Context) {
	ticker := time.NewTicker(j.delay / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case <-j.wake:
		}
		j.sweep(ctx)
	}
}

// sweep leaves what it cannot delete for the next time.
func (j *janitor) sweep(ctx context.Context) {
	j.mutex.Lock()
	all := maps.Clone(j.due)
	j.mutex.Unlock()
	for l, due := range all {
		if time.Now().Before(due) {
			continue
		}
		if j.redis.Inbox(l.Run).Delete(ctx) != nil || l.roster && j.redis.DeleteRoster(ctx, l.Shard) != nil {
			return
		}
		j.mutex.Lock()
		if due.IsZero() {
			j.due[l] = time.Now().Add(j.delay)
		} else {
			delete(j.due, l)
		}
		j.mutex.Unlock()
	}
}
