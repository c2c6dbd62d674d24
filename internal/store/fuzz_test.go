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
	for _, reference := range []bool{false, true} {
		var e entryEncoder
		f.Add(e.appendEntry(e.appendEntry(e.appendEntry([]byte{3}, &entry, false), &entry, reference), &large, false))
		f.Add(new(entryEncoder).appendFlight([]byte{1}, &session.Flight{Entry: entry, Loan: &session.Loan{Origin: 1}}, reference))
	}
	f.Add(new(entryEncoder).appendEntry(new(entryEncoder).appendEntry([]byte{referringRun, 2}, &entry, true), &large, false))
	f.Add((&tally{3: {references: 10_000, length: 1024}, tallySlots - 1: {references: 1, length: 40, hasBlob: true}}).encode(nil))
	f.Add(appendMessage(nil, entry.Message))
	f.Add((&commitRecord{commits: 1, position: 2}).encode(nil))
	f.Add([]byte(`{"record":{"client":"a"},"standing":{"phase":"failed"}}`))

	keep := func(stored *storedMessage) (*message.Message, error) {
		if stored.isReference {
			return &message.Message{ID: stored.ID, Shared: true}, nil
		}
		return stored.Keep(message.ID{}), nil
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if progress, err := decodeProgress(data); err == nil {
			again, err := decodeProgress(appendProgress(nil, progress))
			check(t, err)
			wantEqual(t, again, progress)
		}
		if flights, err := decodeFlights(data, keep); err == nil {
			again, err := decodeFlights(new(entryEncoder).appendFlight([]byte{1}, &flights[0], flights[0].Message.Shared), keep)
			check(t, err)
			wantEqual(t, again, flights[:1])
		}
		if run, _ := openRun(data); len(run.data) > 0 {
			count := uint64(run.data[0])
			var listed, read []message.ID
			listErr := run.eachReference(func(id message.ID) { listed = append(listed, id) })
			if entries, err := decodeRun(nil, data, count, 0, math.MaxUint64, keep); err == nil {
				for _, each := range entries {
					if each.Message.Shared {
						read = append(read, each.Message.ID)
					}
				}
				check(t, listErr)
				wantEqual(t, listed, read)
				again, err := decodeRun(nil, new(entryEncoder).appendEntry([]byte{1}, &entries[0], entries[0].Message.Shared), 1, 0, 1, keep)
				check(t, err)
				wantEqual(t, again, entries[:1])
			}
		}
		var counts, again tally
		if counts.decode(data) == nil {
			check(t, again.decode(counts.encode(nil)))
			wantEqual(t, again, counts)
		}
		_, _ = decodeShared(entry.Message.ID, data)
		_, _ = decodeRetained("a", data)
		_ = new(commitRecord).decode(data)
		for of := range partHeld + 2 {
			loader := sessionLoader{saved: &Saved{Session: session.Session{Inbound: new(session.Inbound)}}}
			_ = loader.add(decoder{data: []byte{byte(of)}}, data, keep)
		}
	})
}
