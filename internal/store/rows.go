package store

import (
	"bytes"
	"encoding/binary"
)

// KeyOpenedAt is the row of TableCluster in which a replicated store notes its position when it
// is opened for writing. The commits from there on are nobody's until the shard's next
// incarnation begins, which deletes the row.
const KeyOpenedAt = "opened-at"

// Rows reads a table. It is for the writer.
func (s *Store) Rows(table Table) (map[string][]byte, error) {
	rows := make(map[string][]byte)
	first := s.keys.row(nil, table, "")
	err := s.scan(first, s.keys.row(nil, table+1, ""), func(key, value []byte) (bool, error) {
		rows[string(key[len(first):])] = bytes.Clone(value)
		return true, nil
	})
	return rows, s.explain(err)
}

// Row reads a table's row; nil if there is none. It is for the writer.
func (s *Store) Row(table Table, key string) (row []byte, err error) {
	_, err = get(s.db, s.keys.row(nil, table, key), func(value []byte) error {
		row = bytes.Clone(value)
		return nil
	})
	return row, s.explain(err)
}

// Reached returns the position of the last commit that an incarnation of the shard has made.
// It is for the writer.
func (s *Store) Reached() (position uint64, err error) {
	row, err := s.Row(TableCluster, KeyOpenedAt)
	if row == nil {
		return s.commitLog.Head().Position, err
	}
	d := decoder{data: row}
	position = d.uint64()
	return position, d.finish()
}

// Logged returns the position of the last commit that outlasts a kill. Any goroutine may call it.
func (s *Store) Logged() uint64 { return s.logged.Load() }

// noteOpening adds KeyOpenedAt to the first commit of a run.
func (s *Store) noteOpening(first *Batch) error {
	position, err := s.Reached()
	first.PutRow(TableCluster, KeyOpenedAt, binary.BigEndian.AppendUint64(nil, position))
	return err
}
