package store

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// A ReplicaFolder is the replica folder: the part of a data folder that holds the copies of other
// nodes' shards, each in a folder of its own.
type ReplicaFolder struct{ options Options }

// A Label names one copy's folder within the replica folder.
type Label struct {
	Shard uint32
	// Name tells the copy from every other.
	Name string
}

const labelFormat = "%d-%s"

// ReplicaFolder returns the store's replica folder.
func (s *Store) ReplicaFolder() ReplicaFolder {
	options := Options{Dir: s.folder.path(replicasName), Async: s.async, Watch: s.watch, Log: s.log}
	if s.folder.fs != vfs.Default {
		options.FS = s.folder.fs
	}
	return ReplicaFolder{options}
}

func (s ReplicaFolder) disk() vfs.FS {
	if s.options.FS == nil {
		return vfs.Default
	}
	return s.options.FS
}

// Options are those with which to open a copy.
func (s ReplicaFolder) Options(label Label) Options {
	options := s.options
	options.Dir = s.disk().PathJoin(options.Dir, fmt.Sprintf(labelFormat, label.Shard, label.Name))
	return options
}

// List returns the copies that are whole, and removes those that are not.
func (s ReplicaFolder) List() (labels []Label, _ error) {
	names, err := s.disk().List(s.options.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, name := range names {
		var label Label
		if _, foreign := fmt.Sscanf(name, labelFormat, &label.Shard, &label.Name); foreign != nil {
			continue
		}
		if _, missing := s.disk().Stat(s.formatFile(label)); errors.Is(missing, fs.ErrNotExist) {
			err = errors.Join(err, s.Remove(label))
		} else {
			labels = append(labels, label)
		}
	}
	return labels, err
}

func (s ReplicaFolder) formatFile(label Label) string {
	return s.disk().PathJoin(s.Options(label).Dir, formatName)
}

// Remove deletes a copy that is closed. Its FORMAT file goes first, so that List does not
// take what a crash leaves of it for a whole copy.
func (s ReplicaFolder) Remove(label Label) error {
	if err := s.disk().Remove(s.formatFile(label)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return s.disk().RemoveAll(s.Options(label).Dir)
}
