package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A witness is a file that names the last promised commit known to be synced:
//
//	position (8) | CRC-32 of it (4)
//
// To Pebble, damage in its last log or its manifest looks like the torn end that
// a power cut leaves, and it drops the rest in silence. The witness tells the
// two apart. It is written after the sync that it tells of, so it never claims
// too much, and needs no sync of its own for a commit to return.
type witness struct {
	file             vfs.File
	position, synced uint64
}

const witnessBytes = 12

func encodeWitness(position uint64) []byte {
	data := binary.BigEndian.AppendUint64(make([]byte, 0, witnessBytes), position)
	return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data))
}

func readWitness(f *folder) (position uint64, known bool, err error) {
	data, err := f.readSmall(witnessName)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	}
	if err != nil || len(data) < witnessBytes {
		return 0, false, err
	}
	position = binary.BigEndian.Uint64(data)
	return position, bytes.HasPrefix(data, encodeWitness(position)), nil
}

func openWitness(g *guard, f *folder) (*witness, error) {
	file, err := g.OpenReadWrite(f.path(witnessName), vfs.WriteCategoryUnspecified)
	if err != nil {
		return nil, err
	}
	return &witness{file: file}, nil
}

// note and sync leave their errors with the guard.
func (w *witness) note(position uint64) {
	w.position = position
	_, _ = w.file.WriteAt(encodeWitness(position), 0)
}

func (w *witness) sync() {
	if w.synced != w.position {
		w.synced = w.position
		_ = w.file.SyncData()
	}
}
