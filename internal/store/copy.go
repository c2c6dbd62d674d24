package store

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/cockroachdb/pebble/v2"
)

// A Copy is a replica of another node's shard, in a data folder of its own. It applies
// that shard's commits unchanged. It is for one goroutine at a time.
//
// It begins empty, and a snapshot fills it in the order of its keys. Until it is whole, a
// commit is applied only to the keys that the snapshot has already covered. A later
// stretch brings the other keys, and setting them now as well would break Pebble's
// SingleDelete, which needs a key to have been set only once.
type Copy struct {
	store *Store
	whole bool
	// next is the first key that is yet to come.
	next []byte
}

var (
	errUnfinished = errors.New("the copy was never finished")
	errOutOfStep  = errors.New("what was sent does not follow what the copy has")
)

// NewCopy begins a copy, in a new folder, of a shard whose next commit follows head.
func NewCopy(options Options, shard uint32, head Head) (*Copy, error) {
	options.KeepLog = true
	s, err := openWith(options, func(s *Store, fresh bool) error {
		if !fresh {
			return errors.New("it is not new")
		}
		s.keys.shard, s.commitLog.head = shard, head
		return s.openEngine()
	})
	if err != nil {
		return nil, err
	}
	return &Copy{store: s}, nil
}

// OpenCopy opens an existing copy, which must be whole.
func OpenCopy(options Options) (*Copy, error) {
	options.KeepLog = true
	s, err := openWith(options, func(s *Store, fresh bool) error {
		if fresh {
			return errUnfinished
		}
		s.promised, s.synced = s.lastCommit.position, s.lastCommit.position
		return s.openEngine()
	})
	if err != nil {
		return nil, err
	}
	return &Copy{store: s, whole: true}, nil
}

// Log holds the commits that the copy has applied, until they are trimmed.
func (c *Copy) Log() *Log { return &c.store.commitLog }

// Whole reports whether the last stretch has come.
func (c *Copy) Whole() bool { return c.whole }

// Full reports whether the disk is too full for new messages; see [Store.Full].
func (c *Copy) Full() bool { return c.store.Full() }

// Row is [Store.Row], for a copy that is whole.
func (c *Copy) Row(table Table, key string) ([]byte, error) { return c.store.Row(table, key) }

// Reached is [Store.Reached], for a copy that is whole.
func (c *Copy) Reached() (position uint64, err error) { return c.store.Reached() }

// Tidy must be called about once a second.
func (c *Copy) Tidy() error {
	_, err := c.store.Tidy()
	return err
}

// Close syncs the copy and unlocks its folder; see [Store.Close].
func (c *Copy) Close() error { return c.store.Close() }

// Apply stores commits. If the copy is whole, they are then as durable as after
// [Store.Commit].
func (c *Copy) Apply(changes []Change) error {
	s := c.store
	for i, change := range changes {
		if change.From != s.commitLog.Head() {
			return errOutOfStep
		}
		to, admit := toBuffer, c.admitArrived
		if c.whole {
			if admit = admitAll; i == len(changes)-1 {
				to = s.promisedDurability()
			}
		}
		s.lastCommit.position, s.promised = change.To.Position, change.To.Position
		s.lastCommit.freedBytes += change.FreedBytes
		if err := c.write(change.Writes, admit, to); err != nil {
			return err
		}
		s.commitLog.add(change)
	}
	return nil
}

// Fill stores the next stretch of the snapshot. The last one makes the copy whole.
func (c *Copy) Fill(stretch Stretch) error {
	s := c.store
	if c.whole || stretch.At != s.commitLog.Head() {
		return errOutOfStep
	}
	if c.next = stretch.Next; len(c.next) > 0 {
		return c.write(stretch.Writes, admitAll, toBuffer)
	}
	s.lastCommit.position, s.promised = stretch.At.Position, stretch.At.Position
	if err := c.write(stretch.Writes, admitAll, toDisk); err != nil {
		return err
	}
	if err := cmp.Or(s.sync(), s.folder.finish(true)); err != nil {
		return err
	}
	c.whole = true
	return nil
}

func (c *Copy) write(encoded []byte, admit func(into, sent *pebble.Batch) error, to durability) error {
	s := c.store
	s.awaitCompactions()
	if err := s.usable(); err != nil {
		return err
	}
	// Pebble modifies a batch that it commits, and the commit log still needs these bytes, so
	// they go into a new batch.
	var sent pebble.Batch
	if err := sent.SetRepr(encoded); err != nil {
		return err
	}
	b := s.NewBatch()
	defer s.recycle(b)
	// Pebble would not sync for an empty batch.
	if err := cmp.Or(admit(b.writes, &sent), b.writes.LogData(nil, nil)); err != nil {
		return err
	}
	err := s.write(b.writes, to)
	s.noteWritten(uint64(len(encoded)))
	return err
}

func admitAll(into, sent *pebble.Batch) error { return into.Apply(sent, nil) }

func (c *Copy) admitArrived(into, sent *pebble.Batch) error {
	for reader := sent.Reader(); ; {
		operation, key, value, more, err := reader.Next()
		if !more {
			return err
		}
		if bytes.Compare(key, c.next) >= 0 {
			continue
		}
		switch operation {
		case pebble.InternalKeyKindSet:
			err = into.Set(key, value, nil)
		case pebble.InternalKeyKindMerge:
			err = into.Merge(key, value, nil)
		case pebble.InternalKeyKindDeleteSized, pebble.InternalKeyKindSingleDelete:
			err = into.Delete(key, nil)
		case pebble.InternalKeyKindRangeDelete:
			err = into.DeleteRange(key, value, nil)
		default:
			err = fmt.Errorf("a commit has an operation that this version does not know: %s", operation)
		}
		if err != nil {
			return err
		}
	}
}

// Promote turns a whole copy into the shard's store, for a takeover. The store's commit
// log continues the copy's. After an error the copy is closed.
func (c *Copy) Promote() (*Store, error) {
	s := c.store
	found, err := get(s.db, s.keys.kind(nil, kindCommitRecord), s.lastCommit.decode)
	if position := s.commitLog.Head().Position; err == nil && (!found || s.lastCommit.commits != position || s.lastCommit.position != position) {
		err = damaged("the copy has %d of the shard's %d commits", s.lastCommit.commits, position)
	}
	if err == nil {
		err = s.begin()
	}
	if err != nil {
		_ = s.release() // Its error would only repeat err.
		return nil, fmt.Errorf("data folder %s: %w", s.folder.dir, err)
	}
	return s, nil
}
