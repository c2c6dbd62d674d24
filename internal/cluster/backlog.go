package cluster

import (
	"sync"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

const (
	// backlogBytes bounds a backlog, but an empty one takes a message of any size.
	backlogBytes = 16 << 20
	// messageOverhead is counted for each message besides its text.
	messageOverhead = 64
)

// A backlog is a bounded queue of channel messages, with one taker.
type backlog struct {
	filled signal

	mutex    sync.Mutex
	messages []backplane.Message
	bytes    int
	closed   bool
}

func weight(m backplane.Message) int { return len(m.Channel) + len(m.Payload) + messageOverhead }

// add reports whether there was room.
func (b *backlog) add(m backplane.Message) bool {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if b.closed || b.bytes > 0 && b.bytes+weight(m) > backlogBytes {
		return false
	}
	b.messages, b.bytes = append(b.messages, m), b.bytes+weight(m)
	b.filled.raise()
	return true
}

// peek returns the oldest messages, as many as reach a weight. They stay in the
// backlog until they are dropped.
func (b *backlog) peek(bytes int) []backplane.Message {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	count := 0
	for ; count < len(b.messages) && bytes > 0; count++ {
		bytes -= weight(b.messages[count])
	}
	return b.messages[:count:count]
}

func (b *backlog) drop(count int) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	for _, m := range b.messages[:count] {
		b.bytes -= weight(m)
	}
	clear(b.messages[:count])
	b.messages = b.messages[count:]
}

// close returns how many messages were left. The taker must have stopped.
func (b *backlog) close() uint64 {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	left := len(b.messages)
	b.messages, b.bytes, b.closed = nil, 0, true
	return uint64(left)
}
