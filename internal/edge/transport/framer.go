package transport

import (
	"bytes"
	"cmp"
	"sync"

	"github.com/gobwas/ws"

	"github.com/heirmq/heirmq/internal/broker"
)

const (
	// maxFrameBytes spares the clients that gather a frame before they read it.
	maxFrameBytes = 64 << 10
	// maxPongBytes is how much may wait for a client that pings and does not
	// read. Past it the older pongs go, as RFC 6455 allows in section 5.5.3.
	maxPongBytes = 1 << 10
)

// A framer is a link that puts its output in WebSocket frames on another link.
// It copies no payload: a header promises the bytes that Send was given, and
// after a short write the broker offers the rest of them again.
type framer struct {
	broker.Link

	// mu orders the broker's output with the reader's pongs. The link does not block.
	mu      sync.Mutex
	lead    bytes.Buffer // pongs and a header, which go before any more payload
	owed    int          // the payload bytes that the frame under way still lacks
	pongs   []byte       // that wait for the end of that frame
	parts   [][]byte
	scratch [ws.MaxHeaderSize]byte
	status  ws.StatusCode // for the Close frame, if the client has given a cause
	closed  bool
}

// Send implements broker.Link.
func (f *framer) Send(vector [][]byte) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.wrap(vector, f.Link.Send)
}

// Buffers implements broker.BufferedLink.
func (f *framer) Buffers() broker.Buffers { return f.Link.(broker.BufferedLink).Buffers() }

// flush sends what the broker knows nothing of. It is due after a ping, and when
// the link has room again.
func (f *framer) flush() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.sendOwn()
}

func (f *framer) sendOwn() {
	if !f.closed {
		f.wrap(nil, f.Link.Send)
	}
}

// Close implements broker.Link. The link stops sending right after the Close frame,
// and does not wait for the client's: it lingers, so that can still arrive.
func (f *framer) Close(rest [][]byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var framed [][]byte
	f.wrap(rest, func(parts [][]byte) int {
		framed = append(append(framed, bytes.Clone(parts[0])), parts[1:]...)
		return sizeOf(parts)
	})
	if f.owed == 0 { // else the disk has failed, and the frame's end must not be sent
		body := ws.NewCloseFrameBody(cmp.Or(f.status, ws.StatusNormalClosure), "")
		framed = append(framed, ws.MustCompileFrame(ws.NewCloseFrame(body)))
	}
	f.closed = true
	f.Link.Close(framed)
}

// wrap hands frames to send until it takes less than it is given, and returns
// how much of vector went. The first part that send gets is the lead.
func (f *framer) wrap(vector [][]byte, send func([][]byte) int) (sent int) {
	for size := sizeOf(vector); ; {
		if f.owed == 0 && f.lead.Len() == 0 {
			f.begin(min(size-sent, maxFrameBytes))
		}
		f.parts = appendRange(append(f.parts[:0], f.lead.Bytes()), vector, sent, f.owed)
		offered, taken := sizeOf(f.parts), 0
		if offered > 0 {
			taken = send(f.parts)
		}
		clear(f.parts)
		payload := taken - len(f.lead.Next(taken))
		sent, f.owed = sent+payload, f.owed-payload
		pongsMayGo := f.owed == 0 && len(f.pongs) > 0
		if full := taken < offered; full || sent == size && !pongsMayGo {
			return sent
		}
	}
}

// begin makes the lead of a frame of this size. Without a size it has only pongs.
func (f *framer) begin(size int) {
	f.lead.Write(f.pongs)
	if f.pongs, f.owed = nil, size; size > 0 {
		header := ws.Header{Fin: true, OpCode: ws.OpBinary, Length: int64(size)}
		_ = ws.WriteHeaderBuffer(&f.lead, header, f.scratch[:]) // a buffer takes everything
	}
}

func (f *framer) pong(payload []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.pongs) > maxPongBytes {
		f.sendOwn()
		f.pongs = f.pongs[:0]
	}
	f.pongs = append(f.pongs, ws.MustCompileFrame(ws.NewPongFrame(payload))...)
}

func (f *framer) closeWith(status ws.StatusCode) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.status = status
}
