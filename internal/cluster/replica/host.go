package replica

import (
	"cmp"
	"context"
	"encoding/gob"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/cluster/replication"
	"github.com/heirmq/heirmq/internal/store"
)

// fullPause is how long a node whose disk was full offers no space for replicas. Deleting
// its replicas frees space, and without the pause the leader would plan them on it again at once.
const fullPause = time.Minute

// HostOptions configure a Host.
type HostOptions struct {
	// Store is the node's own, and must not be in use yet. The replicas' folders lie within
	// its data folder. It is nil for a node without one, which holds nothing.
	Store *store.Store
	// Promote runs an incarnation on a replica, until it has retired or been expelled, or ctx
	// ends. An error means that the replica is unusable.
	Promote func(ctx context.Context, copied *store.Store, shard *metadata.Shard) error
	Log     *slog.Logger
}

// A Host keeps one node's replicas of other shards, and tells the control log what the node holds.
type Host struct {
	HostOptions
	// own is the progress of the node's own store when it was opened.
	own     metadata.Progress
	workers sync.WaitGroup
	wake    cluster.Signal
	// failed is set once a copy has failed.
	failed atomic.Bool

	// mu guards the map. No other lock is taken while it is held.
	mu       sync.Mutex
	replicas map[uint32]*replica
}

// A replica's mutex is held during disk I/O. That delays nobody needlessly, since everyone who
// takes it needs the copy.
type replica struct {
	mu sync.Mutex
	*replication.Replica[diskCopy]
}

// OpenHost opens the replicas that are on disk. One that does not open is logged, and its
// files are kept.
func OpenHost(options HostOptions) (h *Host, err error) {
	h = &Host{HostOptions: options, wake: cluster.NewSignal(), replicas: make(map[uint32]*replica)}
	if h.Store == nil {
		return h, nil
	}
	if h.own, err = progressOf(h.Store, h.Store.Shard()); err != nil {
		return nil, err
	}
	labels, err := h.Store.ReplicaFolder().List()
	if err != nil {
		return nil, err
	}
	names := make(map[uint32][]string)
	for _, label := range labels {
		names[label.Shard] = append(names[label.Shard], label.Name)
	}
	for shard := range names {
		h.replicaOf(shard, names[shard]...)
	}
	return h, nil
}

// replicaOf makes one, with the given copies, if there is none.
func (h *Host) replicaOf(shard uint32, names ...string) *replica {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.replicas[shard] == nil {
		folder := shardFolder{folder: h.Store.ReplicaFolder(), shard: shard, host: h}
		h.replicas[shard] = &replica{Replica: replication.NewReplica(time.Now(), shard, folder, names)}
	}
	return h.replicas[shard]
}

// each calls visit for every replica in turn, with that replica's mutex held.
func (h *Host) each(visit func(shard uint32, r *replica)) {
	h.mu.Lock()
	replicas := maps.Clone(h.replicas)
	h.mu.Unlock()
	for _, shard := range slices.Sorted(maps.Keys(replicas)) {
		r := replicas[shard]
		r.mu.Lock()
		visit(shard, r)
		r.mu.Unlock()
	}
}

// Copies lists the whole ones that the node has, given its own shard.
func (h *Host) Copies(home uint32) []metadata.HeldCopy {
	copies := []metadata.HeldCopy{{Shard: home, Name: metadata.OwnCopy, Progress: h.own}}
	h.each(func(_ uint32, r *replica) { copies = append(copies, r.Held()...) })
	return copies
}

// Marks says how far the copies are that are not running as a shard, and the node's own.
func (h *Host) Marks() (marks []metadata.Mark) {
	if h.Store == nil {
		return nil
	}
	h.each(func(shard uint32, r *replica) {
		for name, copied := range r.Open() {
			marks = append(marks, metadata.Mark{Shard: shard, Name: name, Position: copied.Head().Position})
		}
	})
	return append(marks, metadata.Mark{Shard: h.Store.Shard(), Name: metadata.OwnCopy, Position: max(h.own.Position, h.Store.Logged())})
}

// Close closes the replicas, and reports whether all that they were given is on the disk. Run must not be running.
func (h *Host) Close() (clean bool) {
	h.each(func(_ uint32, r *replica) { r.Close() })
	return !h.failed.Load()
}

