package cluster

import (
	"encoding/binary"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

const (
	hashBytes = 8
	// Hashes whose messages never come are forgotten after one or two generations,
	// each of which ends at either of these.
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

// markerOf announces messages as the cluster's own. A payload is published as it
// is, so it cannot carry the mark itself.
func markerOf(messages []backplane.Message) string {
	marker := make([]byte, 0, hashBytes*len(messages))
	for _, m := range messages {
		marker = binary.BigEndian.AppendUint64(marker, hashOf(m))
	}
	return string(marker)
}

// echoes counts the messages that markers have announced and that are yet to
// come. If an equal foreign one comes first, the two only change places.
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
