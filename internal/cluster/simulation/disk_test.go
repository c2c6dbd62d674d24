package simulation

import (
	"fmt"
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/control"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/store"
)

// A disk is a node's data folder. It has only what has been synced.
type disk struct {
	saved control.Saved
	// home is the shard of the node's own store, or 0.
	home uint32
	// files are the whole stores, the node's own among them.
	files map[fileName]content
}

type fileName struct {
	shard uint32
	name  string
}

func newDisk() *disk { return &disk{files: map[fileName]content{}} }

func (d *disk) clone() *disk { return &disk{saved: d.saved, home: d.home, files: maps.Clone(d.files)} }

// copiesOf names the replicas of a shard.
func (d *disk) copiesOf(shard uint32) (names []string) {
	for file := range d.files {
		if file.shard == shard && file != (fileName{d.home, metadata.OwnCopy}) {
			names = append(names, file.name)
		}
	}
	slices.Sort(names)
	return names
}

// holds returns the records in any of its stores.
func (d *disk) holds() (all records) {
	for _, c := range d.files {
		all = all.plus(c.records)
	}
	return all
}

// A hang is the part of a disk to which writes do not return.
type hang byte

const (
	nothingHangs hang = iota
	storesHang
	everythingHangs
)

// write calls done once a write has reached the disk, unless the process dies first. The
// write is held up for as long as the hang reaches as far as level.
func (p *process) write(level hang, done func()) {
	p.after(p.latency(), func() {
		if p.hang >= level {
			p.stuck = append(p.stuck, func() { p.write(level, done) })
		} else {
			done()
		}
	})
}

// A folder is a process's view of its copies of one shard.
type folder struct {
	*process
	shard uint32
}

func (f folder) Create(head store.Head) (string, *openStore, error) {
	f.snapshots++
	name := fmt.Sprintf("%06x", f.random.Uint32()>>8)
	return name, &openStore{process: f.process, file: fileName{f.shard, name}, log: commitLog{head: head}}, nil
}

func (f folder) Open(name string) (*openStore, error) { return f.open(fileName{f.shard, name}), nil }

func (f folder) Remove(name string) error {
	file := fileName{f.shard, name}
	if deleted, whole := f.disk.files[file]; whole {
		f.note("%s deletes its copy %s of %d", f.name(), name, f.shard)
		delete(f.disk.files, file)
		f.checkDeletion(deleted.records)
	}
	return nil
}

func (f folder) Failed(error) {}
