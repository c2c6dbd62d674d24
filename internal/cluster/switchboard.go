package cluster

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/backplane"
)

// A switchboard owns a node's pipes, their senders, and the reader of its inbox.
type switchboard struct {
	ctx      context.Context
	workers  *sync.WaitGroup
	redis    *backplane.Client
	lease    time.Duration
	log      *slog.Logger
	health   *health
	counters *counters
	renewNow signal

	// These are set by the join, before any goroutine of the switchboard's starts.
	self   backplane.Run
	opened time.Time
	// lastRead is when the inbox was last read, as the time since opened.
	lastRead atomic.Int64

	mutex sync.Mutex
	pipes map[line]*pipe
	// dead is each shard's latest incarnation that is known to be over.
	dead map[uint32]uint64
	// drains counts the peers that have gone down, and drained those of them whose
	// last frames have been read.
	drains, drained uint64
	aborted         error
}

// Pipe returns the reliable, ordered byte stream to a member's incarnation.
//
// Once that is down, Write fails with ErrPeerDown, and Read returns what had
// arrived and then io.EOF. If this node is closed or expelled instead, both end
// with that error.
func (n *Node) Pipe(to Member) io.ReadWriteCloser { return n.pipes.find(line{to.run(), wireLane}) }

// Feed returns a stream like Pipe's, with a window of its own, whose other end
// is the member's FeedFrom. It never passes through a representative.
func (n *Node) Feed(to Member) io.ReadWriteCloser { return n.pipes.find(line{to.run(), feedLane}) }

// FeedFrom returns the other end of the member's Feed.
func (n *Node) FeedFrom(from Member) io.ReadWriteCloser {
	return n.pipes.find(line{from.run(), fedLane})
}

func (s *switchboard) find(to line) *pipe {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if p := s.pipes[to]; p != nil && p.stopSender != nil {
		return p
	}
	p := newPipe(s.counters)
	if s.aborted != nil {
		p.fail(s.aborted, s.aborted)
	}
	p.fail(io.EOF, ErrPeerDown)
	return p
}

func (s *switchboard) open(self backplane.Run) { s.self, s.opened = self, time.Now() }

// follow gives each live member its pipes and ends the others' pipes. The table was
// asked for at the given time.
func (s *switchboard) follow(members map[uint32]backplane.Record, asked time.Time) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.dead = make(map[uint32]uint64, len(members))
	for shard, record := range members {
		if !live(record) {
			s.dead[shard] = record.Incarnation
			continue
		}
		s.dead[shard] = record.Incarnation - 1
		for lane := range lanes {
			s.connect(line{record.Run, lane})
		}
	}
	for peer, p := range s.pipes {
		switch {
		case p.stopSender == nil:
			// Nothing of a stranger's was acknowledged, so it can all come again.
			if p.created.Before(asked) {
				delete(s.pipes, peer)
			}
		case p.drain == 0 && peer.Incarnation <= s.dead[peer.Shard]:
			s.drains++
			p.drain = s.drains
			p.fail(nil, ErrPeerDown)
			p.stopSender()
		case !p.ended.IsZero() && time.Since(p.ended) > s.lease:
			// It was kept for a caller of Pipe whose View was a moment old.
			delete(s.pipes, peer)
		}
	}
}

// connect needs the mutex.
func (s *switchboard) connect(to line) {
	if s.pipes[to] == nil {
		s.pipes[to] = newPipe(s.counters)
	}
	if p := s.pipes[to]; p.stopSender == nil {
		ctx, cancel := context.WithCancel(s.ctx)
		p.stopSender = cancel
		s.workers.Go(func() { s.send(ctx, p, to) })
	}
}

// send appends a pipe's frames to the peer's inbox, one at a time. What is
// written while one is on its way goes in the next.
func (s *switchboard) send(ctx context.Context, p *pipe, to line) {
	inbox := s.redis.Inbox(to.Run)
	var buffer []byte
	for ctx.Err() == nil {
		f, data, ok := p.take(buffer)
		if buffer = data; !ok {
			select {
			case <-p.wake:
			case <-ctx.Done():
			}
			continue
		}
		f.from, f.lane = s.self, to.lane
		header := f.header()
		_ = retry(ctx, func() error {
			err := inbox.Append(ctx, header, data)
			if ctx.Err() == nil {
				s.health.report(p, err)
			}
			if err != nil {
				buffer = nil
			}
			return err
		})
	}
	s.health.report(p, nil)
	if s.ctx.Err() == nil && to.lane == wireLane {
		s.markInbox()
	}
}

// nudge has every live member renew at once.
func (s *switchboard) nudge() {
	for to, p := range s.sending() {
		if to.lane == wireLane {
			p.nudge()
		}
	}
}

// flush waits until Redis has been given all that was written.
func (s *switchboard) flush(ctx context.Context) {
	poll(ctx, func() bool {
		for _, p := range s.sending() {
			if !p.flushed() {
				return false
			}
		}
		return true
	})
}

func (s *switchboard) sending() map[line]*pipe {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	pipes := make(map[line]*pipe, len(s.pipes))
	for to, p := range s.pipes {
		if p.stopSender != nil && p.drain == 0 {
			pipes[to] = p
		}
	}
	return pipes
}

func (s *switchboard) abort(reason error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.aborted = reason
	for _, p := range s.pipes {
		p.fail(reason, reason)
	}
}
