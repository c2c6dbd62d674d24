package session

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A History is what has gone wrong with an entry's deliveries. It never changes, so entries
// share it. Its JSON form is stored.
type History struct {
	Failures int `json:"failures,omitempty"`
	// FailedBy has the consumers' client ids, each once and the latest last.
	FailedBy []string `json:"failed_by,omitempty"`
	// Cause is that of the last failure.
	Cause string `json:"cause,omitempty"`
	// Alone is set if nothing else may be in flight with the entry.
	Alone bool `json:"alone,omitempty"`
	// ParkedAt is set for a dead letter.
	ParkedAt message.Time `json:"parked_at,omitempty"`
}

const (
	// failuresInCompany is how many deliveries may fail before an entry is sent alone. Under a
	// lower limit it is fewer, since only a failure alone can park it.
	failuresInCompany = 2
	// maxFailedBy bounds a history when there is no limit on deliveries.
	maxFailedBy = 8
	// maxCauseCharacters bounds a cause, which may quote the consumer.
	maxCauseCharacters = 200
)

// Failed returns the history after one more failure, under a limit on those. The receiver may be nil.
func (h *History) Failed(consumer, cause string, limit int) *History {
	next := History{Failures: 1, Cause: fmt.Sprintf("%.*s", maxCauseCharacters, cause)}
	if h != nil {
		next.Failures += h.Failures
		next.FailedBy = slices.DeleteFunc(slices.Clone(h.FailedBy), func(id string) bool { return id == consumer })
	}
	next.FailedBy = append(next.FailedBy[max(len(next.FailedBy)+1-maxFailedBy, 0):], consumer)
	next.Alone = limit > 0 && next.Failures >= min(failuresInCompany, limit-1)
	return &next
}

// Encode returns the stored form.
func (h *History) Encode() []byte {
	encoded, _ := json.Marshal(h) // Text and numbers always encode.
	return encoded
}

// DecodeHistory is the inverse of Encode.
func DecodeHistory(encoded []byte) (*History, error) {
	h := new(History)
	return h, json.Unmarshal(encoded, h)
}

// Alone reports whether nothing else may be in flight with the entry.
func (e *Entry) Alone() bool { return e.History != nil && e.History.Alone }

// Parked reports whether the entry is a dead letter.
func (e *Entry) Parked() bool { return e.History != nil && e.History.ParkedAt != 0 }

// ID names the entry for operators. A message's own ID would not do, since each node that
// it comes to gives it another. This one stays the same when the session moves, and differs
// between the sessions of a client id.
func (e *Entry) ID() string {
	m := e.Message
	digest := xxhash.New()
	_, _ = digest.Write(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, e.Seq), uint64(m.Time)))
	_, _ = digest.WriteString(m.Topic) // the messages of one replay have the same Seq
	if m.Time == 0 {
		_, _ = digest.Write(m.Payload)
	}
	return fmt.Sprintf("%016x", digest.Sum64())
}
