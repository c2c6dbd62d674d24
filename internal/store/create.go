package store

import (
	"bytes"
	"errors"
	"os"
)

// Create makes a data folder with what fill commits to its store. The folder must be empty or
// missing, and after a failure it is so again.
func Create(dir string, fill func(*Store) error) error {
	return makeFolder(dir, func(f *folder) error {
		// With this and no FORMAT, a folder whose making was killed does not open as a new one.
		if err := os.Mkdir(f.path(databaseName), folderMode); err != nil {
			return err
		}
		if err := stage(f, fill); err != nil {
			return err
		}
		if err := unstage(f); err != nil {
			return err
		}
		return seal(f, bytes.NewReader(formatLine()))
	})
}

// stagedName is where a new store is made, beside any shards that it is made of. Only its data is
// then moved out, so the folder that is being restored does not open until it is whole.
const stagedName = "merged"

func stage(f *folder, fill func(*Store) error) error {
	// Close syncs it, and nothing is promised before that.
	staged, err := Open(Options{Dir: f.path(shardsName, stagedName), Async: true})
	if err != nil {
		return err
	}
	return errors.Join(fill(staged), staged.Close())
}

// unstage puts that store's data in place of the folder's empty database.
func unstage(f *folder) error {
	if err := os.Rename(f.path(shardsName, stagedName, syncMarkerName), f.path(syncMarkerName)); err != nil {
		return err
	}
	if err := os.Remove(f.path(databaseName)); err != nil {
		return err
	}
	if err := os.Rename(f.path(shardsName, stagedName, databaseName), f.path(databaseName)); err != nil {
		return err
	}
	return os.RemoveAll(f.path(shardsName))
}
