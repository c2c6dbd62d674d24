// Package dataimport fills a new store with what a mosquitto.db holds.
//
// It writes one session after the other, in batches of a bounded size. Beyond what the reader keeps,
// it holds one batch and one session's messages in flight.
package dataimport

import (
	"cmp"
	"context"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cli/mosquittodb"
	"github.com/heirmq/heirmq/internal/store"
)

const (
	// batchBytes is about how much is gathered for one commit.
	batchBytes = 4 << 20
	// recordBytes is the size assumed for a session's record, and for each subscription.
	recordBytes = 256
)

type conversion struct {
	Result
	file *mosquittodb.File
	now  time.Time

	store    *store.Store
	batch    *store.Batch
	counters store.Counters
	// unsavedBytes measures the batch, and what the open session is to add to it.
	unsavedBytes int64
	// open is the session that is being written, or nil.
	open     *session.Session
	progress session.Progress // scratch
	// stripped has the messages whose reserved properties have been counted.
	stripped map[mosquittodb.MessageNumber]bool
	// interrupted reports why the work should stop.
	interrupted func() error
}

// Convert writes to a store that is empty. What has expired by now is left out.
func Convert(ctx context.Context, file *mosquittodb.File, into *store.Store, now time.Time) (Result, error) {
	c := &conversion{file: file, now: now, store: into, batch: into.NewBatch(), interrupted: ctx.Err}
	c.stripped = make(map[mosquittodb.MessageNumber]bool)
	c.counters.LastSeq = uint64(file.Messages())
	c.leaveOut(KindMessage, noReceiver, "", file.Unused)
	c.leaveOut(KindSubscription, noSession, "", file.StraySubscriptions)

	clients := make([]*client, len(file.Clients))
	for i, saved := range file.Clients {
		clients[i] = c.judge(saved)
	}
	retained, err := c.routeIncoming(clients)
	if err != nil {
		return Result{}, err
	}
	for i, each := range clients {
		if err := c.writeSession(each); err != nil {
			return Result{}, err
		}
		clients[i] = nil
	}
	if err := c.writeRetained(retained); err != nil {
		return Result{}, err
	}
	return c.Result, c.commit()
}

// writeRetained takes the topics on which an incoming message has replaced the file's.
func (c *conversion) writeRetained(replaced map[string]mosquittodb.MessageNumber) error {
	write := func(number mosquittodb.MessageNumber) error {
		m, why, err := c.load(number)
		if err != nil {
			return err
		}
		if newer, found := replaced[m.Topic]; found && newer != number || len(m.Payload) == 0 {
			return nil
		}
		if why = cmp.Or(why, c.expiryOf(m)); why != "" {
			c.leaveOut(KindRetained, why, m.Topic, 1)
			return nil
		}
		c.Retained++
		m.Retain = true
		c.batch.PutRetained(m, 0)
		return c.grow(m.Size())
	}
	for _, number := range c.file.Retained {
		if err := write(number); err != nil {
			return err
		}
	}
	for _, number := range replaced {
		if err := write(number); err != nil {
			return err
		}
	}
	return nil
}

// grow notes what has been added to the batch or the open session, and commits once that is much.
func (c *conversion) grow(bytes int64) error {
	if c.unsavedBytes += bytes; c.unsavedBytes < batchBytes {
		return nil
	}
	return c.commit()
}

func (c *conversion) commit() error {
	if c.open != nil {
		c.open.Save(c.batch, &c.progress, 0)
	}
	c.batch.SetCounters(c.counters)
	err := c.store.Commit(c.batch)
	c.batch, c.unsavedBytes = c.store.NewBatch(), 0
	return cmp.Or(err, c.interrupted())
}
