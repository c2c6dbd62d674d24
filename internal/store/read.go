package store

import (
	"bytes"
	"cmp"
	"fmt"
	"math"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

var errHole = fmt.Errorf("%w: a queued message is missing", ErrDamaged)

// ReadPage returns a lane's entries from position from on: at least one, about
// session.PageBytes of them, and none at or after end.
func (s *Store) ReadPage(lane session.LaneID, from, end uint64) ([]session.Entry, error) {
	if err := s.usable(); err != nil {
		return nil, err
	}
	var entries []session.Entry
	var size int64
	next, wanted, messages := from, true, s.newLoader()
	lower, upper := after(s.keys.run(nil, kindRun, lane, from)), after(s.keys.run(nil, kindRun, lane, math.MaxUint64))
	err := s.scan(lower, upper, func(key, value []byte) (_ bool, err error) {
		runEnd, err := decodeRunEnd(key)
		if err != nil {
			return false, err
		}
		before := len(entries)
		if entries, err = decodeRun(entries, value, runEnd, next, end, messages.keep); err != nil {
			return false, err
		}
		for _, entry := range entries[before:] {
			size += entry.Message.Size()
		}
		next = from + uint64(len(entries))
		wanted = next < end && size < session.PageBytes
		return wanted, nil
	})
	if err = cmp.Or(messages.close(), err); err == nil && (wanted || len(entries) == 0) {
		err = errHole
	}
	if err != nil {
		return nil, fmt.Errorf("session %d, lane %d, position %d: %w", lane.Session, lane.Lane, next, s.explain(err))
	}
	return entries, nil
}

func decodeRunEnd(key []byte) (uint64, error) {
	fields := keyFields(key)
	_, _, end := fields.uint64(), fields.uint64(), fields.uint64()
	return end, fields.finish()
}

// ReadRetained gives each item the message that its topic has now, if it has one.
// It is quickest with items in topic order.
func (s *Store) ReadRetained(items ...*retained.Item) error {
	if err := s.usable(); err != nil {
		return err
	}
	lower, upper := s.keys.kind(nil, kindRetained), s.keys.kind(nil, kindRetained+1)
	iterator, err := s.db.NewIter(&pebble.IterOptions{LowerBound: lower, UpperBound: upper})
	if err != nil {
		return s.explain(err)
	}
	var key []byte
	at := func(valid bool) bool { return valid && bytes.Equal(iterator.Key(), key) }
	for _, item := range items {
		// Most topics follow the one before, and a step costs much less than a seek.
		if key = s.keys.retained(key, item.Topic); iterator.Valid() && at(iterator.Next()) || at(iterator.SeekGE(key)) {
			item.Message, err = s.retainedAt(iterator, item.Topic)
		}
		if err = cmp.Or(err, iterator.Error()); err != nil { // the next seek would clear it
			break
		}
	}
	return s.explain(cmp.Or(iterator.Close(), err))
}

func (s *Store) retainedAt(iterator *pebble.Iterator, topic string) (*message.Message, error) {
	value, err := iterator.ValueAndErr()
	if err != nil {
		return nil, err
	}
	stored, err := decodeRetained(topic, value)
	if err != nil {
		return nil, err
	}
	return s.keep(&stored)
}
