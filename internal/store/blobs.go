package store

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"strings"
	"weak"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A blob is a large payload, stored once under its message's ID with a count of
// the entries, flights and retained topics that refer to it. Large properties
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

// CopyBytes is about what each further receiver of a message adds to a batch.
func CopyBytes(m *message.Message) int64 { return m.Size() + int64(len(m.Publisher)-blobLength(m)) }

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

// blobs is what the writer remembers of blobs.
type blobs struct {
	// inFlight lists the blobs of the flights that have any, by session and last position.
	inFlight map[session.Key]map[uint64][]message.ID
	// read lets all who page in the same large message share one copy of it.
	read map[message.ID]weak.Pointer[message.Message]
	// publisher is that of the last message read. The next is likely to have the same one, and
	// then shares the string.
	publisher string
}

const maxReadBlobs = 8192

func (b *blobs) noteFlights(key session.Key, last uint64, ids []message.ID) {
	if b.inFlight == nil {
		b.inFlight = make(map[session.Key]map[uint64][]message.ID)
	}
	if b.inFlight[key] == nil {
		b.inFlight[key] = make(map[uint64][]message.ID)
	}
	b.inFlight[key][last] = ids
}

func (b *blobs) takeFlights(key session.Key, last uint64) []message.ID {
	runs := b.inFlight[key]
	ids := runs[last]
	if delete(runs, last); ids != nil && len(runs) == 0 {
		delete(b.inFlight, key)
	}
	return ids
}

func (b *blobs) noteRead(m *message.Message) {
	if len(b.read) >= maxReadBlobs {
		maps.DeleteFunc(b.read, func(_ message.ID, held weak.Pointer[message.Message]) bool { return held.Value() == nil })
		if len(b.read) > maxReadBlobs/2 {
			b.read = nil
		}
	}
	if b.read == nil {
		b.read = make(map[message.ID]weak.Pointer[message.Message])
	}
	b.read[m.ID] = weak.Make(m)
}

// keep is the store's messageLoader.
func (s *Store) keep(stored storedMessage) (*message.Message, error) {
	if stored.Publisher != s.blobs.publisher {
		s.blobs.publisher = strings.Clone(stored.Publisher)
	}
	stored.Publisher = s.blobs.publisher
	if stored.blobBytes == 0 {
		return stored.Keep(stored.ID), nil
	}
	kept := s.blobs.read[stored.ID].Value()
	if kept != nil {
		return kept, nil
	}
	_, err := get(s.db, s.keys.blob(nil, kindBlob, stored.ID), func(blob []byte) error {
		if len(blob) != stored.blobBytes {
			return nil
		}
		if stored.Payload = blob[stored.propertyBytes:]; stored.propertyBytes > 0 {
			stored.Properties = blob[:stored.propertyBytes]
		}
		kept = stored.Keep(stored.ID)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if kept == nil {
		return nil, damaged("the payload of message %d is missing", stored.ID.Seq)
	}
	s.blobs.noteRead(kept)
	return kept, nil
}

// settleBlobs adds the new counts to a batch, with the blobs that come and go.
// A count is stored as references | the blob's length.
func (s *Store) settleBlobs(b *Batch) error {
	for id, change := range b.blobs {
		if change.delta == 0 {
			continue
		}
		count, length := int64(0), 0
		b.key = s.keys.blob(b.key, kindCount, id)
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
			b.delete(s.keys.blob(b.key, kindBlob, id), length)
			continue
		}
		if !existed {
			length = blobLength(change.message)
		}
		b.value = appendNumbers(b.value[:0], uint64(count), uint64(length))
		b.set(b.key, b.value)
		if !existed {
			b.set(s.keys.blob(b.key, kindBlob, id), blobOf(change.message))
		}
		// If this ID were given out again, the new message would get this payload.
		if id.Shard == s.keys.shard {
			b.counters.LastSeq = max(b.counters.LastSeq, id.Seq)
		}
	}
	return nil
}
