package store

import (
	"cmp"
	"encoding/binary"
	"errors"
	"io/fs"
	"log/slog"
	"syscall"

	"github.com/cockroachdb/pebble/v2"
)

// inspect makes sure that no commit is missing from an existing store. It only
// reads: opened for writing, Pebble would delete whatever a damaged manifest no
// longer names, and a damaged log along with what it could not read of it.
func inspect(g *guard, f *folder, log *slog.Logger) (keys, commitRecord, error) {
	k, found, err := readHead(g, f)
	if err != nil {
		return k, found, cmp.Or(g.failure(), asDamage(err))
	}
	if found.commits != found.position {
		return k, found, damaged("%d of its %d commits are missing: a log or the manifest in %s is damaged or gone",
			found.position-found.commits, found.position, databaseName)
	}
	marked, known, err := readSyncMarker(f)
	switch {
	case err != nil:
	case !known:
		log.Warn("the end of the store cannot be checked, because a file is missing or unreadable", "file", syncMarkerName)
	case found.position < marked:
		err = damaged("%d commits were made, but only %d can be read: a log or the manifest in %s is damaged or gone",
			marked, found.position, databaseName)
	}
	return k, found, err
}

func readHead(g *guard, f *folder) (k keys, head commitRecord, err error) {
	if g.walEnd, err = findWALEnd(g); err != nil {
		return k, head, err
	}
	options := baseOptions(g)
	options.ReadOnly = true
	db, err := pebble.Open(f.path(databaseName), options)
	if err != nil {
		return k, head, err
	}
	found, err := get(db, shardKey(), func(value []byte) error {
		if len(value) != shardBytes {
			return errMalformed
		}
		k.shard = binary.BigEndian.Uint32(value)
		return nil
	})
	if found && err == nil {
		found, err = get(db, k.kind(nil, kindCommitRecord), head.decode)
	}
	if !found && err == nil {
		err = damaged("%s holds no commit at all: a log or the manifest is damaged or gone", databaseName)
	}
	return k, head, cmp.Or(err, db.Close())
}

// asDamage blames the files for any error in reading them that is not the
// operating system's refusal.
func asDamage(err error) error {
	_, refused := errors.AsType[syscall.Errno](err)
	if errors.Is(err, ErrDamaged) || refused && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return damaged("%w", err)
}
