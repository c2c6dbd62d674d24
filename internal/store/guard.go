package store

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A guard is the file system as Pebble sees it: one on which writes never fail.
//
// Told of a failed write, Pebble exits or panics if it was to a log or the
// manifest, in some places with its locks in disorder. If it was to a table, it
// retries for ever while commits wait. So the guard keeps the first error to
// itself and freezes: from then on it pretends to make every change, and makes
// none. The disk stays as a kill at that instant would have left it, which
// Pebble recovers from, and the running Pebble can be closed as usual.
//
// The price is that success from Pebble proves nothing until failure has been
// checked after it.
type guard struct {
	vfs.FS
	log         *slog.Logger
	database    string
	checkpoints string
	failed      atomic.Pointer[error]
	// walEnd is set before Pebble is opened.
	walEnd walEnd

	// deferSync turns the syncs of a log into nothing, until it is closed.
	deferSync atomic.Bool
	// reuseBytes is the size of the largest old log that is worth writing over.
	reuseBytes atomic.Int64
}

var errFrozen = errors.New("the store has failed")

// retryPause slows Pebble's background work, which retries a read without one.
const retryPause = 10 * time.Millisecond

func newGuard(f *folder, log *slog.Logger) *guard {
	return &guard{FS: f.fs, log: log, database: f.path(databaseName), checkpoints: f.path(databaseName, checkpointsName)}
}

// fail freezes the disk, and returns the first reason that was given for it.
func (g *guard) fail(err error) error {
	if g.failed.CompareAndSwap(nil, &err) {
		g.log.Error("the store has stopped writing", "error", err.Error())
	}
	return g.failure()
}

func (g *guard) failure() error {
	if err := g.failed.Load(); err != nil {
		return *err
	}
	return nil
}

// change makes a change to the disk unless it is frozen, and freezes it if that fails.
func (g *guard) change(verb, name string, apply func() error) {
	if g.failure() != nil {
		return
	}
	if err := apply(); err != nil {
		_ = g.fail(fmt.Errorf("cannot %s %s: %w", verb, g.PathBase(name), err))
	}
}

// scratch reports whether a file is part of a backup. An error there fails the backup, not
// the store.
func (g *guard) scratch(name string) bool { return strings.HasPrefix(name, g.checkpoints) }

func (g *guard) openToWrite(name string, open func() (vfs.File, error)) (vfs.File, error) {
	if g.scratch(name) {
		file, err := open()
		if err != nil {
			return nil, err
		}
		return scratchFile{file}, nil
	}
	guarded := &guardedFile{File: vfs.NewMemFile(nil), guard: g, name: name, isLog: strings.HasSuffix(name, ".log")}
	g.change("open", name, func() error {
		file, err := open()
		if err == nil {
			guarded.File = file
		}
		return err
	})
	return guarded, nil
}

func (g *guard) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return g.openToWrite(name, func() (vfs.File, error) {
		// Pebble syncs the folder only after it has made both a manifest and the marker that names
		// it. A power cut before that could leave the marker alone.
		if strings.HasPrefix(g.PathBase(name), "marker.manifest.") {
			if err := syncDir(g.FS, g.PathDir(name)); err != nil {
				return nil, err
			}
		}
		return g.FS.Create(name, category)
	})
}

func (g *guard) OpenReadWrite(name string, category vfs.DiskWriteCategory, options ...vfs.OpenOption) (vfs.File, error) {
	return g.openToWrite(name, func() (vfs.File, error) { return g.FS.OpenReadWrite(name, category, options...) })
}

// ReuseForWrite is how Pebble makes a new log of an old one, which is faster to
// sync. Left alone, a log would never become smaller again.
func (g *guard) ReuseForWrite(oldName, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return g.openToWrite(name, func() (vfs.File, error) {
		if info, err := g.Stat(oldName); err == nil && info.Size() <= g.reuseBytes.Load() {
			// Not FS.ReuseForWrite, which in Pebble's MemFS can deadlock with CrashClone.
			if err := g.FS.Rename(oldName, name); err != nil {
				return nil, err
			}
			return g.FS.OpenReadWrite(name, category)
		}
		if err := g.FS.Remove(oldName); err != nil {
			return nil, err
		}
		return g.FS.Create(name, category)
	})
}

