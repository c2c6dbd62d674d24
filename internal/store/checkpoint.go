package store

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
)

// ErrBackupRunning refuses a second checkpoint: each holds on to disk space.
var ErrBackupRunning = errors.New("another backup is running")

// A Checkpoint is the files of a data folder that holds the store as one commit left it.
// They never change. Any goroutine may use it, and its failures are not the store's.
type Checkpoint struct {
	store *Store
	dir   string
	files []File
	// small has the content of the files that are not in dir.
	small   map[string][]byte
	release sync.Once
}

// A File is one of a checkpoint's. Its name is a path within a data folder, with slashes.
type File struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// Checkpoint returns one with every commit that had returned when it was called. Commits
// go on meanwhile. There is no other until it has been closed.
func (s *Store) Checkpoint() (*Checkpoint, error) {
	if !s.backingUp.CompareAndSwap(false, true) {
		return nil, ErrBackupRunning
	}
	c := &Checkpoint{
		store: s,
		// The name is random because this checkpoint may still be in use after the store has
		// been closed and opened again, when another can be made.
		dir:   s.folder.path(databaseName, checkpointsName, rand.Text()),
		small: map[string][]byte{formatName: formatLine(), syncMarkerName: encodeSyncMarker(s.logged.Load())},
	}
	if err := c.make(); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// make is the only use of a checkpoint that the store's Close waits for, so that a slow
// reader cannot hold up a shutdown.
func (c *Checkpoint) make() error {
	s, disk := c.store, c.store.folder.fs
	if err := s.join(); err != nil {
		return err
	}
	defer s.users.Done()
	if err := s.db.Checkpoint(c.dir); err != nil || s.guard.failure() != nil {
		return cmp.Or(s.guard.failure(), err)
	}
	for _, name := range []string{formatName, syncMarkerName} {
		c.files = append(c.files, File{Name: name, Size: int64(len(c.small[name]))})
	}
	names, err := disk.List(c.dir)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		info, err := disk.Stat(disk.PathJoin(c.dir, name))
		if err != nil {
			return err
		}
		c.files = append(c.files, File{Name: path.Join(databaseName, name), Size: info.Size()})
	}
	return nil
}

// Files lists them, with FORMAT first. The caller must not change the list.
func (c *Checkpoint) Files() []File { return c.files }

// Read returns a part of the file at an index of Files: up to limit bytes, from an offset.
func (c *Checkpoint) Read(index int, offset int64, limit int) ([]byte, error) {
	if index < 0 || index >= len(c.files) || offset < 0 || offset > c.files[index].Size {
		return nil, fmt.Errorf("the checkpoint has no byte %d in file %d", offset, index)
	}
	listed, disk := c.files[index], c.store.folder.fs
	size := min(int64(limit), listed.Size-offset)
	if content, isSmall := c.small[listed.Name]; isSmall {
		return content[offset : offset+size], nil
	}
	file, err := disk.Open(disk.PathJoin(c.dir, strings.TrimPrefix(listed.Name, databaseName+"/")))
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	_, err = io.ReadFull(io.NewSectionReader(file, offset, size), data)
	return data, errors.Join(err, file.Close())
}

// Close removes the files.
func (c *Checkpoint) Close() (err error) {
	c.release.Do(func() {
		err = c.store.folder.fs.RemoveAll(c.dir)
		c.store.backingUp.Store(false)
	})
	return err
}
