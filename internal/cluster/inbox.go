package cluster

import (
	"context"
	"io"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

const maxReadEntries = 64

// A transport is one Redis through which the node sends and receives frames: the cluster's
// or its group's. The node has an inbox in each.
type transport struct {
	redis *backplane.Client
	// monitor is nil for the cluster's Redis.
	monitor *groupMonitor
	health  *health
	// writer takes the frames that go between groups, and small the others of up to smallFrameBytes.
	writer, small *batchWriter
	// eofsReached is the last eofSeq for which this inbox has been read far enough. The
	// multiplexer's mutex guards it.
	eofsReached uint64
}

func (m *multiplexer) addTransport(redis *backplane.Client, monitor *groupMonitor) {
	t := &transport{redis: redis, monitor: monitor, health: m.health}
	if monitor != nil {
		t.health = monitor.health
	}
	t.writer = newBatchWriter(t.deliver, commandTimeout(m.lease), m.counters)
	t.small = newBatchWriter(t.deliver, commandTimeout(m.lease), m.counters)
	m.transports = append(m.transports, t)
}

func (t *transport) deliver(ctx context.Context, deliveries []backplane.Delivery) error {
	err := t.redis.Deliver(ctx, deliveries)
	t.abandonAfter(ctx, err)
	return err
}

// abandonAfter takes the group's Redis out of use if a write to it has failed.
func (t *transport) abandonAfter(ctx context.Context, err error) {
	if err != nil && t.monitor != nil && ctx.Err() == nil {
		t.health.report(t.monitor, err)
	}
}

// abandoned reports whether this is the group's Redis and it is failing. The node keeps
// its lease without that Redis, so nothing may wait for it.
func (t *transport) abandoned() bool { return t.monitor != nil && t.health.failing.Load() }

func (m *multiplexer) transportFor(path route) *transport {
	if path.local {
		return m.transports[len(m.transports)-1]
	}
	return m.transports[0]
}

// readInbox hands each frame to its stream until the node stops.
func (m *multiplexer) readInbox(t *transport) {
	inbox := t.redis.Inbox(m.self)
	count, block := 1, time.Duration(0)
	var pauses backoff
	warned := false
	for m.ctx.Err() == nil {
		eofSeq, started := m.lastEOFSeq(), time.Now()
		entries, err := inbox.Read(m.ctx, count, block)
		if m.ctx.Err() != nil {
			return
		}
		if err != nil {
			if t.health.report(t, err); t.abandoned() {
				m.deliverEOFs(t, m.lastEOFSeq())
			}
			// The next read does not wait, so that recovery shows at once.
			count, block = 1, 0
			_ = pauses.wait(m.ctx)
			continue
		}
		now := time.Now()
		if t.monitor == nil {
			m.noteRead(now)
		}
		t.health.report(t, nil)
		for _, entry := range entries {
			if !m.dispatch(t, entry, now) && !warned {
				warned = true
				m.log.Warn("something other than HeirMQ writes to this node's inbox in Redis; its entries are ignored")
			}
		}
		if len(entries) < count {
			m.deliverEOFs(t, eofSeq)
		} else if now.Sub(started) < commandTimeout(m.lease)/8 {
			// Ask for more only while reads are quick. On a slow network, a read of many large
			// entries would time out every time.
			count = min(2*count, maxReadEntries)
		}
		block, pauses = min(m.lease/4, time.Second), backoff{}
	}
}

// noteRead records a successful read of the inbox in the cluster's Redis.
func (m *multiplexer) noteRead(now time.Time) { m.lastRead.Store(&now) }

// inboxStalled reports whether the inbox in the cluster's Redis has gone unread for a whole lease.
func (m *multiplexer) inboxStalled() bool {
	last := m.lastRead.Load()
	return last != nil && time.Since(*last) > m.lease
}

// dispatch passes an inbox entry to its stream or its next hop. It returns false if the
// entry is not a frame.
func (m *multiplexer) dispatch(t *transport, entry backplane.Entry, now time.Time) bool {
	f, ok := parseFrame(entry.Header[:min(len(entry.Header), headerBytes)])
	switch {
	case !ok:
	case len(entry.Header) > headerBytes:
		var relay relayHeader
		if relay, ok = parseRelayHeader(entry.Header[headerBytes:]); ok {
			m.forward(f, relay, entry, now)
		}
	case f.from == m.self:
		m.deliverEOFs(t, f.offset)
	default:
		m.receive(f, entry.Data, now)
	}
	return ok
}

func (m *multiplexer) receive(f frame, data string, now time.Time) {
	if s := m.streamFrom(streamID{f.from, f.kind.opposite()}); s != nil {
		s.accept(f, data, now)
	}
}

// streamFrom returns the stream for an incoming frame, or nil if the frame is to be
// ignored. A peer that is not yet a known member gets a stream too, which buffers its data
// until this node's control log has caught up.
func (m *multiplexer) streamFrom(peer streamID) *stream {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	s := m.streams[peer]
	if s == nil && peer.Incarnation > m.dead[peer.Shard] && len(m.streams) < 2*int(streamKinds)*metadata.MaxNodes {
		s = newStream(m.counters)
		m.streams[peer] = s
	}
	return s
}

func (m *multiplexer) lastEOFSeq() uint64 {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.eofsQueued
}

// markInboxes appends a marker to this node's own inboxes, behind everything that the
// peers who are down have sent. When the reader reaches it, their streams can end. If the
// marker is lost, they end when the reader next finds the inbox empty.
func (m *multiplexer) markInboxes() {
	for _, t := range m.transports {
		_ = t.redis.Inbox(m.self).Append(m.ctx, frame{from: m.self, offset: m.lastEOFSeq()}.header(), nil)
	}
}

// deliverEOFs records that one inbox has no more frames for the streams whose eofSeq is at
// most count. Once that holds for every inbox in use, it ends those streams with io.EOF.
func (m *multiplexer) deliverEOFs(t *transport, count uint64) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if count <= t.eofsReached || count > m.eofsQueued {
		return
	}
	t.eofsReached = count
	for _, other := range m.transports {
		if !other.abandoned() {
			count = min(count, other.eofsReached)
		}
	}
	for _, s := range m.streams {
		if m.eofsDelivered < s.eofSeq && s.eofSeq <= count {
			s.ended = time.Now()
			s.fail(io.EOF, nil)
		}
	}
	m.eofsDelivered = max(m.eofsDelivered, count)
}
