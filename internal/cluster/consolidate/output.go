package consolidate

import (
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/store"
)

// batchBytes is about how much is gathered for one commit.
const batchBytes = 4 << 20

// An output writes the new store, in batches of a bounded size.
type output struct {
	store    *store.Store
	batch    *store.Batch
	counters store.Counters
	// unsavedBytes measures the batch, and the queues that are to be saved in it.
	unsavedBytes int64
	touched      map[*session.Session]struct{}
	progress     session.Progress // scratch
}

func newOutput(into *store.Store) *output {
	return &output{store: into, batch: into.NewBatch(), touched: make(map[*session.Session]struct{})}
}

func (o *output) nextKey() session.Key {
	o.counters.LastSession++
	return session.Key(o.counters.LastSession)
}

// nextID is for a message that has none. The others keep theirs, which no two shards share.
func (o *output) nextID() message.ID {
	o.counters.LastSeq++
	return message.ID{Shard: o.store.Shard(), Seq: o.counters.LastSeq}
}

// touch has a session's messages saved with the batch, of which they add so many bytes.
func (o *output) touch(s *session.Session, bytes int64) error {
	o.touched[s] = struct{}{}
	return o.grow(bytes)
}

// grow notes what has been added to the batch, and commits it if it is large.
func (o *output) grow(bytes int64) error {
	if o.unsavedBytes += bytes; o.unsavedBytes < batchBytes {
		return nil
	}
	return o.commit()
}

func (o *output) commit() error {
	for s := range o.touched {
		s.Save(o.batch, &o.progress, 0)
	}
	clear(o.touched)
	o.batch.SetCounters(o.counters)
	err := o.store.Commit(o.batch)
	o.batch, o.unsavedBytes = o.store.NewBatch(), 0
	return err
}
