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

// A multiplexer carries all of a node's streams over its Redis inboxes. It owns the
// streams, one sender goroutine for each, and one reader for each inbox.
type multiplexer struct {
	ctx      context.Context
	workers  *sync.WaitGroup
	lease    time.Duration
	log      *slog.Logger
	health   *health
	counters *counters
	// transports has the cluster's Redis, and then the group's if there is one.
	transports []*transport
	routes     atomic.Pointer[routes]
	cache      duplicateCache

	// self is set when the incarnation begins, before any goroutine of the multiplexer starts.
	self backplane.Run
	// lastRead is when the inbox in the cluster's Redis was last read; nil until the incarnation begins.
	lastRead atomic.Pointer[time.Time]

	mutex   sync.Mutex
	streams map[streamID]*stream
	// dead is each shard's latest incarnation that is known to be over.
	dead map[uint32]uint64
	// A stream whose peer is down gets io.EOF only after the peer's last frames have been
	// read from the inboxes. eofsQueued counts the streams whose peers have gone down, and
	// eofsDelivered those of them that have got their EOF.
	eofsQueued, eofsDelivered uint64
	aborted                   error
}

// A Stream is a reliable, ordered byte stream to another node. Its writer marks where the
// message bodies lie in it, so that a message for several nodes of another group crosses
// to that group once.
type Stream interface {
	io.ReadWriteCloser
	// Mark takes bodies in order, before any of their bytes are written. If a Write ends
	// within a body, its last bytes may not be sent until the next Write.
	Mark(bodies []Body)
}

// StreamTo returns the reliable, ordered byte stream to a member's incarnation.
//
// Once that is down, Write fails with ErrPeerDown, and Read returns what had
// arrived and then io.EOF. If this node is closed or expelled instead, both end
// with that error.
func (n *Node) StreamTo(to Member) Stream { return n.mux.find(streamID{to.run(), peerStream}) }

// ReplicationTo returns the stream on which this shard sends its commits to a member,
// which reads it with ReplicationFrom. It ends as StreamTo's does, but has its own window,
// and bypasses the representatives and the groups' Redis servers.
func (n *Node) ReplicationTo(to Member) io.ReadWriteCloser {
	return n.mux.find(streamID{to.run(), replicationOut})
}

// ReplicationFrom returns this node's end of the stream on which a member sends its
// commits.
func (n *Node) ReplicationFrom(from Member) io.ReadWriteCloser {
	return n.mux.find(streamID{from.run(), replicationIn})
}

// find returns a stream. If the peer is not live, the stream has already ended.
func (m *multiplexer) find(to streamID) *stream {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if s := m.streams[to]; s != nil && s.stopSender != nil {
		return s
	}
	s := newStream(m.counters)
	if m.aborted != nil {
		s.fail(m.aborted, m.aborted)
	}
	s.fail(io.EOF, ErrPeerDown)
	return s
}

func (m *multiplexer) open(self backplane.Run) {
	m.self = self
	m.noteRead(time.Now())
}

// follow opens streams to each live member, and ends the streams to the others.
func (m *multiplexer) follow(members []Member) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.dead = make(map[uint32]uint64, len(members))
	for _, member := range members {
		if !member.Live() {
			m.dead[member.Shard] = member.Incarnation
			continue
		}
		m.dead[member.Shard] = member.Incarnation - 1
		for kind := range streamKinds {
			m.connect(streamID{member.run(), kind})
		}
	}
	for peer, s := range m.streams {
		switch {
		case s.stopSender == nil:
			// The peer was unknown when its frames came, and the log has not listed it as live
			// since. None of its data was acknowledged, so it is safe to drop.
			if time.Since(s.created) > m.lease {
				delete(m.streams, peer)
			}
		case s.eofSeq == 0 && peer.Incarnation <= m.dead[peer.Shard]:
			m.eofsQueued++
			s.eofSeq = m.eofsQueued
			s.fail(nil, ErrPeerDown)
			s.stopSender()
		case !s.ended.IsZero() && time.Since(s.ended) > m.lease:
			// An ended stream is kept for a lease, so that a caller whose View is slightly old
			// can still read its last bytes.
			delete(m.streams, peer)
		}
	}
}

// connect needs the mutex.
func (m *multiplexer) connect(to streamID) {
	if m.streams[to] == nil {
		m.streams[to] = newStream(m.counters)
	}
	if s := m.streams[to]; s.stopSender == nil {
		ctx, cancel := context.WithCancel(m.ctx)
		s.stopSender = cancel
		m.workers.Go(func() { m.send(ctx, s, to) })
	}
}

// smallFrameBytes is the size up to which a frame costs less than its round trip, and so shares one.
const smallFrameBytes = 8 << 10

// send writes a stream's frames to the inbox of their next hop, one at a time. What the
// caller writes while a frame is in flight goes into the next frame.
func (m *multiplexer) send(ctx context.Context, s *stream, to streamID) {
	inboxes := map[*transport]*backplane.Inbox{}
	var buffer []byte
	for ctx.Err() == nil {
		f, d, ok := s.take(buffer)
		if buffer = d.data; !ok {
			select {
			case <-s.wake:
			case <-ctx.Done():
			}
			continue
		}
		f.from, f.kind = m.self, to.kind
		_ = retry(ctx, func() (err error) {
			path := m.route(to)
			switch t := m.transportFor(path); {
			case !path.straight():
				err = m.sendAcross(ctx, path, to.Run, f, d)
			case len(d.data) <= smallFrameBytes:
				err = t.small.write(ctx, backplane.Delivery{To: to.Run, Entry: backplane.Entry{Header: string(f.header()), Data: string(d.data)}})
			default:
				if inboxes[t] == nil {
					inboxes[t] = t.redis.Inbox(to.Run)
				}
				err = inboxes[t].Append(ctx, f.header(), d.data)
				t.abandonAfter(ctx, err)
			}
			// After a failure of the group's Redis, the next try takes the cluster's.
			if ctx.Err() == nil && (err == nil || !path.local) {
				m.health.report(s, err)
			}
			if err != nil {
				buffer, d.freshFrom = nil, math.MaxUint64
			}
			return err
		})
	}
	m.health.report(s, nil)
	if m.ctx.Err() == nil && to.kind == peerStream {
		m.markInboxes()
	}
}

// flush waits until Redis has been given all that was written.
func (m *multiplexer) flush(ctx context.Context) {
	poll(ctx, func() bool {
		for _, s := range m.sending() {
			if !s.flushed() {
				return false
			}
		}
		return true
	})
}

// awaitArrival waits until the peers have acknowledged what was sent through
// representatives. A peer that learns that this node is down reads its own inbox to the
// end, but would miss frames that are still in a representative's inbox.
func (m *multiplexer) awaitArrival(ctx context.Context) {
	for to, s := range m.sending() {
		if !m.route(to).straight() {
			poll(ctx, func() bool { return s.arrived() || m.route(to).straight() })
		}
	}
}

func (m *multiplexer) sending() map[streamID]*stream {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	streams := make(map[streamID]*stream, len(m.streams))
	for to, s := range m.streams {
		if s.stopSender != nil && s.eofSeq == 0 {
			streams[to] = s
		}
	}
	return streams
}

func (m *multiplexer) abort(reason error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.aborted = reason
	for _, s := range m.streams {
		s.fail(reason, reason)
	}
}
