// Package socket is a bridge's connection to another broker, over TCP, TLS or WebSocket. It reads
// and writes on goroutines of its own, so that its owner never waits for one direction while the
// other has work.
package socket

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// fullBytes is how much may wait to be written before the owner should hold back.
	fullBytes  = 256 << 10
	pieceBytes = 16 << 10
	// lingerTime is for the last bytes, in either direction.
	lingerTime = 500 * time.Millisecond
)

// A Socket belongs to one goroutine.
type Socket struct {
	// Out is where the owner appends packets, before it calls Flush.
	Out []byte

	raw, stream net.Conn
	input       chan Input
	started     time.Time
	// aliveAt is the time after started of the last sign of life.
	aliveAt atomic.Int64

	mu      sync.Mutex
	flushed []byte
	// unwritten counts those bytes, and the writer's.
	unwritten atomic.Int64

	wake, room     chan struct{}
	closing, wrote chan struct{}
	readerHasEnded chan struct{}
}

func start(raw, stream net.Conn, maxPacketBytes int) *Socket {
	s := &Socket{
		raw: raw, stream: stream, started: time.Now(), input: make(chan Input), wake: make(chan struct{}, 1), room: make(chan struct{}, 1),
		closing: make(chan struct{}), wrote: make(chan struct{}), readerHasEnded: make(chan struct{}),
	}
	go s.read(maxPacketBytes)
	go s.write()
	return s
}

// Silence is the time since the other side last showed that it is there.
func (s *Socket) Silence() time.Duration {
	return time.Since(s.started) - time.Duration(s.aliveAt.Load())
}

// NoteLife restarts that time. The owner calls it while it is not reading.
func (s *Socket) NoteLife() { s.aliveAt.Store(int64(time.Since(s.started))) }

// Full reports whether the owner should wait for Room before it appends more messages.
func (s *Socket) Full() bool { return int64(len(s.Out))+s.unwritten.Load() >= fullBytes }

// Room fires when something has been written.
func (s *Socket) Room() <-chan struct{} { return s.room }

// Flush has Out written.
func (s *Socket) Flush() {
	if len(s.Out) == 0 {
		return
	}
	s.unwritten.Add(int64(len(s.Out)))
	s.mu.Lock()
	s.flushed = append(s.flushed, s.Out...)
	s.mu.Unlock()
	s.Out = reused(s.Out)
	signal(s.wake)
}

// reused empties a buffer, and lets go of one that a large message has grown.
func reused(buffer []byte) []byte {
	if cap(buffer) > 2*fullBytes {
		return nil
	}
	return buffer[:0]
}

func (s *Socket) write() {
	defer close(s.wrote)
	var writing []byte
	for last := false; !last; {
		select {
		case <-s.wake:
		case <-s.closing:
			last = true
		}
		s.mu.Lock()
		writing, s.flushed = s.flushed, reused(writing)
		s.mu.Unlock()
		for piece := range slices.Chunk(writing, pieceBytes) {
			if _, err := s.stream.Write(piece); err != nil {
				// The reader reports the end, after what the other side has said about it.
				_ = s.raw.SetReadDeadline(time.Now().Add(lingerTime))
				return
			}
			// On a slow link a ping waits behind all this. The kernel takes more only while the link carries it.
			if s.unwritten.Add(-int64(len(piece))) > pieceBytes {
				s.NoteLife()
			}
		}
		signal(s.room)
	}
}

// Close gives what is left a short time to be written.
func (s *Socket) Close() {
	s.Flush()
	_ = s.raw.SetWriteDeadline(time.Now().Add(lingerTime))
	close(s.closing)
	<-s.wrote
	_ = s.raw.Close()
	<-s.readerHasEnded
	_ = s.stream.Close() // which only frees it by now
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
