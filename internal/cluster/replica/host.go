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

// fullPause is how long a node whose disk was full offers no space for replicas.
// Discarding its replicas frees space, and without the pause the coordinator would assign
// them to it again at once.
const fullPause = time.Minute

// HostOptions configure a Host.
type HostOptions struct {
	// Store is the node's own store. The replicas' folders lie within its data folder.
	Store *store.Store
	Lease time.Duration
	// Promote runs a shard that is down from its replica, until the shard has retired or
	// been expelled, or ctx ends. An error means that the replica is unusable.
	Promote func(ctx context.Context, copied *store.Store, shard cluster.Member, claim cluster.Replicas) error
	Log     *slog.Logger
}

// A Host keeps one node's replicas of other shards, and promotes one when its shard is
// down. While the node is the coordinator, it also plans where all replicas go.
type Host struct {
	HostOptions
	folder  store.ReplicaFolder
	node    *cluster.Node
	workers sync.WaitGroup
	wake    signal
	// joinedAt is zero until the node has joined.
	joinedAt time.Time

	// mu guards the map. No other lock is taken while it is held.
	mu       sync.Mutex
	replicas map[uint32]*replica
}

// OpenHost opens the replicas that are on disk. One that does not open is logged, and its
// files are kept.
func OpenHost(options HostOptions) (*Host, error) {
	h := &Host{HostOptions: options, folder: options.Store.ReplicaFolder(), wake: make(signal, 1), replicas: make(map[uint32]*replica)}
	labels, err := h.folder.List()
	if err != nil {
		return nil, err
	}
	for _, label := range labels {
		r := h.replicaOf(label.Shard)
		r.discard() // Only by an operator's hand can there be two.
		r.label = label
		r.reopen()
	}
	return h, nil
}

func (h *Host) replicaOf(shard uint32) *replica {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.replicas[shard] == nil {
		h.replicas[shard] = &replica{host: h, label: store.Label{Shard: shard}}
	}
	return h.replicas[shard]
}

// each calls visit for every replica in turn, with that replica's mutex held.
func (h *Host) each(visit func(*replica)) {
	h.mu.Lock()
	shards := slices.Sorted(maps.Keys(h.replicas))
	h.mu.Unlock()
	for _, shard := range shards {
		r := h.replicaOf(shard)
		r.mu.Lock()
		visit(r)
		r.mu.Unlock()
	}
}

// HostedReplicas lists the complete replicas, for the node's notice.
func (h *Host) HostedReplicas() (holds []cluster.HostedReplica) {
	h.each(func(r *replica) {
		if hold, whole := r.announcement(); whole {
			holds = append(holds, hold)
		}
	})
	return holds
}

// Promoted lists the shards whose replicas record a takeover. If the process ended soon
// after a promotion, the node's own store may not have recorded it.
func (h *Host) Promoted() (shards []cluster.Member) {
	h.each(func(r *replica) {
		if shard := r.storedMember(); shard.Promoted() {
			shards = append(shards, shard)
		}
	})
	return shards
}

// Close closes the replicas. Run must not be running.
func (h *Host) Close() { h.each((*replica).close) }

// Run serves the other nodes until ctx ends.
func (h *Host) Run(ctx context.Context, node *cluster.Node) {
	defer h.workers.Wait()
	h.node = node
	var planner planner
	var fullAt time.Time
	served := make(map[uint32]uint64) // incarnations, by shard
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		view := node.View()
		if h.joinedAt.IsZero() && view.Self.Live() && view.Self.Incarnation != 0 {
			h.joinedAt = time.Now()
		}
		for _, m := range view.Members {
			if !m.Live() {
				delete(served, m.Shard)
			} else if served[m.Shard] != m.Incarnation && !m.Volatile {
				served[m.Shard] = m.Incarnation
				h.workers.Go(func() { h.serve(ctx, m) })
			}
		}
		h.each(func(r *replica) { r.review(ctx, &view) })
		if h.Store.Full() {
			fullAt = time.Now()
		}
		holds, plan := h.HostedReplicas(), planner.plan(&view)
		node.UpdateNotice(func(n *cluster.Notice) { n.Hosted, n.Plan, n.Full = holds, plan, time.Since(fullAt) < fullPause })
		select {
		case <-ctx.Done():
			return
		case <-view.Outdated:
		case <-h.wake:
		case <-ticker.C:
		}
	}
}
