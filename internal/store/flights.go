package store

import (
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// A flightsRecord says what a stored record of flights refers to, so that the record can be
// deleted without being read.
type flightsRecord struct {
	last          uint64
	blobs, shared []message.ID
}

func (r *flightsRecord) refers() bool { return r.blobs != nil || r.shared != nil }

func (b *Batch) releaseFlights(record flightsRecord) {
	b.releaseBlobs(record.blobs...)
	for _, id := range record.shared {
		b.sharing.release(id)
	}
}

// SharedFlightBytes is about what the store keeps in memory for a flight of a shared message.
const SharedFlightBytes = 48

// A flightsChange notes a record that a batch stores or, if it refers to nothing, one that the
// batch deletes.
type flightsChange struct {
	key session.Key
	flightsRecord
}

// inFlight has each session's records that refer to anything, oldest first. It grows only with
// the windows, which are in memory anyway.
type inFlight map[session.Key][]flightsRecord

func (f inFlight) settle(b *Batch, change flightsChange) {
	records := f[change.key]
	if change.refers() {
		f[change.key] = append(records, change.flightsRecord)
		return
	}
	at := slices.IndexFunc(records, func(record flightsRecord) bool { return record.last == change.last })
	if at < 0 {
		return
	}
	if b.releaseFlights(records[at]); len(records) == 1 {
		delete(f, change.key)
	} else {
		f[change.key] = slices.Delete(records, at, at+1)
	}
}
