package cluster

import (
	"context"
	"iter"
	"maps"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// One command carries about this much of a roster at most.
const (
	editRows  = 1000
	editBytes = 512 << 10
)

// A roster is a table of rows that the broker publishes in Redis, so that a node which
// starts while this shard is down can still learn of its durable sessions. This type has
// the rows in memory, and keeps Redis's copy equal to them.
type roster struct {
	redis          *backplane.Client
	health         *health
	checkInterval  time.Duration
	wake, checkNow signal

	mutex sync.Mutex
	// gathering is the next batch to write. It is nil while no change waits.
	gathering *rosterBatch

	// The goroutine that writes owns the rest. Rows is nil before the first UpdateRoster.
	owner backplane.Run
	rows  map[string]string
	// stored is the version that Redis should have, or 0 if all rows must be written again.
	stored, lastVersion uint64
}

// A rosterBatch collects the changes that come while the previous batch is written.
type rosterBatch struct {
	changes map[string]backplane.Row
	done    chan struct{}
}

func newRoster(redis *backplane.Client, health *health, checkInterval time.Duration) *roster {
	return &roster{redis: redis, health: health, checkInterval: checkInterval, wake: newSignal(), checkNow: newSignal()}
}

// UpdateRoster changes rows of the node's roster; a nil value deletes its row. The first call
// must give all the rows. It copies the changes, and waits until Redis has them. If
// ctx ends first, they are still written.
func (n *Node) UpdateRoster(ctx context.Context, changes map[string][]byte) error {
	if n.ctx.Err() != nil {
		return context.Cause(n.ctx)
	}
	select {
	case <-n.roster.gather(changes):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-n.ctx.Done():
		return context.Cause(n.ctx)
	}
}

// Roster returns the rows that a shard has recorded. It tries until Redis
// answers, ctx ends or the node stops.
func (n *Node) Roster(ctx context.Context, shard uint32) (rows map[string][]byte, found bool, err error) {
	err = n.retry(ctx, func() (err error) {
		rows, found, err = n.redis.ReadRoster(ctx, shard)
		return err
	})
	return rows, found, err
}

func (r *roster) gather(changes map[string][]byte) <-chan struct{} {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.gathering == nil {
		r.gathering = &rosterBatch{changes: make(map[string]backplane.Row, len(changes)), done: make(chan struct{})}
	}
	for key, value := range changes {
		r.gathering.changes[key] = backplane.Row{Key: key, Value: string(value), Deleted: value == nil}
	}
	r.wake.raise()
	return r.gathering.done
}

func (r *roster) run(ctx context.Context, owner backplane.Run) {
	r.owner = owner
	ticker := time.NewTicker(r.checkInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
		case <-r.checkNow:
		case <-ticker.C:
		}
		r.mutex.Lock()
		batch := r.gathering
		r.gathering = nil
		r.mutex.Unlock()

		if batch == nil && r.rows != nil {
			r.store(ctx, nil)
		} else if batch != nil {
			r.apply(batch.changes)
			if r.store(ctx, batch.changes) {
				close(batch.done)
			}
		}
	}
}

func (r *roster) apply(changes map[string]backplane.Row) {
	if r.rows == nil {
		r.rows = make(map[string]string, len(changes))
	}
	for key, row := range changes {
		if row.Deleted {
			delete(r.rows, key)
		} else {
			r.rows[key] = row.Value
		}
	}
}

// store brings Redis's copy up to date. It fails only if ctx ends.
func (r *roster) store(ctx context.Context, changes map[string]backplane.Row) bool {
	if r.stored != 0 && len(changes) > 0 {
		r.stored = r.edit(ctx, backplane.Edit{From: r.stored}, maps.Values(changes))
	} else if r.stored != 0 && !r.ask(ctx, func() (bool, error) { return r.redis.HasRoster(ctx, r.owner, r.stored) }) {
		r.stored = 0
	}
	for pauses := (backoff{}); r.stored == 0; {
		version := r.edit(ctx, backplane.Edit{Draft: true}, r.all)
		if version != 0 && r.ask(ctx, func() (bool, error) { return r.redis.InstallRoster(ctx, r.owner, version) }) {
			r.stored = version
		} else if pauses.wait(ctx) != nil {
			return false
		}
	}
	return true
}

func (r *roster) all(yield func(backplane.Row) bool) {
	for key, value := range r.rows {
		if !yield(backplane.Row{Key: key, Value: value}) {
			return
		}
	}
}

// edit writes rows in as many steps as they need, and at least one. It returns
// the last version, or 0 if Redis's copy was not the expected one.
func (r *roster) edit(ctx context.Context, edit backplane.Edit, rows iter.Seq[backplane.Row]) uint64 {
	edit.Owner = r.owner
	size := 0
	step := func() bool {
		r.lastVersion++
		edit.To = r.lastVersion
		ok := r.ask(ctx, func() (bool, error) { return r.redis.EditRoster(ctx, edit) })
		edit.From, edit.Rows, size = edit.To, edit.Rows[:0], 0
		return ok
	}
	for row := range rows {
		if (len(edit.Rows) == editRows || size >= editBytes) && !step() {
			return 0
		}
		edit.Rows, size = append(edit.Rows, row), size+len(row.Key)+len(row.Value)
	}
	if !step() {
		return 0
	}
	return edit.From
}

// ask retries a command until Redis answers it. It returns false if ctx ends first.
func (r *roster) ask(ctx context.Context, command func() (bool, error)) (yes bool) {
	return retry(ctx, func() (err error) {
		yes, err = command()
		r.health.report(r, err)
		return err
	}) == nil && yes
}
