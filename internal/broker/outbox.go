package broker

import (
	"sync"
	"sync/atomic"
)

const (
	smallChunkBytes = 4 << 10
	largeChunkBytes = 32 << 10
	// sharedPayloadBytes is the size from which a payload is sent from where it
	// lies, instead of being copied for each receiver.
	sharedPayloadBytes = 8 << 10
	// outboxFullBytes is where deliveries stop, and wait in the session's queue.
	outboxFullBytes = 256 << 10
	// pressingBytes is where an outbox should be written without waiting for
	// the end of the event loop's turn.
	pressingBytes = outboxFullBytes / 2
	// MaxVector is the most slices in one Link.Send.
	MaxVector = 64
	// maxSendBytes is the most in one Link.Send, so that a loop serves its other
	// sockets in between while a link copies or encrypts a large message.
	maxSendBytes = 2 * outboxFullBytes
)

// A chunk is a stretch of output. It only grows within its capacity, so one
// goroutine can write its start to the socket while another appends.
type chunk struct {
	data []byte
	sent int
	// after is the batch that must be committed before the chunk is sent.
	after uint64
	next  *chunk
	pool  *sync.Pool // nil if data is not the chunk's own
}

var smallChunks, largeChunks sync.Pool

func newChunk(pool *sync.Pool, capacity int) *chunk {
	if recycled, ok := pool.Get().(*chunk); ok {
		return recycled
	}
	return &chunk{data: make([]byte, 0, capacity), pool: pool}
}

func (c *chunk) recycle() {
	if c.pool != nil {
		c.data, c.sent, c.next = c.data[:0], 0, nil
		c.pool.Put(c)
	}
}

// An outbox is what a connection has yet to send. Any worker may add to it and
// any may write it out, one at a time. Empty, it holds no buffer.
//
// Output that promises something, such as a PUBACK, is held until the journal
// has committed the batch with that thing in it. So is all that follows, which
// keeps the order.
type outbox struct {
	mu         sync.Mutex
	head, tail *chunk
	size       int
	chunks     int32
	// brimming is set whenever it is full and not locked, so that finding room takes no lock.
	brimming atomic.Bool
	// While any fences are incomplete, only the first unfenced bytes may be sent.
	fences, unfenced int32
	after            uint64 // for the chunks to come

	listed  bool // with a worker that will flush it
	writing bool
	again   bool // a flush came while writing
	hungry  bool // somebody waits for it to have room
	closing bool // nothing more is added, and the link is closed once it is out
	closed  bool
}

func (o *outbox) full() bool { return o.size >= outboxFullBytes }

// room returns a chunk to which size bytes can be appended.
func (o *outbox) room(size int) *chunk {
	tail := o.tail
	// A client that does not read must not cost a chunk for every batch. Behind
	// so many others, a chunk loses nothing by waiting for a later one.
	const manyChunks = 8
	continues := tail != nil && tail.pool != nil && (tail.after == o.after || o.chunks >= manyChunks)
	switch {
	case continues && cap(tail.data)-len(tail.data) >= size:
		tail.after = o.after
		return tail
	case size > largeChunkBytes:
		return o.link(&chunk{data: make([]byte, 0, size)})
	case size > smallChunkBytes || continues:
		return o.link(newChunk(&largeChunks, largeChunkBytes))
	}
	return o.link(newChunk(&smallChunks, smallChunkBytes))
}

func (o *outbox) link(c *chunk) *chunk {
	c.after = o.after
	o.chunks++
	if o.tail == nil {
		o.head = c
	} else {
		o.tail.next = c
	}
	o.tail = c
	return c
}

func (o *outbox) add(data []byte) {
	c := o.room(len(data))
	c.data = append(c.data, data...)
	o.size += len(data)
}

// addShared adds bytes that never change, without copying them.
func (o *outbox) addShared(data []byte) {
	o.link(&chunk{data: data})
	o.size += len(data)
}

// sendable appends what may be sent, given the last committed batch, within two limits.
func (o *outbox) sendable(vector [][]byte, committed uint64, mostSlices, mostBytes int) (_ [][]byte, size int) {
	if o.fences > 0 {
		mostBytes = min(mostBytes, int(o.unfenced))
	}
	for c := o.head; c != nil && c.after <= committed && len(vector) < mostSlices && size < mostBytes; c = c.next {
		data := c.data[c.sent:]
		data = data[:min(len(data), mostBytes-size)]
		vector = append(vector, data)
		size += len(data)
	}
	return vector, size
}

// advance forgets bytes that have been sent.
func (o *outbox) advance(sent int) {
	o.size, o.unfenced = o.size-sent, o.unfenced-int32(sent)
	for c := o.head; c != nil; c = o.head {
		if rest := len(c.data) - c.sent; sent < rest {
			c.sent += sent
			return
		}
		sent -= len(c.data) - c.sent
		o.head = c.next
		o.chunks--
		c.recycle()
	}
	o.tail = nil
}
