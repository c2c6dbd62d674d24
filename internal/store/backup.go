package store

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A backup is a tar archive of plain files, in this order:
//
//	FORMAT, COMMITTED, db/..., SHA256SUMS
//
// The last lists all the others as sha256sum would. Without it the archive is
// incomplete, wherever it was cut.
const sumsName = "SHA256SUMS"

// ErrBackupRunning refuses a second backup: each holds on to disk space.
var ErrBackupRunning = errors.New("another backup is running")

// Backup writes a copy of the store that holds every commit that had returned
// when it was called. Commits go on meanwhile, and its failure is not the store's.
func (s *Store) Backup(w io.Writer) (err error) {
	if !s.backingUp.CompareAndSwap(false, true) {
		return ErrBackupRunning
	}
	defer s.backingUp.Store(false)

	// The name is random because this backup may still be sending after the store has been
	// closed and opened again, when another backup can begin.
	dir := s.folder.path(databaseName, checkpointsName, rand.Text())
	defer func() { err = errors.Join(err, s.folder.fs.RemoveAll(dir)) }()
	position := s.logged.Load()
	if err := s.checkpoint(dir); err != nil {
		return err
	}
	names, err := s.folder.fs.List(dir)
	if err != nil {
		return err
	}
	slices.Sort(names)

	archive := archiveWriter{tar: tar.NewWriter(w), madeAt: time.Now()}
	if err := archive.addBytes(formatName, formatLine()); err != nil {
		return err
	}
	if err := archive.addBytes(syncMarkerName, encodeSyncMarker(position)); err != nil {
		return err
	}
	for _, name := range names {
		if err := archive.addFile(path.Join(databaseName, name), s.folder.fs, s.folder.fs.PathJoin(dir, name)); err != nil {
			return err
		}
	}
	if err := archive.addBytes(sumsName, archive.sums); err != nil {
		return err
	}
	return archive.tar.Close()
}

// checkpoint is the only part of a backup that Close waits for, so that a slow
// reader cannot hold up a shutdown.
func (s *Store) checkpoint(dir string) error {
	if err := s.join(); err != nil {
		return err
	}
	defer s.users.Done()
	err := s.db.Checkpoint(dir)
	return cmp.Or(s.guard.failure(), err)
}

type archiveWriter struct {
	tar    *tar.Writer
	madeAt time.Time
	sums   []byte
}

func (a *archiveWriter) add(name string, size int64, content io.Reader) (err error) {
	if err := a.tar.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o600, ModTime: a.madeAt}); err != nil {
		return err
	}
	a.sums, err = copySummed(a.sums, name, a.tar, content)
	return err
}

func (a *archiveWriter) addBytes(name string, content []byte) error {
	return a.add(name, int64(len(content)), bytes.NewReader(content))
}

func (a *archiveWriter) addFile(name string, disk vfs.FS, source string) error {
	file, err := disk.Open(source)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err == nil {
		err = a.add(name, info.Size(), file)
	}
	return errors.Join(err, file.Close())
}

// copySummed copies a file's content, and appends its line to sums.
func copySummed(sums []byte, name string, to io.Writer, from io.Reader) ([]byte, error) {
	hash := sha256.New()
	_, err := io.Copy(io.MultiWriter(to, hash), from)
	return fmt.Appendf(sums, "%x  %s\n", hash.Sum(nil), name), err
}
