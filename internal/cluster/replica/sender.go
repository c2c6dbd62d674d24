package replica

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/store"
)

// A Source is the store whose commits are sent.
type Source interface {
	Log() *store.Log
	ReadStretch(from []byte, size int) (store.Stretch, error)
	LiveBytes() uint64
}

// A Sender replicates one incarnation of a shard, and maintains its list of in-sync
// replicas in Redis.
type Sender struct {
	node    *cluster.Node
	source  Source
	commits *store.Log
	lease   time.Duration
	log     *slog.Logger
	workers sync.WaitGroup
	// reconciling wakes Run, which starts and stops streams. confirming wakes Confirm.
	reconciling, confirming signal

	// mu guards the fields below and the streams' state. It is taken before the lock of
	// commits.
	mu      sync.Mutex
	streams map[uint32]*replicationStream // by the host's shard
	// inSync has every replica on another node that Redis may list as in sync. Commits wait
	// for all of them. It is valid once begun is set.
	begun  bool
	inSync []cluster.Backup
	// confirmed is the last position for which Confirm has returned. No stream needs the
	// commits up to floor.
	confirmed, floor uint64
}

// NewSender returns a Sender. Its Confirm blocks until Run has started.
func NewSender(node *cluster.Node, source Source, lease time.Duration, log *slog.Logger) *Sender {
	return &Sender{
		node: node, source: source, commits: source.Log(), lease: lease, log: log,
		reconciling: make(signal, 1), confirming: make(signal, 1), streams: make(map[uint32]*replicationStream),
	}
}

// Confirm returns once every in-sync replica has stored all commits so far. The store's
// writer calls it before anything is acknowledged. It also waits for a replica that is
// still getting its snapshot, which limits the commits that are kept in memory.
func (s *Sender) Confirm(ctx context.Context) error {
	for position := s.commits.Head().Position; !s.tryConfirm(position); {
		select {
		case <-s.confirming:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// tryConfirm confirms a position, and reports true, if the replicas have all stored it.
func (s *Sender) tryConfirm(position uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.begun {
		return false
	}
	unreached := len(s.inSync)
	for _, rs := range s.streams {
		if rs.sending() && rs.stored < position {
			return false
		}
		if rs.phase == replicating && s.isInSync(rs.copy) {
			unreached--
		}
	}
	if unreached > 0 {
		return false
	}
	s.confirmed = position
	s.trim()
	return true
}

func (s *Sender) isInSync(name string) bool { return lists(s.inSync, name) }

func lists(backups []cluster.Backup, name string) bool {
	return slices.ContainsFunc(backups, func(b cluster.Backup) bool { return b.Copy == name })
}

// trim drops from memory the commits that every replica has stored. While an in-sync
// replica has not yet said where it is, it drops none. It needs the mutex.
func (s *Sender) trim() {
	floor := s.commits.Head().Position
	for _, rs := range s.streams {
		if rs.phase == probing && s.isInSync(rs.copy) {
			return
		}
		if rs.sending() {
			floor = min(floor, rs.stored)
		}
	}
	s.floor = floor
	s.commits.Trim(floor)
}
