package cluster

import (
	"sync"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

const (
	// backlogBytes limits the size of a backlog. An empty backlog accepts a message of any
	// size, so that a large one can still get through.
	backlogBytes = 16 << 20
	// messageOverhead is counted for each message besides its text.
	messageOverhead = 64
)

// A backlog is a bounded queue of Redis Pub/Sub messages, with one consumer.
type backlog struct {
	filled Signal

	mutex    sync.Mutex
	messages []backplane.Message
	bytes    int
	closed   bool
}

func messageBytes(m backplane.Message) int { return len(m.Channel) + len(m.Payload) + messageOverhead }

// add reports whether there was room.
func (b *backlog) add(m backplane.Message) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.closed || b.bytes > 0 && b.bytes+messageBytes(m) > backlogBytes {
		return false
	}
	b.messages, b.bytes = append(b.messages, m), b.bytes+messageBytes(m)
	b.filled.Raise()
	return true
}

// peek returns the oldest messages, stopping once they add up to the given size. They stay
// in the backlog until drop removes them.
func (b *backlog) peek(bytes int) []backplane.Message {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	count := 0
	for ; count < len(b.messages) && bytes > 0; count++ {
		bytes -= messageBytes(b.messages[count])
	}
	return b.messages[:count:count]
}

func (b *backlog) drop(count int) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, m := range b.messages[:count] {
		b.bytes -= messageBytes(m)
	}
	clear(b.messages[:count])
	b.messages = b.messages[count:]
}

// close discards the remaining messages and returns their number. The consumer must have
// stopped.
func (b *backlog) close() uint64 {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	left := len(b.messages)
	b.messages, b.bytes, b.closed = nil, 0, true
	return uint64(left)
}
