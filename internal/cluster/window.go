package cluster

import (
	"bytes"
	"time"
)

const (
	// windowBytes bounds what has been written to a stream and not yet read from it.
	windowBytes = 4 << 20
	frameBytes  = 512 << 10
	// ackDelay is how long an acknowledgement waits for data to travel with.
	ackDelay = 100 * time.Millisecond
	// The wait for an acknowledgement doubles from the first to the last of these.
	firstProbeDelay = 200 * time.Millisecond
	lastProbeDelay  = time.Second
	// idleDelay is how long a window keeps a large buffer that it does not use.
	idleDelay = time.Second
)

// A slidingWindow is the protocol state at one end of a stream. It does no I/O and takes
// no lock, and its caller passes in the time.
//
// The protocol is go-back-N. Bytes are numbered, and those that arrive after a gap are
// discarded. A timeout does not resend: it sends an empty probe that says how much has
// been sent. Data is retransmitted only when the other end reports a gap, and once for
// each round, so nothing but probes piles up in an inbox that nobody reads.
//
//	peerConsumed <= peerReceived <= sent <= peerReceived+unacked <= peerConsumed+windowBytes
type slidingWindow struct {
	// unacked holds the bytes from peerReceived on.
	unacked                    bytes.Buffer
	peerConsumed, peerReceived uint64
	sent, highestSent          uint64
	round                      uint64
	// probeAt is zero unless an acknowledgement is awaited.
	probeAt    time.Time
	probeDelay time.Duration
	lastSent   time.Time
	// chunks are those of the message bodies from peerReceived on.
	chunks chunks

	// arrived holds the bytes from consumed to received.
	arrived            []string
	consumed, received uint64
	// toldConsumed is the value of consumed in the last frame that was sent.
	toldConsumed uint64
	// ackAt is when an acknowledgement must be sent, or zero if none is due.
	ackAt time.Time
	// gap is the peer's latest round in which bytes went missing. gapPending is set until a
	// frame has reported it.
	gap        uint64
	gapPending bool
}

func newSlidingWindow() slidingWindow { return slidingWindow{round: 1, probeDelay: firstProbeDelay} }

func (w *slidingWindow) written() uint64 { return w.peerReceived + uint64(w.unacked.Len()) }

func (w *slidingWindow) room() int { return windowBytes - int(w.written()-w.peerConsumed) }

// write takes as much as the window allows.
func (w *slidingWindow) write(data []byte) int {
	count, _ := w.unacked.Write(data[:min(len(data), w.room())])
	return count
}

func (w *slidingWindow) read(into []byte) (count int) {
	for len(w.arrived) > 0 && count < len(into) {
		copied := copy(into[count:], w.arrived[0])
		count += copied
		if w.arrived[0] = w.arrived[0][copied:]; w.arrived[0] == "" {
			// An empty slice of a string may keep the whole alive.
			w.arrived[0], w.arrived = "", w.arrived[1:]
		}
	}
	w.consumed += uint64(count)
	return count
}

// accept takes in a frame. It returns how many of its bytes were new, and whether it made
// this end rewind to retransmit.
func (w *slidingWindow) accept(f frame, data string, now time.Time) (fresh int, rewound bool) {
	rewound = w.acceptAck(f, now)
	end := f.offset + uint64(len(data))
	switch {
	case f.offset > w.received:
		if f.round > w.gap || f.round == w.gap && f.flags&flagProbe != 0 {
			w.gap, w.gapPending = f.round, true
		}
	case end > w.received && end <= w.consumed+windowBytes:
		fresh = int(end - w.received)
		w.arrived, w.received = append(w.arrived, data[len(data)-fresh:]), end
	}
	if f.flags&flagProbe != 0 {
		w.ackAt = now
	} else if data != "" && w.ackAt.IsZero() {
		w.ackAt = now.Add(ackDelay)
	}
	return fresh, rewound
}

