package peering

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/store"
)

// A snapshot is one checkpoint of each shard's store, which together are a state that the
// cluster could have been in. It is taken with markers, as Chandy and Lamport's is:
//
//  1. A shard that begins the snapshot, or gets its first marker, sends a marker to every peer.
//  2. It stores all that it has done so far, and then makes its checkpoint.
//  3. Until then it reads nothing that follows a marker, from any peer.
//
// So whatever a checkpoint has received was sent before a marker, and its cause is in the
// sender's checkpoint. That goes for acknowledgements too: a durable frame that has left
// its outbound queue in one checkpoint has been stored in the other. The frames on their way
// need no recording, since they are still in those queues.
//
// No shard waits for another, and clients are served throughout. A connection that begins
// meanwhile has no marker, so the snapshot is given up if any member comes or goes.
type snapshots struct {
	// checkpoint is nil if there is no store.
	checkpoint func() (*store.Checkpoint, error)
	// held counts the parts that have not been released. The shard does not retire while there
	// is one, since its folder would go with it.
	held atomic.Int32
	// latest has this shard's part in the last snapshot that each shard has begun. It changes
	// only under the exclusive state lock.
	latest map[uint32]*SnapshotPart
}

// A SnapshotPart is one shard's part in a snapshot.
type SnapshotPart struct {
	// ID names the snapshot, by the shard that began it.
	ID wire.Stamp
	// Peers are the connections that were sent a marker, which reach every other shard.
	Peers []*Conn
	// Checkpoint is nil if the shard has no store.
	Checkpoint *store.Checkpoint

	// taken is closed once Checkpoint and err are set.
	taken chan struct{}
	err   error
	// release removes the checkpoint, once, and then closes released.
	release  func()
	released chan struct{}
}

// UseCheckpoints says how to make one of the broker's store. It is called before the broker starts.
func (p *Peering) UseCheckpoints(checkpoint func() (*store.Checkpoint, error)) {
	p.snapshots.checkpoint = checkpoint
}

// BeginSnapshot has every shard take its part, and returns this one's. The caller must end the
// snapshot here and at each of its Peers. A failure matches ErrMoving if it is about to pass.
func (p *Peering) BeginSnapshot() (*SnapshotPart, error) {
	var part *SnapshotPart
	var stored <-chan struct{}
	var err error
	p.exclusively(func(w *worker) {
		if _, err = p.everyPeer(); err == nil && p.snapshots.held.Load() > 0 {
			err = errBackupRunning
		}
		if err == nil {
			part, stored = w.sendMarkers(w.stamp())
		}
	})
	if err != nil {
		return nil, err
	}
	if p.takePart(part, stored); part.err != nil {
		for _, x := range part.Peers {
			p.EndSnapshot(part, x)
		}
		return nil, part.err
	}
	return part, nil
}

var errBackupRunning = &api.Error{Kind: api.ErrConflict, Cause: store.ErrBackupRunning.Error()}

// EndSnapshot lets the shard at the other end of a connection, or with nil this one, remove its
// checkpoint. To do so twice is harmless.
func (p *Peering) EndSnapshot(own *SnapshotPart, x *Conn) {
	if x == nil {
		own.release()
		return
	}
	p.exclusively(func(w *worker) {
		x.news++ // so the deep barrier of the next backup, from any node, waits for this
		x.say(w, wire.KindSnapshotEnd, mustJSON(own.ID))
	})
}

// SnapshotPart returns this shard's part in a snapshot whose marker it has read.
func (p *Peering) SnapshotPart(id wire.Stamp) (*SnapshotPart, error) {
	var part *SnapshotPart
	p.shared(func(*worker) { part = p.snapshots.latest[id.Shard] })
	if part == nil || part.ID != id {
		return nil, errors.New("it has no part in this backup")
	}
	<-part.taken
	return part, part.err
}

// onMarker returns once the shard has taken its part. It is called with no lock held.
func (p *Peering) onMarker(id wire.Stamp) {
	var part, before *SnapshotPart
	var stored <-chan struct{}
	first := false
	p.exclusively(func(w *worker) {
		before = p.snapshots.latest[id.Shard]
		if first = before == nil || id.After(before.ID); first {
			part, stored = w.sendMarkers(id)
		}
	})
	if before != nil {
		<-before.taken
	}
	if !first {
		return
	}
	if before != nil { // Its end may still be on its way, since this marker can come from a third shard.
		before.release()
	}
	p.takePart(part, stored)
}

// onSnapshotEnd is called with no lock held.
func (p *Peering) onSnapshotEnd(id wire.Stamp) {
	if part, err := p.SnapshotPart(id); err == nil {
		part.release()
	}
}

