package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A syncMarker is the file COMMITTED. It holds the position of the last commit that a
// caller asked for and that is known to be synced:
//
//	position (8) | CRC-32 of it (4)
//
// To Pebble, damage in its last write-ahead log or in its manifest looks like the torn end
// that a power cut leaves, and it silently drops the rest. The marker tells the two apart:
// if the database ends before the marker, it is damaged. The marker is written after the
// sync that it reports, so it never claims too much, and a commit need not wait for the
// marker's own sync.
type syncMarker struct {
	file             vfs.File
	position, synced uint64
}

const syncMarkerBytes = 12

func encodeSyncMarker(position uint64) []byte {
	data := binary.BigEndian.AppendUint64(make([]byte, 0, syncMarkerBytes), position)
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

func readSyncMarker(f *folder) (position uint64, known bool, err error) {
	data, err := f.readSmall(syncMarkerName)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	}
	if err != nil || len(data) < syncMarkerBytes {
		return 0, false, err
	}
	position = binary.BigEndian.Uint64(data)
	return position, bytes.HasPrefix(data, encodeSyncMarker(position)), nil
}

func openSyncMarker(g *guard, f *folder) (*syncMarker, error) {
	file, err := g.OpenReadWrite(f.path(syncMarkerName), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	return &syncMarker{file: file}, nil
}

// note and sync return no error, because the guard records a failed write and stops the
// store.
func (w *syncMarker) note(position uint64) {
	w.position = position
	_, _ = w.file.WriteAt(encodeSyncMarker(position), 0)
}

func (w *syncMarker) sync() {
	if w.synced != w.position {
		w.synced = w.position
		_ = w.file.SyncData()
	}
}
