// Package archive writes the backup of a whole cluster. It has every shard take its part in
// one snapshot, and then fetches their checkpoints piece by piece, straight into the
// archive. So the node that is asked needs neither disk space nor memory for the others' data.
// Package consolidate makes one store of them, when the backup is restored.
package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/peering"
	"github.com/heirmq/heirmq/internal/cluster/rpc"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/store"
)

const (
	// settlePatience is how long a backup waits for a takeover to begin, or a node to join.
	settlePatience = 30 * time.Second
	settlePause    = 100 * time.Millisecond
)

// An Archiver writes its cluster's backups, and gives other nodes its own shard for theirs.
type Archiver struct {
	peering *peering.Peering
	shard   func() uint32

	list rpc.Procedure[wire.Stamp, listing]
	read rpc.Procedure[piece, []byte]
}

// A listing describes a shard's part in a snapshot.
type listing struct {
	// Shards are all that the shard knew to be members, itself too.
	Shards map[uint32]struct{} `json:"shards"`
	// Files is empty if it keeps its state in memory.
	Files []store.File `json:"files"`
}

// A piece is a request for some of a checkpoint.
type piece struct {
	Snapshot wire.Stamp `json:"snapshot"`
	File     int        `json:"file"`
	Offset   int64      `json:"offset"`
	Limit    int        `json:"limit"`
}

// New returns nil for a broker that runs alone. The store is nil if all state is in memory.
func New(calls *rpc.Service, own *store.Store) *Archiver {
	if calls.Peering == nil {
		return nil
	}
	a := &Archiver{peering: calls.Peering, shard: calls.Broker.Shard}
	if own != nil {
		a.peering.UseCheckpoints(own.Checkpoint)
	}
	a.list, a.read = rpc.Define(calls, "backup-list", a.listHere), rpc.Define(calls, "backup-read", a.readHere)
	return a
}

func (a *Archiver) listHere(_ context.Context, snapshot wire.Stamp) (listing, error) {
	part, err := a.peering.SnapshotPart(snapshot)
	if err != nil {
		return listing{}, err
	}
	l := listing{Shards: map[uint32]struct{}{a.shard(): {}}}
	for _, x := range part.Peers {
		l.Shards[x.Member().Shard] = struct{}{}
	}
	if part.Checkpoint != nil {
		l.Files = part.Checkpoint.Files()
	}
	return l, nil
}

func (a *Archiver) readHere(_ context.Context, p piece) ([]byte, error) {
	part, err := a.peering.SnapshotPart(p.Snapshot)
	if err != nil {
		return nil, err
	}
	if part.Checkpoint == nil || p.Limit < 0 {
		return nil, wire.ErrMalformed
	}
	return part.Checkpoint.Read(p.File, p.Offset, min(p.Limit, rpc.MaxCallBytes/2))
}

// Write writes a backup with all that any node had acknowledged when it was called. It writes
// nothing unless every shard has made its checkpoint.
func (a *Archiver) Write(ctx context.Context, to io.Writer) error {
	for until := time.Now().Add(settlePatience); ; {
		s, err := a.takeSnapshot(ctx)
		if err == nil {
			defer s.end()
			return s.write(to)
		}
		if !errors.Is(err, peering.ErrMoving) && !errors.Is(err, rpc.ErrDown) || time.Now().After(until) {
			return err
		}
		select {
		case <-time.After(settlePause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// A snapshot is one that this node has begun.
type snapshot struct {
	*Archiver
	own    *peering.SnapshotPart
	shards []shard
}

func (a *Archiver) takeSnapshot(ctx context.Context) (*snapshot, error) {
	// The barrier brings in what nodes without a store have acknowledged. It also finds a node
	// that is silent, before the others make checkpoints in vain.
	if err := a.peering.CatchUp(ctx); err != nil {
		return nil, err
	}
	own, err := a.peering.BeginSnapshot()
	if err != nil {
		return nil, err
	}
	s := &snapshot{Archiver: a, own: own}
	listed := a.list.CallEach(ctx, append([]*peering.Conn{nil}, own.Peers...), own.ID)
	for _, o := range listed {
		if err = o.Err; err == nil && !maps.Equal(o.Reply.Shards, listed[0].Reply.Shards) {
			err = peering.ErrMembersChanged
		}
		if err != nil {
			s.end()
			return nil, err
		}
		s.shards = append(s.shards, shard{snapshot: s, ctx: ctx, conn: o.Conn, files: o.Reply.Files})
	}
	return s, nil
}

func (s *snapshot) end() {
	for _, x := range append([]*peering.Conn{nil}, s.own.Peers...) {
		s.peering.EndSnapshot(s.own, x)
	}
}

func (s *snapshot) write(to io.Writer) error {
	backup, err := store.NewClusterBackup(to)
	if err != nil {
		return err
	}
	// The promoted replicas go first, since a takeover cannot end while its checkpoint is needed.
	promoted := func(each shard) bool { return each.conn != nil && each.conn.Member().Promoted() }
	first := slices.DeleteFunc(slices.Clone(s.shards), func(each shard) bool { return !promoted(each) })
	for _, each := range append(first, slices.DeleteFunc(s.shards, promoted)...) {
		if err := backup.Add(each.number(), each); err != nil {
			return err
		}
		s.peering.EndSnapshot(s.own, each.conn)
	}
	return backup.Finish()
}

// A shard is the [store.Source] of one checkpoint.
type shard struct {
	snapshot *snapshot
	ctx      context.Context
	conn     *peering.Conn // nil for this node's
	files    []store.File
}

func (s shard) number() uint32 {
	if s.conn == nil {
		return s.snapshot.own.ID.Shard
	}
	return s.conn.Member().Shard
}

func (s shard) Files() []store.File { return s.files }

func (s shard) Read(index int, offset int64, limit int) ([]byte, error) {
	data, err := s.snapshot.read.Call(s.ctx, s.conn, piece{Snapshot: s.snapshot.own.ID, File: index, Offset: offset, Limit: limit})
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", s.files[index].Name, err)
	}
	return data, nil
}
