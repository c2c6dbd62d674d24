package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
)

// Demote closes the store, and gives up its shard without deleting it: the next Open moves
// it to the replica folder, as the copy with the given name, and begins another shard.
func (s *Store) Demote(name string) error {
	return cmp.Or(s.folder.replace(demotedName, fmt.Appendf(nil, labelFormat, s.Shard(), name)), s.Close())
}

// finishDemotion does the moves, any of which a crash may have left done.
func (f *folder) finishDemotion() error {
	label, err := f.readSmall(demotedName)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	target := &folder{fs: f.fs, dir: f.path(replicasName, string(label))}
	if err := f.fs.MkdirAll(target.dir, folderMode); err != nil {
		return err
	}
	if err := errors.Join(syncDir(f.fs, f.path(replicasName)), syncDir(f.fs, f.dir)); err != nil {
		return err
	}
	names, err := f.fs.List(f.dir)
	for _, name := range []string{databaseName, syncMarkerName, formatName} {
		if err == nil && slices.Contains(names, name) {
			err = f.fs.Rename(f.path(name), target.path(name))
		}
	}
	if err = errors.Join(err, syncDir(f.fs, target.dir), syncDir(f.fs, f.dir)); err != nil {
		return err
	}
	return errors.Join(f.fs.Remove(f.path(demotedName)), syncDir(f.fs, f.dir))
}
