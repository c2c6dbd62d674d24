package transport

import (
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/outbox"
	"github.com/heirmq/heirmq/internal/edge/tlsrecord"
)

const (
	// A stream reads into a small buffer while its client is quiet, and a large
	// one while reads come back full.
	quietReadBytes = 512
	busyReadBytes  = 32 << 10
	// streamWriteBytes is how much a stream accepts while a write is under way.
	streamWriteBytes = 64 << 10
)

var writeBuffers = sync.Pool{New: func() any { return new([streamWriteBytes]byte) }}

// A stream is a link over a net.Conn. One goroutine reads it, and another
// writes while there is something to write.
type stream struct {
	broker  *broker.Broker
	socket  net.Conn
	frames  *webSocket
	conn    *broker.Conn
	resumed chan struct{}
	closing chan struct{} // closed by Close
	written chan struct{} // closed once nothing more will be written
	// inputBytes is the size of the reader's buffer.
	inputBytes atomic.Int64

	mu      sync.Mutex
	pending []byte // a prefix of one of writeBuffers, or nil
	writing bool
	refused bool // Send has taken less than it was given
	closed  bool
	rest    [][]byte      // to be written last
	lease   *memory.Lease // for rest
}

// serveStream returns when the connection is over.
func serveStream(b *broker.Broker, a arrival) {
	s := &stream{
		broker: b, socket: a.conn, frames: a.frames,
		resumed: make(chan struct{}, 1), closing: make(chan struct{}), written: make(chan struct{}),
	}
	b.Work(func(w *broker.Worker) { s.conn = w.Accept(s.frames.link(s), a.peer) })
	err := s.read(a.early)
	b.Work(func(w *broker.Worker) { s.conn.Closed(w, err) })
	if s.frames.over() != nil {
		_, _ = io.Copy(io.Discard, s.socket) // to linger
	}
	<-s.written
	_ = s.socket.Close()
}

func (s *stream) read(early []byte) error {
	quiet := make([]byte, 0, quietReadBytes)
	input := quiet
	if size := s.frames.unwrap(early); size > 0 {
		input = slices.Grow(append(input, s.receive(early[:size])...), quietReadBytes)
	}
	for s.frames.over() == nil {
		if size := int64(cap(input)); size != s.inputBytes.Load() {
			s.broker.Memory().Grow(max(size-s.inputBytes.Swap(size), 0))
		}
		count, err := s.socket.Read(input[len(input):cap(input)])
		filled := len(input)+count == cap(input)
		size := s.frames.unwrap(input[len(input):][:count])
		input = input[:len(input)+size]
		if size > 0 {
			if rest := s.receive(input); len(rest) < len(input) {
				input = input[:copy(input, rest)]
			}
		}
		switch {
		case err != nil:
			return err
		case filled:
			input = slices.Grow(input, max(busyReadBytes-len(input), len(input)))
		case len(input) == 0 && (count < quietReadBytes || cap(input) > 4*busyReadBytes):
			input = quiet
		}
	}
	return s.frames.over()
}

// receive hands input to the broker, waits out any pause, and returns the rest.
func (s *stream) receive(input []byte) []byte {
	for {
		var used int
		var paused bool
		s.broker.Work(func(w *broker.Worker) { used, paused = s.conn.Receive(w, input) })
		if input = input[used:]; !paused {
			return input
		}
		select {
		case <-s.resumed:
		case <-s.closing:
			return nil
		}
	}
}

// Buffers implements broker.BufferedLink.
func (s *stream) Buffers() broker.Buffers {
	buffers := broker.Buffers{Fixed: streamBytes, Unread: s.inputBytes.Load()}
	if _, secure := s.socket.(tlsrecord.Conn); secure {
		buffers.Fixed += tlsBytes + 2*tlsrecord.FullSize
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writing {
		buffers.Other = 2 * streamWriteBytes
	}
	return buffers
}

// Resume implements broker.Link.
func (s *stream) Resume() {
	select {
	case s.resumed <- struct{}{}:
	default:
	}
}

// Send implements broker.Link.
func (s *stream) Send(vector [][]byte) (sent int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == nil {
		s.pending = writeBuffers.Get().(*[streamWriteBytes]byte)[:0]
	}
	sent = copyRange(s.pending[len(s.pending):cap(s.pending)], vector, 0)
	s.pending, s.refused = s.pending[:len(s.pending)+sent], s.refused || sent < sizeOf(vector)
	if !s.writing {
		s.writing = true
		go s.write() // serveStream waits for it through written
	}
	return sent
}

func (s *stream) write() {
	for {
		s.mu.Lock()
		data, refused, closed := s.pending, s.refused, s.closed
		s.pending, s.refused, s.writing = nil, false, data != nil
		s.mu.Unlock()
		if data == nil {
			if closed {
				s.finish()
			}
			return
		}
		if refused {
			s.frames.writable()
			s.broker.Work(s.conn.Writable)
		}
		_, err := s.socket.Write(data)
		writeBuffers.Put((*[streamWriteBytes]byte)(data[:streamWriteBytes]))
		if err != nil {
			s.broker.Work(func(w *broker.Worker) { s.conn.Closed(w, err) })
		}
	}
}

// Close implements broker.Link.
func (s *stream) Close(rest [][]byte) {
	_ = s.socket.SetDeadline(time.Now().Add(lingerTime))
	close(s.closing)
	s.mu.Lock()
	defer s.mu.Unlock()
	if size := sizeOf(rest); size > outbox.SharedBytes {
		if s.lease = leaseRest(s.broker, int64(size)); s.lease == nil {
			rest = nil
		}
	}
	if s.closed, s.rest = true, rest; !s.writing {
		s.writing = true
		go s.write()
	}
}

// finish writes the last and tells the peer so. The reader goes on until the
// peer closes too, or the deadline passes.
func (s *stream) finish() {
	defer close(s.written)
	defer s.lease.End()
	_, _ = (*net.Buffers)(&s.rest).WriteTo(s.socket)
	if half, ok := s.socket.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	} else {
		_ = s.socket.Close()
	}
}
