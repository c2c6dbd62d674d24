package store

import (
	"math"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Whatever decodes must encode to something that decodes the same.
func FuzzDecoders(f *testing.F) {
	entry := fullEntry()
	entry.Message.Topic = "a/b"
	large := session.Entry{Message: numbered(1, blobThresholdBytes)}
	f.Add(appendProgress(nil, fullProgress()))
	f.Add(appendEntry(appendEntry(appendEntry([]byte{3}, &entry), &entry), &large))
	f.Add(appendFlight([]byte{1}, &session.Flight{Entry: entry, Loan: &session.Loan{Origin: 1}}))
	f.Add(appendMessage(nil, entry.Message))
	f.Add((&commitRecord{commits: 1, position: 2}).encode(nil))
	f.Add([]byte(`{"record":{"client":"a"},"standing":{"phase":"failed"}}`))

	keep := func(stored storedMessage) (*message.Message, error) { return stored.Keep(message.ID{}), nil }
	f.Fuzz(func(t *testing.T, data []byte) {
		if progress, err := decodeProgress(data); err == nil {
			again, err := decodeProgress(appendProgress(nil, progress))
			check(t, err)
			wantEqual(t, again, progress)
		}
		if flights, err := decodeFlights(data, keep); err == nil {
			again, err := decodeFlights(appendFlight([]byte{1}, &flights[0]), keep)
			check(t, err)
			wantEqual(t, again, flights[:1])
		}
		if len(data) > 0 {
			if entries, err := decodeRun(nil, data, uint64(data[0]), 0, math.MaxUint64, keep); err == nil {
				again, err := decodeRun(nil, appendEntry([]byte{1}, &entries[0]), 1, 0, 1, keep)
				check(t, err)
				wantEqual(t, again, entries[:1])
			}
		}
		_, _ = decodeRetained("a", data)
		_ = new(commitRecord).decode(data)
		for of := range partHeld + 2 {
			loader := sessionLoader{saved: &Saved{Session: session.Session{Inbound: new(session.Inbound)}}}
			_ = loader.add(decoder{data: []byte{byte(of)}}, data, keep)
		}
	})
}
