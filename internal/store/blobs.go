package store

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A blob is a large payload, stored once under its message's ID with a count of
// the entries, flights, retained topics and shared messages that refer to it. Large properties
// make a blob too, together with their payload of any size.
//
// To delete one of those, the store must know which blobs it refers to. A run of queue
// entries has them listed under a key of their own, as shard (4) | Seq (8) each, so that a
// backlog can be freed without being read. The blobs of messages in flight are remembered
// in memory.
const blobThresholdBytes = 4 << 10

// hasBlob reports whether a message's payload is stored apart. One without an ID never is,
// because the ID is the blob's key.
func hasBlob(m *message.Message) bool {
	return max(len(m.Payload), len(m.Properties)) >= blobThresholdBytes && m.ID.Seq != 0
}

// blobProperties returns a message's properties if they are in its blob.
func blobProperties(m *message.Message) []byte {
	if len(m.Properties) < blobThresholdBytes || !hasBlob(m) {
		return nil
	}
	return m.Properties
}

func blobLength(m *message.Message) int {
	if !hasBlob(m) {
		return 0
	}
	return len(blobProperties(m)) + len(m.Payload)
}

func blobOf(m *message.Message) []byte {
	if properties := blobProperties(m); properties != nil {
		return slices.Concat(properties, m.Payload)
	}
	return m.Payload
}

func appendID(data []byte, id message.ID) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(data, id.Shard), id.Seq)
}

func (d *decoder) id() message.ID { return message.ID{Shard: d.uint32(), Seq: d.uint64()} }

// A blobChange is what one batch does to one blob's count.
type blobChange struct {
	delta int64
	// message is set if the batch adds a reference.
	message *message.Message
}

// settleBlobs adds the new counts to a batch, with the blobs that come and go.
// A count is stored as references | the blob's length.
func (s *Store) settleBlobs(b *Batch) error {
	for id, change := range b.blobs {
		if change.delta == 0 {
			continue
		}
		count, length := int64(0), 0
		b.key = s.keys.byID(b.key, kindCount, id)
		existed, err := get(s.db, b.key, func(value []byte) error {
			d := decoder{data: value}
			count, length = int64(d.upTo(math.MaxInt64)), int(d.upTo(math.MaxInt32))
			return d.finish()
		})
		switch count += change.delta; {
		case err != nil:
			return err
		case count < 0:
			return damaged("the payload of message %d is freed more often than it is used", id.Seq)
		case count == 0:
			b.delete(b.key, 0)
			b.delete(s.keys.byID(b.key, kindBlob, id), length)
			continue
		}
		if !existed {
			length = blobLength(change.message)
		}
		b.value = appendNumbers(b.value[:0], uint64(count), uint64(length))
		b.set(b.key, b.value)
		if !existed {
			b.set(s.keys.byID(b.key, kindBlob, id), blobOf(change.message))
		}
		b.reserveID(id)
	}
	return nil
}