// OpenDir lets Pebble sync only its own folder. Those above it were synced when
// the store was made.
func (g *guard) OpenDir(name string) (vfs.File, error) {
	dir, err := g.FS.OpenDir(name)
	if err != nil {
		return nil, err
	}
	if name != g.database {
		return scratchFile{dir}, nil
	}
	return &guardedFile{File: dir, guard: g, name: name}, nil
}

func (g *guard) Open(name string, options ...vfs.OpenOption) (vfs.File, error) {
	if g.failure() != nil {
		time.Sleep(retryPause)
		return nil, errFrozen
	}
	file, err := g.FS.Open(name, options...)
	if err == nil && name == g.walEnd.path {
		return shortenedFile{File: file, limited: io.LimitReader(file, g.walEnd.offset)}, nil
	}
	return file, err
}

// List does not fail either. It is the last step of Pebble's opening, which on
// an error frees what the goroutines that it has started are still using.
func (g *guard) List(dir string) ([]string, error) {
	names, err := g.FS.List(dir)
	if g.scratch(dir) {
		return names, err
	}
	g.change("list", dir, func() error { return err })
	return names, nil
}

func (g *guard) Rename(oldName, name string) error {
	g.change("rename", oldName, func() error { return g.FS.Rename(oldName, name) })
	return nil
}

// Remove passes its errors on: Pebble copes with them, and no data is at stake.
func (g *guard) Remove(name string) error {
	if g.failure() != nil {
		return nil
	}
	return g.FS.Remove(name)
}

// Lock does nothing, because the folder's lock covers the database in it.
func (g *guard) Lock(string) (io.Closer, error) { return io.NopCloser(nil), nil }

func (g *guard) Unwrap() vfs.FS { return g.FS }

type guardedFile struct {
	vfs.File
	guard *guard
	name  string
	isLog bool
	// owed is set while a sync has been put off. It needs no lock, because Pebble never syncs
	// and closes a file at the same time.
	owed bool
}

func (f *guardedFile) Write(data []byte) (int, error) {
	f.guard.change("write", f.name, func() error {
		_, err := f.File.Write(data)
		return err
	})
	return len(data), nil
}

func (f *guardedFile) WriteAt(data []byte, offset int64) (int, error) {
	f.guard.change("write", f.name, func() error {
		_, err := f.File.WriteAt(data, offset)
		return err
	})
	return len(data), nil
}

// Stat is a step in beginning a log, where Pebble panics on an error.
func (f *guardedFile) Stat() (vfs.FileInfo, error) {
	info, err := f.File.Stat()
	if f.guard.change("examine", f.name, func() error { return err }); err != nil {
		return vfs.NewMemFile(nil).Stat()
	}
	return info, nil
}

// Preallocate does nothing. It would take a whole log's space at once, unseen
// by the count of bytes committed, and an idle store would keep it.
func (f *guardedFile) Preallocate(int64, int64) error { return nil }

func (f *guardedFile) Sync() error {
	f.guard.change("sync", f.name, f.File.Sync)
	return nil
}

// SyncData is the call by which Pebble syncs a log.
func (f *guardedFile) SyncData() error {
	if f.isLog {
		if f.owed = f.guard.deferSync.Load(); f.owed {
			return nil
		}
	}
	f.guard.change("sync", f.name, f.File.SyncData)
	return nil
}

func (f *guardedFile) SyncTo(length int64) (full bool, _ error) {
	f.guard.change("sync", f.name, func() (err error) {
		full, err = f.File.SyncTo(length)
		return err
	})
	return full, nil
}

func (f *guardedFile) Close() error {
	if f.owed {
		f.guard.change("sync", f.name, f.File.SyncData)
	}
	err := f.File.Close()
	f.guard.change("close", f.name, func() error { return err })
	return nil
}

// A scratchFile need not outlive a crash, so it is never synced.
type scratchFile struct{ vfs.File }

func (scratchFile) Sync() error                { return nil }
func (scratchFile) SyncData() error            { return nil }
func (scratchFile) SyncTo(int64) (bool, error) { return false, nil }
