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

// A Sender keeps one incarnation's backups.
type Sender struct {
	node    *cluster.Node
	source  Source
	journal *store.Log
	lease   time.Duration
	log     *slog.Logger
	workers sync.WaitGroup
	// steering wakes the goroutine that starts and stops feeds, and confirming the one in Confirm.
	steering, confirming signal

	// mu comes before the journal's lock, and covers the feeds' state.
	mu    sync.Mutex
	feeds map[uint32]*feed // by the keeper's shard
	// begun is set once owed is known: the copies on other nodes that Redis may list.
	begun bool
	owed  []cluster.Backup
	// confirmed is the last position that Confirm has passed, and floor the last
	// that no feed needs.
	confirmed, floor uint64
}

// NewSender returns one that confirms nothing until it is Run.
func NewSender(node *cluster.Node, source Source, lease time.Duration, log *slog.Logger) *Sender {
	return &Sender{
		node: node, source: source, journal: source.Log(), lease: lease, log: log,
		steering: make(signal, 1), confirming: make(signal, 1), feeds: make(map[uint32]*feed),
	}
}

// Confirm returns once every backup has stored all commits so far. It is for the
// store's writer. A copy that is still being made is waited for too, which keeps
// the journal short.
func (s *Sender) Confirm(ctx context.Context) error {
	for position := s.journal.Head().Position; !s.pass(position); {
		select {
		case <-s.confirming:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

func (s *Sender) pass(position uint64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.begun {
		return false
	}
	unfed := len(s.owed)
	for _, f := range s.feeds {
		if f.flows() && f.stored < position {
			return false
		}
		if f.phase == following && s.owes(f.copy) {
			unfed--
		}
	}
	if unfed > 0 {
		return false
	}
	s.confirmed = position
	s.trim()
	return true
}

func (s *Sender) owes(name string) bool { return lists(s.owed, name) }

func lists(backups []cluster.Backup, name string) bool {
	return slices.ContainsFunc(backups, func(b cluster.Backup) bool { return b.Copy == name })
}

// trim needs the mutex.
func (s *Sender) trim() {
	floor := s.journal.Head().Position
	for _, f := range s.feeds {
		if f.phase == asking && s.owes(f.copy) {
			return
		}
		if f.flows() {
			floor = min(floor, f.stored)
		}
	}
	s.floor = floor
	s.journal.Trim(floor)
}