// Run serves the other nodes, through the node of the process's own shard, until ctx ends.
func (h *Host) Run(ctx context.Context, node *cluster.Node) {
	defer h.workers.Wait()
	agent := node.Agent()
	var fullAt time.Time
	served := make(map[uint32]uint64) // incarnations, by shard
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		view, status := node.View(), agent.Status()
		if h.Store != nil && view.Self.Incarnation != 0 {
			h.serveAll(ctx, node, view.Members, served)
		}
		if h.Store != nil && h.Store.Full() {
			fullAt = time.Now()
		}
		if status.Admitted && view.Expelled == nil {
			settled, copies, marks := h.review(ctx, agent, status), h.Copies(view.Self.Shard), h.Marks()
			agent.Update(func(r *metadata.Report) {
				if r.Copies, r.Marks, r.Settings.Full = copies, marks, time.Since(fullAt) < fullPause; settled {
					r.Seen = status.State.Index
				}
			})
		}
		select {
		case <-ctx.Done():
			return
		case <-view.Outdated:
		case <-h.wake:
		case <-ticker.C:
		}
	}
}

// review has each replica follow the log. It reports false while one still runs an incarnation that is over.
func (h *Host) review(ctx context.Context, agent *cluster.Agent, status *cluster.Status) (settled bool) {
	state := status.State
	runsHere := func(s *metadata.Shard) bool { return s != nil && s.Live() && s.Promoted() && s.Node == status.ID }
	for i := range state.Shards {
		if s := &state.Shards[i]; runsHere(s) {
			h.replicaOf(s.ID)
		}
	}
	settled = true
	h.each(func(shard uint32, r *replica) {
		if promotion := r.Review(time.Now(), state, status.ID); promotion != nil {
			h.workers.Go(func() { h.promote(ctx, agent, r, promotion) })
		}
		s := state.Shard(shard)
		if settled = settled && (runsHere(s) || !r.Running()); r.Empty() && (s == nil || s.Phase == metadata.Removed) {
			h.mu.Lock()
			delete(h.replicas, shard)
			h.mu.Unlock()
		}
	})
	return settled
}

// promote runs a shard on a copy, and then takes the copy back.
func (h *Host) promote(ctx context.Context, agent *cluster.Agent, r *replica, promotion *replication.Promotion[diskCopy]) {
	if promotion.Found {
		copied, err := promotion.Copy.Promote()
		if err == nil {
			err = h.Promote(ctx, copied, &promotion.Shard)
			err = cmp.Or(err, copied.Close())
		}
		r.mu.Lock()
		r.Demote(time.Now(), promotion, err)
		r.mu.Unlock()
	}
	agent.ReportShard(promotion.Shard.ID, promotion.Shard.Incarnation, func(report *metadata.ShardReport) {
		if report.Phase != metadata.Removed {
			report.Phase = metadata.Down
		}
	})
	h.wake.Raise()
}

func (h *Host) serveAll(ctx context.Context, node *cluster.Node, members []cluster.Member, served map[uint32]uint64) {
	for _, m := range members {
		if !m.Live() {
			delete(served, m.Shard)
		} else if served[m.Shard] != m.Incarnation && !m.Volatile {
			served[m.Shard] = m.Incarnation
			h.workers.Go(func() { h.serve(ctx, node, m) })
		}
	}
}

// serve answers one incarnation's requests until its stream ends.
func (h *Host) serve(ctx context.Context, node *cluster.Node, sender cluster.Member) {
	conn, r := node.ReplicationFrom(sender), h.replicaOf(sender.Shard)
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var last replication.Response
	for decoder, encoder := gob.NewDecoder(conn), gob.NewEncoder(conn); ; {
		var request replication.Request
		if decoder.Decode(&request) != nil {
			return
		}
		r.mu.Lock()
		response := r.Append(time.Now(), sender.Incarnation, &request)
		r.mu.Unlock()
		if response.Whole != last.Whole || response.Copy != last.Copy {
			h.wake.Raise()
		}
		if last = response; encoder.Encode(response) != nil {
			return
		}
	}
}
