package cluster

import (
	"encoding/binary"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

const (
	hashBytes = 8
	// The hash of a message that never arrives is forgotten after one or two generations. A
	// generation ends after echoLife, or at maxEchoes hashes.
	echoLife  = 5 * time.Second
	maxEchoes = 1 << 16
)

func hashOf(m backplane.Message) uint64 {
	var digest xxhash.Digest
	digest.ResetWithSeed(uint64(len(m.Channel)))
	_, _ = digest.WriteString(m.Channel)
	_, _ = digest.WriteString(m.Payload)
	return digest.Sum64()
}

// markerOf returns the hashes of a batch of messages. They are published ahead of the
// batch, so that subscribing nodes can recognize the cluster's own messages. A payload is
// published unchanged, so it cannot carry such a mark itself.
func markerOf(messages []backplane.Message) string {
	marker := make([]byte, 0, hashBytes*len(messages))
	for _, m := range messages {
		marker = binary.BigEndian.AppendUint64(marker, hashOf(m))
	}
	return string(marker)
}

// echoes keeps the cluster's own messages from coming back in through its Redis
// subscription. It counts, by hash, the messages that markers have announced and that have
// not arrived yet. If an identical message from another publisher arrives first, that one
// is suppressed and ours is passed on, to the same effect.
type echoes struct {
	recent, older map[uint64]int
	turned        time.Time
}

func (e *echoes) age(now time.Time) {
	if age := now.Sub(e.turned); age > echoLife || len(e.recent) >= maxEchoes {
		e.recent, e.older, e.turned = map[uint64]int{}, e.recent, now
		if age > 2*echoLife {
			e.older = nil
		}
	}
}

func (e *echoes) expect(marker string, now time.Time) {
	for ; len(marker) >= hashBytes; marker = marker[hashBytes:] {
		e.age(now)
		e.recent[binary.BigEndian.Uint64([]byte(marker[:hashBytes]))]++
	}
}

// cancel reports whether a message was announced, and if so crosses it off.
func (e *echoes) cancel(m backplane.Message, now time.Time) bool {
	if len(e.recent)+len(e.older) == 0 {
		return false
	}
	e.age(now)
	hash := hashOf(m)
	for _, counts := range [...]map[uint64]int{e.older, e.recent} {
		if counts[hash] == 0 {
			continue
		}
		if counts[hash]--; counts[hash] == 0 {
			delete(counts, hash)
		}
		return true
	}
	return false
}
