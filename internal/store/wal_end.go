package store

import (
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
)

// A walEnd is the place at which Pebble is told that its last write-ahead log ends.
//
// Pebble refuses to open a log with a hole in it, if a later block says that the place had
// been synced. As a check for damage that is too weak: it misses most damage in a short
// log or among large commits. Under Async it is also too strict: the guard puts syncs off,
// so the blocks claim syncs that never happened, and Pebble would refuse the holes that
// any power cut may leave. So Pebble is shown the log only up to its first bad record, and
// the sync marker decides whether anything was lost.
type walEnd struct {
	path   string
	offset int64
}

// findWALEnd returns the zero walEnd if Pebble may read all of the log.
func findWALEnd(g *guard) (walEnd, error) {
	logs, err := wal.Scan(wal.Dir{FS: g.FS, Dirname: g.database})
	if err != nil || len(logs) == 0 {
		return walEnd{}, err
	}
	last := logs[len(logs)-1]
	reader := last.OpenForRead()
	for {
		_, offset, err := reader.NextRecord()
		switch {
		case err == nil:
		case errors.Is(err, record.ErrInvalidChunk), errors.Is(err, record.ErrZeroedChunk):
			return walEnd{path: offset.PhysicalFile, offset: offset.Physical}, reader.Close()
		case errors.Is(err, io.EOF), errors.Is(err, record.ErrUnexpectedEOF):
			return walEnd{}, reader.Close()
		default:
			return walEnd{}, errors.Join(err, reader.Close())
		}
	}
}

type shortenedFile struct {
	vfs.File
	limited io.Reader
}

func (f shortenedFile) Read(data []byte) (int, error) { return f.limited.Read(data) }
