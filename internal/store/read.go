package store

import (
	"fmt"
	"math"

	"github.com/heirmq/heirmq/internal/message"
	"github.com/heirmq/heirmq/internal/session"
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
	next, wanted := from, true
	lower, upper := after(s.keys.run(nil, kindRun, lane, from)), after(s.keys.run(nil, kindRun, lane, math.MaxUint64))
	err := s.scan(lower, upper, func(key, value []byte) (_ bool, err error) {
		runEnd, err := decodeRunEnd(key)
		if err != nil {
			return false, err
		}
		before := len(entries)
		if entries, err = decodeRun(entries, value, runEnd, next, end, s.keep); err != nil {
			return false, err
		}
		for _, entry := range entries[before:] {
			size += entry.Message.Size()
		}
		next = from + uint64(len(entries))
		wanted = next < end && size < session.PageBytes
		return wanted, nil
	})
	if err == nil && (wanted || len(entries) == 0) {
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

// ReadRetained returns a topic's retained message, or nil.
func (s *Store) ReadRetained(topic string) (m *message.Message, err error) {
	if err := s.usable(); err != nil {
		return nil, err
	}
	_, err = get(s.db, s.keys.retained(nil, topic), func(value []byte) error {
		stored, err := decodeRetained(topic, value)
		if err == nil {
			m, err = s.keep(stored)
		}
		return err
	})
	return m, s.explain(err)
}
