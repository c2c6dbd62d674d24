package cluster

import (
	"bytes"
	"time"
)

const (
	// windowBytes bounds what has been written to a pipe and not yet read from it.
	windowBytes = 4 << 20
	frameBytes  = 512 << 10
	// ackDelay is how long an acknowledgement waits for data to travel with.
	ackDelay = 50 * time.Millisecond
	// The wait for an acknowledgement doubles from the first to the last of these.
	firstProbeDelay = 200 * time.Millisecond
	lastProbeDelay  = time.Second
	// idleDelay is how long a stream keeps a large buffer that it does not use.
	idleDelay = time.Second
)

// A stream is one end of a pipe's protocol: no I/O, no lock, time passed in.
//
// Bytes are numbered, and those after a gap are discarded. A timeout does not
// resend: it sends an empty probe that says how much has been sent. Data goes
// again only when the other end reports a gap, and once for each round, so
// nothing but probes piles up in an inbox that nobody reads.
//
//	peerConsumed <= peerReceived <= sent <= peerReceived+unacked <= peerConsumed+windowBytes
type stream struct {
	// unacked holds the bytes from peerReceived on.
	unacked                    bytes.Buffer
	peerConsumed, peerReceived uint64
	sent, highestSent          uint64
	round                      uint64
	// probeAt is zero unless an acknowledgement is awaited.
	probeAt    time.Time
	probeDelay time.Duration
	lastSent   time.Time
	nudging    bool
	// pieces are the marked bytes from peerReceived on.
	pieces pieces

	// arrived holds the bytes from consumed to received.
	arrived            []string
	consumed, received uint64
	// toldConsumed is what the last frame said.
	toldConsumed uint64
	// ackAt is zero unless the other end is owed a frame.
	ackAt time.Time
	// gap is the latest round that had one, and gapPending that it is to be reported.
	gap        uint64
	gapPending bool
}

func newStream() stream { return stream{round: 1, probeDelay: firstProbeDelay} }

func (s *stream) written() uint64 { return s.peerReceived + uint64(s.unacked.Len()) }

func (s *stream) room() int { return windowBytes - int(s.written()-s.peerConsumed) }

// write takes as much as the window allows.
func (s *stream) write(data []byte) int {
	count, _ := s.unacked.Write(data[:min(len(data), s.room())])
	return count
}

func (s *stream) read(into []byte) (count int) {
	for len(s.arrived) > 0 && count < len(into) {
		copied := copy(into[count:], s.arrived[0])
		count += copied
		if s.arrived[0] = s.arrived[0][copied:]; s.arrived[0] == "" {
			// An empty slice of a string may keep the whole alive.
			s.arrived[0], s.arrived = "", s.arrived[1:]
		}
	}
	s.consumed += uint64(count)
	return count
}

// accept takes in a frame. It returns how many of its bytes were new, and
// whether it made this end go back.
func (s *stream) accept(f frame, data string, now time.Time) (fresh int, wentBack bool) {
	wentBack = s.acceptAck(f, now)
	end := f.offset + uint64(len(data))
	switch {
	case f.offset > s.received:
		if f.round > s.gap || f.round == s.gap && f.flags&flagProbe != 0 {
			s.gap, s.gapPending = f.round, true
		}
	case end > s.received && end <= s.consumed+windowBytes:
		fresh = int(end - s.received)
		s.arrived, s.received = append(s.arrived, data[len(data)-fresh:]), end
	}
	if f.flags&flagProbe != 0 {
		s.ackAt = now
	} else if data != "" && s.ackAt.IsZero() {
		s.ackAt = now.Add(ackDelay)
	}
	return fresh, wentBack
}

func (s *stream) acceptAck(f frame, now time.Time) (wentBack bool) {
	if f.received > s.highestSent || f.consumed > f.received {
		return false
	}
	if f.received > s.peerReceived || f.consumed > s.peerConsumed {
		s.probeAt, s.probeDelay = time.Time{}, firstProbeDelay
	}
	if f.received > s.peerReceived {
		s.unacked.Next(int(f.received - s.peerReceived))
		s.peerReceived, s.sent = f.received, max(s.sent, f.received)
		s.pieces = s.pieces.from(f.received)
	}
	s.peerConsumed = max(s.peerConsumed, f.consumed)
	if wentBack = f.gap == s.round && s.peerReceived < s.sent; wentBack {
		s.sent = s.peerReceived
		s.round++
	}
	s.expectAck(now)
	return wentBack
}

// expectAck covers a full window too, for the frame that opens it may be lost.
func (s *stream) expectAck(now time.Time) {
	if s.probeAt.IsZero() && (s.peerReceived < s.sent || s.room() == 0) {
		s.probeAt = now.Add(s.probeDelay)
	}
}

// frameEnd is where the next frame's data would end.
func (s *stream) frameEnd() uint64 {
	return max(s.sent, s.pieces.cut(min(s.written(), s.sent+frameBytes)))
}

// reroute asks what has been lost, and says again what the other end may have missed.
func (s *stream) reroute(now time.Time) {
	if s.highestSent > 0 || s.received > 0 || s.gap > 0 {
		s.probeAt, s.probeDelay, s.gapPending = now, firstProbeDelay/2, s.gap > 0
	}
}

// urgent reports whether there is something to send, whatever the time.
func (s *stream) urgent() bool {
	return s.sent < s.frameEnd() || s.nudging || s.gapPending || s.consumed-s.toldConsumed >= windowBytes/4
}

// deadline returns when next may have something to do, or the zero time.
func (s *stream) deadline() time.Time {
	deadline := s.probeAt
	if deadline.IsZero() && s.unacked.Len() == 0 && s.unacked.Cap() > frameBytes {
		deadline = s.lastSent.Add(idleDelay)
	}
	if deadline.IsZero() || !s.ackAt.IsZero() && s.ackAt.Before(deadline) {
		return s.ackAt
	}
	return deadline
}

// next returns the frame to send now, if there is one, and how many of its bytes
// go for the first time. The data is valid until the stream is next used.
func (s *stream) next(now time.Time) (f frame, data []byte, fresh int, ok bool) {
	probing := reached(s.probeAt, now)
	if !probing && !s.urgent() && !reached(s.ackAt, now) {
		if s.unacked.Len() == 0 && now.Sub(s.lastSent) >= idleDelay {
			s.unacked = bytes.Buffer{}
		}
		return f, nil, 0, false
	}
	f = frame{offset: s.sent, round: s.round, received: s.received, consumed: s.consumed}
	if probing {
		f.flags |= flagProbe
		s.probeAt, s.probeDelay = time.Time{}, min(2*s.probeDelay, lastProbeDelay)
	}
	if s.nudging {
		f.flags |= flagNudge
	}
	if s.gapPending {
		f.gap = s.gap
	}
	s.nudging, s.gapPending, s.ackAt, s.toldConsumed = false, false, time.Time{}, s.consumed

	if data = s.unacked.Bytes()[s.sent-s.peerReceived : s.frameEnd()-s.peerReceived]; len(data) > 0 {
		s.sent, s.lastSent = s.sent+uint64(len(data)), now
	}
	if s.sent > s.highestSent {
		fresh, s.highestSent = int(s.sent-s.highestSent), s.sent
	}
	s.expectAck(now)
	return f, data, fresh, true
}

func reached(deadline, now time.Time) bool { return !deadline.IsZero() && !now.Before(deadline) }
