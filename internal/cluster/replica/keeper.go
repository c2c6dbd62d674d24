package replica

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/store"
)

// fullPause is how long a node whose disk was full offers no room. Giving up its
// copies frees some, which would otherwise bring them straight back.
const fullPause = time.Minute

// HostOptions configure a Keeper.
type HostOptions struct {
	// Store is the node's own, on whose shelf the copies lie.
	Store *store.Store
	Lease time.Duration
	// Promote runs a shard that is down, from its copy, until it has retired, has
	// lost its place or ctx ends. Its error says that the copy is no good.
	Promote func(ctx context.Context, copied *store.Store, shard cluster.Member, claim cluster.Replicas) error
	Log     *slog.Logger
}

// A Host has the copies that one node holds of other shards, and takes over
// from them. It is the coordinator's planner too.
type Host struct {
	HostOptions
	shelf   store.Shelf
	node    *cluster.Node
	workers sync.WaitGroup
	wake    signal
	// joinedAt is zero until the node has joined.
	joinedAt time.Time

	// mu is a leaf.
	mu    sync.Mutex
	wards map[uint32]*ward
}

// OpenHost opens the copies. One that does not open is logged, and left as it is.
func OpenHost(options HostOptions) (*Host, error) {
	k := &Host{HostOptions: options, shelf: options.Store.Shelf(), wake: make(signal, 1), wards: make(map[uint32]*ward)}
	labels, err := k.shelf.List()
	if err != nil {
		return nil, err
	}
	for _, label := range labels {
		w := k.wardOf(label.Shard)
		w.discard() // Only by an operator's hand can there be two.
		w.label = label
		w.reopen()
	}
	return k, nil
}

func (k *Host) wardOf(shard uint32) *ward {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.wards[shard] == nil {
		k.wards[shard] = &ward{keeper: k, label: store.Label{Shard: shard}}
	}
	return k.wards[shard]
}

// each visits the wards, one at a time and locked.
func (k *Host) each(visit func(*ward)) {
	k.mu.Lock()
	shards := slices.Sorted(maps.Keys(k.wards))
	k.mu.Unlock()
	for _, shard := range shards {
		w := k.wardOf(shard)
		w.mu.Lock()
		visit(w)
		w.mu.Unlock()
	}
}

// Holds lists the copies for the node's notice.
func (k *Host) Holds() (holds []cluster.Hold) {
	k.each(func(w *ward) {
		if hold, whole := w.hold(); whole {
			holds = append(holds, hold)
		}
	})
	return holds
}

// Promoted lists the shards whose copies say that they have been taken over. An
// heir may have ended before its own store knew.
func (k *Host) Promoted() (shards []cluster.Member) {
	k.each(func(w *ward) {
		if shard := w.recall(); shard.Promoted() {
			shards = append(shards, shard)
		}
	})
	return shards
}

// Close is for a keeper that is not running, or no longer.
func (k *Host) Close() { k.each((*ward).close) }

// Run serves the other nodes until ctx ends.
func (k *Host) Run(ctx context.Context, node *cluster.Node) {
	defer k.workers.Wait()
	k.node = node
	var planner planner
	var fullAt time.Time
	served := make(map[uint32]uint64) // incarnations, by shard
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		view := node.View()
		if k.joinedAt.IsZero() && view.Self.Live() && view.Self.Incarnation != 0 {
			k.joinedAt = time.Now()
		}
		for _, m := range view.Members {
			if !m.Live() {
				delete(served, m.Shard)
			} else if served[m.Shard] != m.Incarnation && !m.Volatile {
				served[m.Shard] = m.Incarnation
				k.workers.Go(func() { k.serve(ctx, m) })
			}
		}
		k.each(func(w *ward) { w.review(ctx, &view) })
		if k.Store.Full() {
			fullAt = time.Now()
		}
		holds, plan := k.Holds(), planner.plan(&view)
		node.Post(func(n *cluster.Notice) { n.Holds, n.Plan, n.Full = holds, plan, time.Since(fullAt) < fullPause })
		select {
		case <-ctx.Done():
			return
		case <-view.Outdated:
		case <-k.wake:
		case <-ticker.C:
		}
	}
}
