package store

import (
	"errors"
	"fmt"
	"os"
)

// A Merge fills a new store from the shards in the backup of a cluster. Only the cluster
// knows how they fit together. None of the stores has been loaded.
type Merge func(into *Store, shards []*Store) error

// mergeShards replaces the shards that have been unpacked into a folder by one store.
func mergeShards(f *folder, merge Merge) error {
	if names, err := f.fs.List(f.path(databaseName)); err != nil {
		return err
	} else if len(names) > 0 {
		return fmt.Errorf("%w: it holds both %s and %s", ErrBadBackup, databaseName, shardsName)
	}
	if err := writeMerged(f, merge); err != nil {
		return err
	}
	return unstage(f)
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
	return stage(f, func(merged *Store) error { return merge(merged, shards) })
}
