package store

import (
	"bytes"
	"encoding/binary"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Keys begin with the shard (4 bytes) and a kind (1). Numbers are big-endian
// and take 8 bytes, but for a shard; text is last, so it needs no escaping.
//
//	0                                          this folder's shard
//	0 | 1                                      the Run of its last commit
//	shard | row      | table (1) | key         opaque
//	shard | session  | key | record (1)        JSON
//	shard | session  | key | progress (1)      progress.go
//	shard | session  | key | filter (1) | text options (1) | uvarint id | uvarint length, tag keys
//	shard | session  | key | flights (1) | last position    entries.go
//	shard | session  | key | sequence (1)      inbound.go
//	shard | session  | key | note (1)          opaque
//	shard | session  | key | held (1) | number inbound.go
//	shard | commit record                      commit_record.go
//	shard | garbage  | key | lane              tidy.go
//	------
//	shard | retained | topic                   entries.go
//	------
//	shard | run      | key | lane | end        entries.go
//	------
//	shard | run's blobs | key | lane | end     blobs.go
//	shard | count    | message id              blobs.go
//	------
//	shard | blob     | message id              the payload
//	------
//	shard | shared   | message id              entries.go
//	------
//	shard | tally    | first message id        shared.go
//	shard | referrer | key                     empty; see shared.go
//
// No SSTable spans one of the dashed lines, so that small, busy records are neither read
// nor rewritten along with large ones that seldom change.
type keys struct{ shard uint32 }

type kind byte

const (
	kindRow kind = iota + 1
	kindSession
	kindCommitRecord
	kindGarbage
	kindRetained
	kindRun
	kindRunBlobs
	kindCount
	kindBlob
	kindShared
	kindTally
	kindReferrer
)

// A part is one of a session's records.
type part byte

const (
	partRecord part = iota + 1
	partProgress
	partSubscription
	partFlights
	partSequence
	partNote
	partHeld
)

const (
	shardBytes      = 4
	kindPrefixBytes = shardBytes + 1
)

func shardKey() []byte { return make([]byte, shardBytes) }

func runKey() []byte { return append(shardKey(), 1) }

// The methods that make a key do so in the buffer that they are given.

func (k keys) prefix(buffer []byte) []byte { return binary.BigEndian.AppendUint32(buffer[:0], k.shard) }

func (k keys) kind(buffer []byte, of kind) []byte { return append(k.prefix(buffer), byte(of)) }

func (k keys) numbered(buffer []byte, of kind, numbers ...uint64) []byte {
	buffer = k.kind(buffer, of)
	for _, number := range numbers {
		buffer = binary.BigEndian.AppendUint64(buffer, number)
	}
	return buffer
}

func (k keys) row(buffer []byte, table Table, key string) []byte {
	return append(append(k.kind(buffer, kindRow), byte(table)), key...)
}

func (k keys) part(buffer []byte, key session.Key, of part) []byte {
	return append(k.numbered(buffer, kindSession, uint64(key)), byte(of))
}

func (k keys) subscription(buffer []byte, key session.Key, filter string) []byte {
	return append(k.part(buffer, key, partSubscription), filter...)
}

func (k keys) flights(buffer []byte, key session.Key, last uint64) []byte {
	return binary.BigEndian.AppendUint64(k.part(buffer, key, partFlights), last)
}

func (k keys) held(buffer []byte, key session.Key, number uint64) []byte {
	return binary.BigEndian.AppendUint64(k.part(buffer, key, partHeld), number)
}

func (k keys) garbage(buffer []byte, lane session.LaneID) []byte {
	return k.numbered(buffer, kindGarbage, uint64(lane.Session), lane.Lane)
}

func (k keys) retained(buffer []byte, topic string) []byte {
	return append(k.kind(buffer, kindRetained), topic...)
}

// run makes the key of a run, or of the list of its blobs.
func (k keys) run(buffer []byte, of kind, lane session.LaneID, end uint64) []byte {
	return k.numbered(buffer, of, uint64(lane.Session), lane.Lane, end)
}

func (k keys) referrer(buffer []byte, key session.Key) []byte {
	return k.numbered(buffer, kindReferrer, uint64(key))
}

// byID makes the key of a blob, a count, a shared message or a tally.
func (k keys) byID(buffer []byte, of kind, id message.ID) []byte {
	return appendID(k.kind(buffer, of), id)
}

// regionEnd is the first of the lines drawn above that comes after key, or nil.
func (k keys) regionEnd(key []byte) []byte {
	for _, first := range [...]kind{kindRetained, kindRun, kindRunBlobs, kindBlob, kindShared, kindTally} {
		if line := k.kind(nil, first); bytes.Compare(key, line) < 0 {
			return line
		}
	}
	return nil
}

// after returns the least key above key, and may reuse key's memory.
func after(key []byte) []byte { return append(key, 0) }

// keyFields reads what follows a key's kind.
func keyFields(key []byte) decoder { return decoder{data: key[kindPrefixBytes:]} }