// sendMarkers begins the shard's part. The channel is closed when all that came before is stored.
func (w *worker) sendMarkers(id wire.Stamp) (_ *SnapshotPart, stored <-chan struct{}) {
	p, s := w.p, &w.p.snapshots
	p.raiseClock(id.Time) // so that the shard which began it makes a later id next, even after a restart
	part := &SnapshotPart{ID: id, taken: make(chan struct{}), released: make(chan struct{})}
	part.Peers, part.err = p.everyPeer()
	for x := range p.conns() {
		x.say(w, wire.KindMarker, mustJSON(id))
	}
	if s.latest == nil {
		s.latest = make(map[uint32]*SnapshotPart)
	}
	s.latest[id.Shard] = part
	s.held.Add(1)
	part.release = sync.OnceFunc(func() {
		defer close(part.released)
		defer s.held.Add(-1)
		if part.Checkpoint == nil {
			return
		}
		if err := part.Checkpoint.Close(); err != nil {
			p.log.Warn("the files of a backup cannot be removed until the next start", slog.Any("cause", err))
		}
	})
	return part, w.NextCommit()
}

// takePart makes the checkpoint. That lasts until the snapshot is ended, or the shard that
// began it is down.
func (p *Peering) takePart(part *SnapshotPart, stored <-chan struct{}) {
	defer close(part.taken)
	if part.err = cmp.Or(part.err, p.broker.Commits().Await(p.ctx, stored)); part.err == nil && p.snapshots.checkpoint != nil {
		if part.Checkpoint, part.err = p.snapshots.checkpoint(); errors.Is(part.err, store.ErrBackupRunning) {
			part.err = errBackupRunning
		}
	}
	if part.err == nil {
		p.shared(func(*worker) {
			if peers, err := p.everyPeer(); err != nil || !slices.Equal(peers, part.Peers) {
				part.err = cmp.Or(err, ErrMembersChanged)
			}
		})
	}
	at := slices.IndexFunc(part.Peers, func(x *Conn) bool { return x.member.Shard == part.ID.Shard })
	if part.err == nil && at < 0 && part.ID.Shard != p.broker.Shard() {
		part.err = ErrMembersChanged
	}
	if part.err != nil {
		part.release()
	} else if at >= 0 {
		p.broker.Go(func() {
			select {
			case <-part.Peers[at].ctx.Done():
				part.release()
			case <-part.released:
			}
		})
	}
}

// ErrMembersChanged gives up a snapshot, which can then be tried again.
var ErrMembersChanged error = &api.Error{Kind: ErrMoving, Cause: "nodes keep joining or leaving the cluster; try again"}

// everyPeer returns a connection to each other shard, in the order of their numbers, or says
// why the cluster is not whole. It needs the state lock.
func (p *Peering) everyPeer() (conns []*Conn, err error) {
	// A shard that is joining has backlogs to put in order, what was queued for one that is gone
	// has yet to find its sessions, and twins have yet to become one. A standalone broker can do
	// none of that, so it is left to the running cluster.
	if p.stage != serving {
		return nil, &api.Error{Kind: ErrMoving, Cause: fmt.Sprintf("node %q is still joining", p.view.Self.Name)}
	}
	if p.outboundQueues > len(p.peers) {
		return nil, ErrMembersChanged
	}
	for _, shard := range slices.Sorted(maps.Keys(p.peers)) {
		l := p.peers[shard]
		if !l.Reachable() {
			return nil, p.outOfReach(l, "a part of the cluster's data")
		}
		conns = append(conns, l.conn)
	}
	if id, found := p.anyTwin(); found {
		return nil, &api.Error{Kind: ErrMoving, Cause: fmt.Sprintf("two sessions of client %q are still being merged", id)}
	}
	return conns, nil
}

// anyTwin finds a client whose sessions are not one yet. A donor that is between two nodes is
// known by its stub.
func (p *Peering) anyTwin() (clientID string, found bool) {
	for id := range p.broker.Twins() {
		return id, true
	}
	for id, donors := range p.twins.donors {
		if slices.ContainsFunc(donors, func(d *donor) bool { return !d.finished() }) {
			return id, true
		}
	}
	for _, s := range p.stubs {
		if s.Merge != nil {
			return s.ClientID, true
		}
	}
	return "", false
}

// onSnapshotFrame reads the id in a frame, and handles it with no lock held.
func (r *reader) onSnapshotFrame(handle func(wire.Stamp)) error {
	var id wire.Stamp
	err := on(r, broker.Shared, func(told wire.Stamp) { id = told })
	if r.rest(); err == nil {
		handle(id)
	}
	return err
}
