// Package replica runs the machines of package replication on real stores and streams: it
// sends a shard's commits to other nodes, stores other shards' commits, and promotes a copy
// when the control log says so.
//
// A shard's [Sender] streams its commits to the nodes that the leader has chosen, and on
// each of those a [Host] stores them in a copy, which is a data folder of its own. The manual
// calls an in-sync replica a backup.
package replica

import (
	"crypto/rand"
	"encoding/json"
	"strconv"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/store"
)

// MemberPrefix starts each MemberKey.
const MemberPrefix = "member/"

// MemberKey is where in store.TableCluster a shard keeps its own cluster.Record, as JSON.
func MemberKey(shard uint32) string { return MemberPrefix + strconv.FormatUint(uint64(shard), 10) }

// A shardStore is a store, or a copy of one.
type shardStore interface {
	Row(table store.Table, key string) ([]byte, error)
	Reached() (position uint64, err error)
}

// recordIn returns the zero Record for a store that no incarnation has written.
func recordIn(s shardStore, shard uint32) (record cluster.Record, err error) {
	row, err := s.Row(store.TableCluster, MemberKey(shard))
	if row != nil {
		err = json.Unmarshal(row, &record)
	}
	return record, err
}

func progressOf(s shardStore, shard uint32) (progress metadata.Progress, err error) {
	record, err := recordIn(s, shard)
	if progress.Incarnation = record.Incarnation; err == nil {
		progress.Position, err = s.Reached()
	}
	return progress, err
}

// A diskCopy is a store's copy as package replication uses it.
type diskCopy struct {
	*store.Copy
	shard uint32
}

func (c diskCopy) Head() store.Head { return c.Log().Head() }

func (c diskCopy) Trim(position uint64) { c.Log().Trim(position) }

func (c diskCopy) Progress() (metadata.Progress, error) { return progressOf(c.Copy, c.shard) }

// A shardFolder is one shard's part of the replica folder.
type shardFolder struct {
	folder store.ReplicaFolder
	shard  uint32
	host   *Host
}

func (f shardFolder) label(name string) store.Label { return store.Label{Shard: f.shard, Name: name} }

func (f shardFolder) Create(head store.Head) (string, diskCopy, error) {
	name := rand.Text()
	copied, err := store.NewCopy(f.folder.Options(f.label(name)), f.shard, head)
	if err != nil {
		_ = f.Remove(name) // If this fails too, the next start removes it.
	}
	return name, diskCopy{copied, f.shard}, err
}

func (f shardFolder) Open(name string) (diskCopy, error) {
	copied, err := store.OpenCopy(f.folder.Options(f.label(name)))
	return diskCopy{copied, f.shard}, err
}

func (f shardFolder) Remove(name string) error { return f.folder.Remove(f.label(name)) }

func (f shardFolder) Failed(cause error) {
	f.host.failed.Store(true)
	f.host.Log.Error("a copy of another node's data cannot be used", "cause", cause)
}
