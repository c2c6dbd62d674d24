// Package outbox owns the bytes that wait to be written to a connection: their pooled
// buffers, and which of them must wait for a commit or a barrier.
package outbox

import (
	"math"
	"sync"
)

const (
	smallChunkBytes = 4 << 10
	// ChunkBytes is the size of the largest buffer that is pooled.
	ChunkBytes = 32 << 10
	// SharedBytes is the size from which a payload is sent from where it lies,
	// instead of being copied for each receiver.
	SharedBytes = 8 << 10
)

// A chunk is a stretch of output. It only grows within its capacity, so one
// goroutine can write its start to the socket while another appends.
type chunk struct {
	data []byte
	sent int
	// after is the batch that must be committed before the chunk is sent.
	after uint64
	next  *chunk
	pool  *sync.Pool // nil if data is not to be used again
	// shared is set if data is a message's.
	shared bool
}

func (c *chunk) memory() int {
	if c.shared {
		return chunkOverheadBytes
	}
	return chunkOverheadBytes + cap(c.data)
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

// An Outbox is what a connection has yet to send. Empty, it holds no buffer. Its
// owner locks it.
//
// Output that promises something, such as a PUBACK, is held until the batch with that
// thing in it is committed, or until a barrier has been lifted. So is all that follows,
// which keeps the order.
type Outbox struct {
	head, tail *chunk
	size       int
	after      uint64 // for the chunks to come
	chunks     int32
	// While any barriers stand, only the first beforeBarrier bytes may be sent.
	barriers, beforeBarrier int32
	// grown is the memory that it has taken since TakeGrowth.
	grown int32
}

// chunkOverheadBytes is a chunk apart from its data.
const chunkOverheadBytes = 64

// TakeGrowth returns the memory that the outbox has taken since the last call.
func (o *Outbox) TakeGrowth() (bytes int64) {
	bytes, o.grown = int64(o.grown), 0
	return bytes
}

// Memory returns that of the outbox's own, and visits the payloads that it shares.
func (o *Outbox) Memory(visitShared func(payload []byte)) (bytes int64) {
	for c := o.head; c != nil; c = c.next {
		if bytes += int64(c.memory()); c.shared {
			visitShared(c.data)
		}
	}
	return bytes
}

// Size is the number of bytes that wait.
func (o *Outbox) Size() int { return o.size }

// Reserve returns a buffer to which exactly size bytes are to be appended. The result goes to Fill.
func (o *Outbox) Reserve(size int) []byte {
	o.size += size
	return o.room(size).data
}

// Fill completes Reserve.
func (o *Outbox) Fill(buffer []byte) { o.tail.data = buffer }

// room returns a chunk to which size bytes can be appended.
func (o *Outbox) room(size int) *chunk {
	tail := o.tail
	// A client that does not read must not cost a chunk for every batch. Behind
	// so many others, a chunk loses nothing by waiting for a later one.
	const manyChunks = 8
	continues := tail != nil && tail.pool != nil && (tail.after == o.after || o.chunks >= manyChunks)
	switch {
	case continues && cap(tail.data)-len(tail.data) >= size:
		tail.after = o.after
		return tail
	case size > ChunkBytes:
		return o.link(&chunk{data: make([]byte, 0, size)})
	case size > smallChunkBytes || continues:
		return o.link(newChunk(&largeChunks, ChunkBytes))
	}
	return o.link(newChunk(&smallChunks, smallChunkBytes))
}

func (o *Outbox) link(c *chunk) *chunk {
	c.after = o.after
	o.chunks++
	o.grown += int32(c.memory())
	if o.tail == nil {
		o.head = c
	} else {
		o.tail.next = c
	}
	o.tail = c
	return c
}

// Add copies bytes in.
func (o *Outbox) Add(data []byte) {
	c := o.room(len(data))
	c.data = append(c.data, data...)
	o.size += len(data)
}

// AddShared adds bytes that never change, without copying them.
func (o *Outbox) AddShared(data []byte) {
	o.link(&chunk{data: data, shared: true})
	o.size += len(data)
}

// Sendable appends what may be sent, given the last committed batch, within two limits.
func (o *Outbox) Sendable(vector [][]byte, committed uint64, mostSlices, mostBytes int) (_ [][]byte, size int) {
	if o.barriers > 0 {
		mostBytes = min(mostBytes, int(o.beforeBarrier))
	}
	for c := o.head; c != nil && c.after <= committed && len(vector) < mostSlices && size < mostBytes; c = c.next {
		data := c.data[c.sent:]
		data = data[:min(len(data), mostBytes-size)]
		vector = append(vector, data)
		size += len(data)
	}
	return vector, size
}

// Advance forgets bytes that have been sent, and returns the memory that this frees.
func (o *Outbox) Advance(sent int) (freed int) {
	o.size, o.beforeBarrier = o.size-sent, o.beforeBarrier-int32(sent)
	for c := o.head; c != nil; c = o.head {
		if rest := len(c.data) - c.sent; sent < rest {
			c.sent += sent
			return freed
		}
		sent -= len(c.data) - c.sent
		o.head = c.next
		o.chunks--
		freed += c.memory()
		c.recycle()
	}
	o.tail = nil
	return freed
}

// HoldFor keeps back all that is added from now on until a batch is committed. It
// reports whether that is a later batch than before.
func (o *Outbox) HoldFor(batch uint64) (later bool) {
	later, o.after = o.after != batch, batch
	return later
}

// RaiseBarrier keeps back all that is added from now on, until every barrier has been lifted.
func (o *Outbox) RaiseBarrier() {
	if o.barriers++; o.barriers == 1 {
		o.beforeBarrier = int32(o.size)
	}
}

// LiftBarrier reports whether it has lifted the last.
func (o *Outbox) LiftBarrier() (last bool) {
	o.barriers--
	return o.barriers == 0
}

// Held reports whether some output may have to wait, given the last committed batch.
func (o *Outbox) Held(committed uint64) bool {
	return o.tail != nil && (o.tail.after > committed || o.barriers > 0)
}

// Drain empties the outbox for good, and returns what may be sent. That is the caller's to keep.
func (o *Outbox) Drain(committed uint64) [][]byte {
	rest, _ := o.Sendable(nil, committed, math.MaxInt, math.MaxInt)
	o.head, o.tail, o.size = nil, nil, 0
	return rest
}
