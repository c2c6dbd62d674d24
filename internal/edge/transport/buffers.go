package transport

import (
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/broker/outbox"
)

// These are about what a connection takes for each layer, while it is idle.
const (
	tlsBytes       = 8 << 10
	webSocketBytes = 640
	streamBytes    = 16 << 10
)

// leaseRest finds room for the output that a closed connection has left, or returns nil. Then
// the connection is cut off at once, or many that close together would hold more than the bound.
func leaseRest(b *broker.Broker, bytes int64) *memory.Lease {
	lease := b.Memory().NewLease(nil)
	if !lease.Resize(bytes+outbox.ChunkBytes, time.Now()) { // the first chunk is kept whole
		return nil
	}
	return lease
}
