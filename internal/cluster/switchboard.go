package cluster

import (
	"context"
	"io"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// A switchboard owns a node's pipes, their senders, and the readers of its inboxes.
type switchboard struct {
	ctx      context.Context
	workers  *sync.WaitGroup
	lease    time.Duration
	log      *slog.Logger
	health   *health
	counters *counters
	renewNow signal
	// exchanges are the cluster's, and then the group's if it has one.
	exchanges []*exchange
	routes    atomic.Pointer[routes]
	border    border

	// These are set by the join, before any goroutine of the switchboard's starts.
	self   backplane.Run
	opened time.Time
	// lastRead is when the inbox in the cluster's Redis was last read, as the time since opened.
	lastRead atomic.Int64

	mutex sync.Mutex
	pipes map[line]*pipe
	// dead is each shard's latest incarnation that is known to be over.
	dead map[uint32]uint64
	// drains counts the pipes whose peers have gone down, and drained those of them
	// whose last frames have been read.
	drains, drained uint64
	aborted         error
}

// A Stream is a pipe that can be told where the messages lie in it, so that those
// for several nodes of another group cross to it once.
type Stream interface {
	io.ReadWriteCloser
	// Mark takes bodies in order, before any of their bytes are written. The end of
	// a Write that falls within a body may wait for the next Write.
	Mark(bodies []Body)
}

// StreamTo returns the reliable, ordered byte stream to a member's incarnation.
//
// Once that is down, Write fails with ErrPeerDown, and Read returns what had
// arrived and then io.EOF. If this node is closed or expelled instead, both end
// with that error.
func (n *Node) StreamTo(to Member) Stream { return n.pipes.find(line{to.run(), wireLane}) }

// Feed returns a stream like Pipe's, with a window of its own, whose other end
// is the member's FeedFrom. It passes through no representative and no group's Redis.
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

// send appends a pipe's frames to the next inbox on their way, one at a time. What is
// written while one is on its way goes in the next.
func (s *switchboard) send(ctx context.Context, p *pipe, to line) {
	inboxes := map[*exchange]*backplane.Inbox{}
	var buffer []byte
	for ctx.Err() == nil {
		f, l, ok := p.take(buffer)
		if buffer = l.data; !ok {
			select {
			case <-p.wake:
			case <-ctx.Done():
			}
			continue
		}
		f.from, f.lane = s.self, to.lane
		_ = retry(ctx, func() (err error) {
			way := s.route(to)
			if x := s.exchange(way); way.straight() {
				if inboxes[x] == nil {
					inboxes[x] = x.redis.Inbox(to.Run)
				}
				err = inboxes[x].Append(ctx, f.header(), l.data)
				x.abandonAfter(ctx, err)
			} else {
				err = s.export(ctx, way, to.Run, f, l)
			}
			// After a failure of the group's Redis, the next try takes the cluster's.
			if ctx.Err() == nil && (err == nil || !way.local) {
				s.health.report(p, err)
			}
			if err != nil {
				buffer, l.freshFrom = nil, math.MaxUint64
			}
			return err
		})
	}
	s.health.report(p, nil)
	if s.ctx.Err() == nil && to.lane == wireLane {
		s.markInboxes()
	}
}

// nudge has every live member renew at once. It takes the lane that has the least
// to carry, and does not depend on a representative, whose end may be the news.
func (s *switchboard) nudge() {
	for to, p := range s.sending() {
		if to.lane == fedLane {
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

// awaitArrival waits for what goes through representatives. A peer that hears
// that this node is down reads its own inbox to the end, but not theirs.
func (s *switchboard) awaitArrival(ctx context.Context) {
	for to, p := range s.sending() {
		if !s.route(to).straight() {
			poll(ctx, func() bool { return p.arrived() || s.route(to).straight() })
		}
	}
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
