package store

import (
	"io"

	"github.com/cockroachdb/pebble/v2"
)

// Counters are the last numbers that the broker gave out.
type Counters struct{ LastSeq, LastSession, LastTerm uint64 }

// A commitRecord is the one record that every commit writes, all in uvarints:
//
//	commits | position | LastSeq | LastSession | LastTerm | freed bytes
//
// A commit writes 1 for commits, and Pebble's merging adds those up while it
// keeps the newest of the rest. So the two first numbers are equal, unless
// commits have been lost from the middle of the stream.
type commitRecord struct {
	commits, position uint64
	Counters
	// freedBytes estimates what has been deleted since the last reclaiming.
	freedBytes uint64
}

func (l *commitRecord) encode(data []byte) []byte {
	return appendNumbers(data, l.commits, l.position, l.LastSeq, l.LastSession, l.LastTerm, l.freedBytes)
}

func (l *commitRecord) decode(data []byte) error {
	d := decoder{data: data}
	for _, number := range [...]*uint64{&l.commits, &l.position, &l.LastSeq, &l.LastSession, &l.LastTerm, &l.freedBytes} {
		*number = d.uvarint()
	}
	return d.finish()
}

type commitRecordMerger struct{ merged commitRecord }

func mergeCommitRecords(_, value []byte) (pebble.ValueMerger, error) {
	merger := &commitRecordMerger{}
	return merger, merger.merged.decode(value)
}

func (m *commitRecordMerger) MergeNewer(value []byte) error {
	older := m.merged.commits
	err := m.merged.decode(value)
	m.merged.commits += older
	return err
}

func (m *commitRecordMerger) MergeOlder(value []byte) error {
	var older commitRecord
	err := older.decode(value)
	m.merged.commits += older.commits
	return err
}

func (m *commitRecordMerger) Finish(bool) ([]byte, io.Closer, error) {
	return m.merged.encode(nil), nil, nil
}
