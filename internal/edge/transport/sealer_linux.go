package transport

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/heirmq/heirmq/internal/edge/tlsrecord"
)

// maxSealedBytes bounds what may wait for a socket. The broker's output stays well
// within it, so only a peer that asks for new keys and never reads gets there.
const maxSealedBytes = 2 * streamWriteBytes

// smallRecordBytes fit in the buffers that a handshake has left.
const smallRecordBytes = 4 << 10

var errUnreadRecords = errors.New("the peer does not read the TLS records that it asks for")

// A sealer runs TLS on a loop's socket, once a goroutine has made the handshake.
// To crypto/tls it is the connection, on which nothing blocks: a read that finds
// nothing times out, which leaves TLS sound, and a write is kept if it cannot go.
// A socket without TLS has a nil one, for which push and finish have nothing to do.
type sealer struct {
	net.Conn // the closed original, for the deadlines that TLS sets, to no effect
	socket   *socket
	tls      tlsrecord.Conn

	// These are the loop's.
	allowance int   // what may yet be read in this turn
	drained   bool  // the socket has no more, and an edge will tell when it has
	over      error // why there is no more input

	// inputBytes is about the buffer that crypto/tls reads into, which never shrinks, if that is large.
	inputBytes atomic.Int32

	// mu is for sealed. TLS writes while it reads too.
	mu     sync.Mutex
	sealed []byte // records that the socket has not taken
}

// open reads what the records carry. Any error waits in over, since data may come before it.
func (t *sealer) open(into []byte) (size int, more bool) {
	t.allowance, t.drained = readBytes, false
	for size < len(into) {
		count, err := t.tls.Read(into[size:])
		if size += count; errors.Is(err, os.ErrDeadlineExceeded) {
			return size, !t.drained
		} else if t.over = err; err != nil {
			break
		}
	}
	return size, true
}

// Read is for crypto/tls.
func (t *sealer) Read(into []byte) (int, error) {
	if t.drained || t.allowance <= 0 {
		return 0, os.ErrDeadlineExceeded
	}
	if t.waiting() > maxSealedBytes {
		return 0, errUnreadRecords
	}
	if size := int32(2 * len(into)); len(into) > smallRecordBytes && size > t.inputBytes.Load() { // it has a part of a record too
		t.socket.loop.worker.Grow(int64(size - t.inputBytes.Swap(size)))
	}
	count, more, err := t.socket.read(into)
	t.allowance, t.drained = t.allowance-count, !more
	if count == 0 && err == nil {
		err = os.ErrDeadlineExceeded
	}
	return count, err
}

// seal takes output for as long as the socket takes the records.
func (t *sealer) seal(vector [][]byte) (sent int) {
	buffer := writeBuffers.Get().(*[streamWriteBytes]byte)
	defer writeBuffers.Put(buffer)
	for size := sizeOf(vector); sent < size && t.push(); {
		count := copyRange(buffer[:], vector, sent)
		if _, err := t.tls.Write(buffer[:count]); err != nil {
			return size // Reading finds the connection's end.
		}
		sent += count
	}
	return sent
}

// Write is for crypto/tls.
func (t *sealer) Write(record []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	sent := 0
	if len(t.sealed) == 0 {
		sent = t.socket.write(record)
	}
	t.sealed = append(t.sealed, record[sent:]...)
	return len(record), nil
}

func (t *sealer) waiting() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.sealed)
}

// push sends the records that wait, and reports whether none is left.
func (t *sealer) push() bool {
	if t == nil {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.sealed) > 0 {
		if t.sealed = t.sealed[t.socket.write(t.sealed):]; len(t.sealed) == 0 {
			t.sealed = nil
		}
	}
	return t.sealed == nil
}

// finish tells the peer that no more is coming, and reports whether that has left.
func (t *sealer) finish() bool {
	if t != nil && t.tls != nil {
		_ = t.tls.CloseWrite()
		t.tls = nil // its buffers need not linger
	}
	return t.push()
}
