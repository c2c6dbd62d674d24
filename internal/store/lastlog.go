package store

import (
	"errors"
	"io"

	"github.com/cockroachdb/pebble/v2/record"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/wal"
)

// A logEnd is where Pebble is to believe that its last log ends.
//
// Pebble refuses a hole in that log if a later block says that the place had
// been synced. That is no use as a check: it misses most damage in a short log
// or among large commits. And under Async, whose syncs are put off, it is
// untrue, and would refuse the holes that any power cut may leave. So Pebble is
// shown the log only up to its first bad record, and the witness is the judge.
type logEnd struct {
	path   string
	offset int64
}

// findLogEnd returns the zero logEnd if Pebble may read all of the log.
func findLogEnd(g *guard) (logEnd, error) {
	logs, err := wal.Scan(wal.Dir{FS: g.FS, Dirname: g.database})
	if err != nil || len(logs) == 0 {
		return logEnd{}, err
	}
	last := logs[len(logs)-1]
	reader := last.OpenForRead()
	for {
		_, offset, err := reader.NextRecord()
		switch {
		case err == nil:
		case errors.Is(err, record.ErrInvalidChunk), errors.Is(err, record.ErrZeroedChunk):
			return logEnd{path: offset.PhysicalFile, offset: offset.Physical}, reader.Close()
		case errors.Is(err, io.EOF), errors.Is(err, record.ErrUnexpectedEOF):
			return logEnd{}, reader.Close()
		default:
			return logEnd{}, errors.Join(err, reader.Close())
		}
	}
}

type shortenedFile struct {
	vfs.File
	limited io.Reader
}

func (f shortenedFile) Read(data []byte) (int, error) { return f.limited.Read(data) }
