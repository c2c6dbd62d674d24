package replica

import (
	"context"
	"encoding/gob"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/cluster/replication"
	"github.com/heirmq/heirmq/internal/store"
)

// reviewInterval is how often a sender looks at its streams when nothing else has happened.
const reviewInterval = 250 * time.Millisecond

// A Source is the store whose commits are sent.
type Source interface {
	Log() *store.Log
	ReadStretch(from []byte, size int) (store.Stretch, error)
	LiveBytes() uint64
}

// A Sender replicates one incarnation of a shard, and keeps its list of in-sync replicas in
// the control log.
type Sender struct {
	node    *cluster.Node
	source  Source
	lease   time.Duration
	log     *slog.Logger
	workers sync.WaitGroup
	// reviewing wakes Run, and confirming wakes Confirm.
	reviewing, confirming cluster.Signal
	// connections and shortage belong to Run.
	connections map[*replication.Stream]connection
	shortage    shortage

	// mu guards the primary and its streams. It is taken before the lock of the source's log.
	mu      sync.Mutex
	primary *replication.Primary
	notes   []func()
}

// A connection carries a stream. One goroutine writes its requests, and another reads the responses.
type connection struct {
	wake  cluster.Signal
	close context.CancelFunc
}

// NewSender returns a Sender. Its Confirm blocks until Run has seen the incarnation begin.
func NewSender(node *cluster.Node, source Source, log *slog.Logger) *Sender {
	s := &Sender{
		node: node, source: source, lease: node.Agent().Options().Lease, log: log,
		reviewing: cluster.NewSignal(), confirming: cluster.NewSignal(), connections: make(map[*replication.Stream]connection),
	}
	s.primary = replication.NewPrimary(source.Log(), s.lease)
	s.primary.Failed = func(host replication.Host, cause error) {
		s.note(func() { log.Warn("a backup has failed, and will be made again", "node", host.Name, "cause", cause) })
		s.reviewing.Raise()
	}
	s.primary.Stalled = func(host replication.Host, wasInSync bool) {
		if s.reviewing.Raise(); wasInSync {
			s.note(func() {
				log.Info("a backup has stalled, so this node goes on without it until it has caught up", "node", host.Name)
			})
		}
	}
	return s
}

// note leaves a line for Run to log, since the mutex is held.
func (s *Sender) note(line func()) { s.notes = append(s.notes, line) }

// Confirm returns once all commits so far may be acknowledged. The store's writer calls it.
func (s *Sender) Confirm(ctx context.Context) error {
	for position := s.source.Log().Head().Position; ; {
		s.mu.Lock()
		confirmed, again := s.primary.Confirm(time.Now(), position)
		s.mu.Unlock()
		if confirmed {
			return nil
		}
		var due <-chan time.Time
		if again > 0 {
			due = time.After(again)
		}
		select {
		case <-due:
		case <-s.confirming:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Run follows the control log until ctx ends.
func (s *Sender) Run(ctx context.Context) {
	defer s.workers.Wait()
	ticker := time.NewTicker(reviewInterval)
	defer ticker.Stop()
	for {
		view := s.node.View()
		if view.Self.Incarnation != 0 && view.Self.Live() {
			s.review(ctx, &view)
		}
		select {
		case <-ctx.Done():
			return
		case <-view.Outdated:
		case <-s.reviewing:
		case <-ticker.C:
		}
	}
}

func (s *Sender) review(ctx context.Context, view *cluster.View) {
	now := time.Now()
	s.mu.Lock()
	s.primary.Review(now, view.Log, view.Log.Shard(view.Self.Shard), view.Problem != nil || now.After(view.LeaseEnds))
	streams := s.primary.Streams()
	inSync, version := s.primary.InSync()
	notes := s.notes
	s.notes = nil
	s.mu.Unlock()
	s.confirming.Raise()

	bytes := int64(s.source.LiveBytes())
	s.node.Report(func(r *metadata.ShardReport) { r.InSync, r.Version, r.Bytes = inSync, version, bytes })
	for stream, c := range s.connections {
		if !slices.Contains(streams, stream) {
			c.close()
			delete(s.connections, stream)
		}
	}
	for _, stream := range streams {
		if _, connected := s.connections[stream]; !connected {
			s.connections[stream] = s.connect(ctx, stream)
		}
		s.connections[stream].wake.Raise()
	}
	for _, line := range notes {
		line()
	}
	s.shortage.report(s, view)
}

func (s *Sender) connect(ctx context.Context, stream *replication.Stream) connection {
	host := cluster.Member{Record: cluster.Record{Shard: stream.Host.Shard, Incarnation: stream.Host.Incarnation}}
	c, conn := connection{wake: cluster.NewSignal()}, s.node.ReplicationTo(host)
	ctx, c.close = context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	s.workers.Go(func() { s.write(ctx, stream, conn, c.wake) })
	s.workers.Go(func() { s.read(stream, conn, c.wake) })
	return c
}

// write sends requests until the connection ends, which happens only when this incarnation
// or the host's does.
func (s *Sender) write(ctx context.Context, stream *replication.Stream, conn io.Writer, wake cluster.Signal) {
	for encoder := gob.NewEncoder(conn); ; {
		request, grown := s.next(stream)
		if request != nil {
			if encoder.Encode(request) != nil {
				return
			}
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-grown:
		}
	}
}

func (s *Sender) next(stream *replication.Stream) (request *replication.Request, grown <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		read := stream.Wants()
		if read != nil {
			s.mu.Unlock()
			read.Stretch, read.Err = s.source.ReadStretch(read.From, read.Size)
			s.mu.Lock()
		}
		if request, grown = stream.Next(time.Now(), read); request != nil || stream.Wants() == nil {
			return request, grown
		}
	}
}

func (s *Sender) read(stream *replication.Stream, conn io.Reader, wake cluster.Signal) {
	for decoder := gob.NewDecoder(conn); ; {
		var response replication.Response
		if decoder.Decode(&response) != nil {
			return
		}
		s.mu.Lock()
		news := stream.Answered(time.Now(), response)
		s.mu.Unlock()
		if s.confirming.Raise(); news {
			wake.Raise()
			s.reviewing.Raise()
		}
	}
}

// A shortage tracks how long the shard has had fewer backups than it wants. One that ends
// within a lease is not logged.
type shortage struct {
	since    time.Time
	reported bool
}

func (sh *shortage) report(s *Sender, view *cluster.View) {
	switch backups, wanted := len(view.Self.Backups), view.Self.Notice.Wanted; {
	case backups >= wanted || view.Self.Promoted():
		if sh.reported {
			s.log.Info("this node has all its backups", "backups", backups)
		}
		*sh = shortage{}
	case sh.since.IsZero():
		sh.since = time.Now()
	case !sh.reported && time.Since(sh.since) > s.lease:
		sh.reported = true
		s.log.Warn("this node has too few backups", "backups", backups, "wanted", wanted)
	}
}