func (w *slidingWindow) acceptAck(f frame, now time.Time) (rewound bool) {
	if f.received > w.highestSent || f.consumed > f.received {
		return false
	}
	if f.received > w.peerReceived || f.consumed > w.peerConsumed {
		w.probeAt, w.probeDelay = time.Time{}, firstProbeDelay
	}
	if f.received > w.peerReceived {
		w.unacked.Next(int(f.received - w.peerReceived))
		w.peerReceived, w.sent = f.received, max(w.sent, f.received)
		w.chunks = w.chunks.from(f.received)
	}
	w.peerConsumed = max(w.peerConsumed, f.consumed)
	if rewound = f.gap == w.round && w.peerReceived < w.sent; rewound {
		w.sent = w.peerReceived
		w.round++
	}
	w.expectAck(now)
	return rewound
}

// expectAck schedules a probe if bytes are unacknowledged. It also does when the window is
// full, because the frame that reopens the window may be lost.
func (w *slidingWindow) expectAck(now time.Time) {
	if w.probeAt.IsZero() && (w.peerReceived < w.sent || w.room() == 0) {
		w.probeAt = now.Add(w.probeDelay)
	}
}

// frameEnd is where the next frame's data would end.
func (w *slidingWindow) frameEnd() uint64 {
	return max(w.sent, w.chunks.cut(min(w.written(), w.sent+frameBytes)))
}

// reroute is for a change of route, which may lose frames in both directions. It schedules
// a probe at once, and repeats the last report of a gap.
func (w *slidingWindow) reroute(now time.Time) {
	if w.highestSent > 0 || w.received > 0 || w.gap > 0 {
		w.probeAt, w.probeDelay, w.gapPending = now, firstProbeDelay/2, w.gap > 0
	}
}

// urgent reports whether there is something to send, whatever the time.
func (w *slidingWindow) urgent() bool {
	return w.sent < w.frameEnd() || w.gapPending || w.consumed-w.toldConsumed >= windowBytes/4
}

// deadline returns when next may have something to do, or the zero time.
func (w *slidingWindow) deadline() time.Time {
	deadline := w.probeAt
	if deadline.IsZero() && w.unacked.Len() == 0 && w.unacked.Cap() > frameBytes {
		deadline = w.lastSent.Add(idleDelay)
	}
	if deadline.IsZero() || !w.ackAt.IsZero() && w.ackAt.Before(deadline) {
		return w.ackAt
	}
	return deadline
}

// next returns the frame to send now, if there is one, and how many of its bytes
// go for the first time. The data is valid until the window is next used.
func (w *slidingWindow) next(now time.Time) (f frame, data []byte, fresh int, ok bool) {
	probing := reached(w.probeAt, now)
	if !probing && !w.urgent() && !reached(w.ackAt, now) {
		if w.unacked.Len() == 0 && now.Sub(w.lastSent) >= idleDelay {
			w.unacked = bytes.Buffer{}
		}
		return f, nil, 0, false
	}
	f = frame{offset: w.sent, round: w.round, received: w.received, consumed: w.consumed}
	if probing {
		f.flags |= flagProbe
		w.probeAt, w.probeDelay = time.Time{}, min(2*w.probeDelay, lastProbeDelay)
	}
	if w.gapPending {
		f.gap = w.gap
	}
	w.gapPending, w.ackAt, w.toldConsumed = false, time.Time{}, w.consumed

	if data = w.unacked.Bytes()[w.sent-w.peerReceived : w.frameEnd()-w.peerReceived]; len(data) > 0 {
		w.sent, w.lastSent = w.sent+uint64(len(data)), now
	}
	if w.sent > w.highestSent {
		fresh, w.highestSent = int(w.sent-w.highestSent), w.sent
	}
	w.expectAck(now)
	return f, data, fresh, true
}

func reached(deadline, now time.Time) bool { return !deadline.IsZero() && !now.Before(deadline) }
