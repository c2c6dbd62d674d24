package memory

import (
	"math/bits"
	"time"
	"unsafe"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A Census adds up what is held. It counts a message once, however many hold it.
//
// To remember every message would take more memory than small ones do. So one that is smaller
// than a grain is counted as a whole grain, but only with the chance that makes the sum right.
// Its address decides, so all its holders agree.
type Census struct {
	Lasting Lasting
	Traffic int64
	// Leaving is the part of Traffic that is being paged out.
	Leaving int64

	grain int64
	// blocks has those that are chosen, by address, and before those of the last census.
	blocks, before map[uintptr]block
	clients        []Client
}

type block struct {
	holders, bytes int32
	owed           bool
}

// grains is how many make up the limit, and so bounds a census's own memory.
const grains = 1 << 16

func (c *Census) begin(limit Limit) {
	// The upper bound keeps the figure that operators see from moving in coarse steps.
	*c = Census{grain: min(int64(limit)/grains, 64<<10) + 1, before: c.blocks}
}

// MessageBytes is what a kept message takes, with the allocator's rounding.
func MessageBytes(m *message.Message) int64 { return int64(unsafe.Sizeof(*m)) + m.Size() + m.Size()/16 }

// Hold counts a message as traffic, and returns this holder's part of it.
func (c *Census) Hold(m *message.Message) int64 { return c.count(addressOf(m), MessageBytes(m), false) }

// HoldPayload is Hold for a message of which only the payload is at hand.
func (c *Census) HoldPayload(payload []byte) int64 {
	return c.count(uintptr(unsafe.Pointer(&payload[0])), int64(len(payload)), false)
}

// Owe counts a message as owed, whoever else holds it.
func (c *Census) Owe(m *message.Message) { c.count(addressOf(m), MessageBytes(m), true) }

func addressOf(m *message.Message) uintptr {
	if len(m.Payload) == 0 {
		return uintptr(unsafe.Pointer(m))
	}
	return uintptr(unsafe.Pointer(&m.Payload[0]))
}

func (c *Census) count(address uintptr, size int64, owed bool) (part int64) {
	if size < c.grain {
		high, low := bits.Mul64(uint64(address), 0x9E3779B97F4A7C15)
		if lot, _ := bits.Mul64((high^low)*0xD6E8FEB86659FD93, uint64(c.grain)); int64(lot) >= size {
			return 0
		}
		size = c.grain
	}
	if c.blocks == nil {
		c.blocks = make(map[uintptr]block)
	}
	b, before := c.blocks[address], c.before[address]
	if b.holders++; b.holders == 1 {
		b.bytes = int32(size)
		c.Traffic += size
	}
	if owed && !b.owed {
		b.owed = true
		c.Traffic -= int64(b.bytes)
		c.Lasting[Owed] += int64(b.bytes)
	}
	if c.blocks[address] = b; b.owed || before.owed {
		return 0
	}
	return size / int64(max(b.holders, before.holders))
}

// A Client is a connection whose end would free some traffic.
type Client struct {
	// Bytes has its part of what it shares with others.
	Bytes int64
	// Stalled is for how long it has done nothing to free them.
	Stalled time.Duration
	Conn    Closer
}

// A Closer closes a connection for the memory that it holds. It is called with no lock held.
type Closer interface{ CloseForMemory(bytes int64) }

// leastClientBytes is less than is worth closing a client for.
const leastClientBytes = 2 << 10

// Offer names a client that may be closed.
func (c *Census) Offer(client Client) {
	if client.Bytes >= leastClientBytes {
		c.clients = append(c.clients, client)
	}
}
