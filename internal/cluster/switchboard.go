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
	pipes map[backplane.Run]*pipe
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
func (n *Node) Pipe(to Member) io.ReadWriteCloser {
	s := n.pipes
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if p := s.pipes[to.run()]; p != nil && p.stopSender != nil {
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

// follow gives each live member a pipe and ends the others' pipes. The table was
// asked for at the given time.
func (s *switchboard) follow(members map[uint32]backplane.Record, asked time.Time) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.dead = make(map[uint32]uint64, len(members))
	for shard, record := range members {
		if !memberOf(record).Live() {
			s.dead[shard] = record.Incarnation
			continue
		}
		s.dead[shard] = record.Incarnation - 1
		if s.pipes[record.Run] == nil {
			s.pipes[record.Run] = newPipe(s.counters)
		}
		if p := s.pipes[record.Run]; p.stopSender == nil {
			ctx, cancel := context.WithCancel(s.ctx)
			p.stopSender = cancel
			s.workers.Go(func() { s.send(ctx, p, record.Run) })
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

// send appends a pipe's frames to the peer's inbox, one at a time. What is
// written while one is on its way goes in the next.
func (s *switchboard) send(ctx context.Context, p *pipe, peer backplane.Run) {
	inbox := s.redis.Inbox(peer)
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
		f.from = s.self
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
	if s.ctx.Err() == nil {
		s.markInbox()
	}
}

// nudge has every live member renew at once.
func (s *switchboard) nudge() {
	for _, p := range s.sending() {
		p.nudge()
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

func (s *switchboard) sending() (pipes []*pipe) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, p := range s.pipes {
		if p.stopSender != nil && p.drain == 0 {
			pipes = append(pipes, p)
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
