package store

import (
	"errors"
	"fmt"
	"os"
)

// A Merge fills a new store from the shards in the backup of a cluster. Only the cluster
// knows how they fit together. None of the stores has been loaded.
type Merge func(into *Store, shards []*Store) error

// mergedName is where the new store is made, beside the shards. Only its data is then moved
// out, so the folder that is being restored does not open until it is whole.
const mergedName = "merged"

// mergeShards replaces the shards that have been unpacked into a folder by one store.
func mergeShards(f *folder, merge Merge) error {
	if err := os.Remove(f.path(databaseName)); err != nil {
		return fmt.Errorf("%w: it holds both %s and %s", ErrBadBackup, databaseName, shardsName)
	}
	if err := writeMerged(f, merge); err != nil {
		return err
	}
	for _, name := range []string{databaseName, syncMarkerName} {
		if err := os.Rename(f.path(shardsName, mergedName, name), f.path(name)); err != nil {
			return err
		}
	}
	return os.RemoveAll(f.path(shardsName))
}

func writeMerged(f *folder, merge Merge) (err error) {
	folders, err := os.ReadDir(f.path(shardsName))
	if err != nil {
		return err
	}
	var shards []*Store
	for _, each := range folders {
		shard, failure := Open(Options{Dir: f.path(shardsName, each.Name()), Async: true})
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, shard.Close()) }()
		shards = append(shards, shard)
	}
	// Close syncs it, and nothing is promised before that.
	merged, err := Open(Options{Dir: f.path(shardsName, mergedName), Async: true})
	if err != nil {
		return err
	}
	return errors.Join(merge(merged, shards), merged.Close())
}
