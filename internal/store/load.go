package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// Saved is a session as it was stored.
type Saved struct {
	Session session.Session
	// Subscriptions are in the order of their filters.
	Subscriptions []session.Subscription
	Standing      *succession.Standing
}

// A Visitor takes what Load finds, and may keep it: first the rows, then the
// sessions in Key order, then the retained messages. Any of it may be nil.
type Visitor struct {
	Session  func(*Saved) error
	Retained func(retained.Item)
	Row      func(table Table, key string, value []byte) error
}

// Load reads all but the backlogs and the large retained payloads. It is called
// once, before the first Commit.
func (s *Store) Load(visitor Visitor) (Counters, error) {
	err := s.usable()
	if err == nil && visitor.Row != nil {
		err = s.scanKind(kindRow, func(fields decoder, value []byte) error {
			return visitor.Row(Table(fields.byte()), string(fields.rest()), bytes.Clone(value))
		})
	}
	if err == nil {
		err = s.loadSessions(visitor.Session)
	}
	if err == nil && visitor.Retained != nil {
		err = s.scanKind(kindRetained, func(fields decoder, value []byte) error {
			stored, err := decodeRetained(lendText(fields.rest()), value)
			if err == nil {
				item := retained.ItemOf(&stored.Message)
				item.Size += int64(stored.blobBytes)
				visitor.Retained(item)
			}
			return err
		})
	}
	return s.lastCommit.Counters, s.explain(err)
}

func (s *Store) scanKind(of kind, visit func(fields decoder, value []byte) error) error {
	return s.scan(s.keys.kind(nil, of), s.keys.kind(nil, of+1), func(key, value []byte) (bool, error) {
		return true, visit(keyFields(key), value)
	})
}

// A sessionLoader gathers the records of one session.
type sessionLoader struct {
	saved     *Saved
	hasRecord bool
	progress  *session.Progress
	flights   [][]session.Flight
}

func (s *Store) loadSessions(visit func(*Saved) error) error {
	var loader sessionLoader
	err := s.scanKind(kindSession, func(fields decoder, value []byte) error {
		key := session.Key(fields.uint64())
		if loader.saved == nil || loader.saved.Session.Key != key {
			if err := s.finishSession(&loader, visit); err != nil {
				return err
			}
			loader = sessionLoader{saved: &Saved{Session: session.Session{Key: key}}}
		}
		if err := loader.add(fields, value, s.keep); err != nil {
			return fmt.Errorf("session %d: %w", key, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return s.finishSession(&loader, visit)
}

func (l *sessionLoader) add(fields decoder, value []byte, keep messageLoader) (err error) {
	switch of := part(fields.byte()); of {
	case partRecord:
		record := storedRecord{Record: &l.saved.Session.Record}
		if err := json.Unmarshal(value, &record); err != nil {
			return damaged("%w", err)
		}
		l.hasRecord, l.saved.Standing = true, record.Standing
	case partProgress:
		l.progress, err = decodeProgress(value)
	case partSubscription:
		d := decoder{data: value}
		l.saved.Subscriptions = append(l.saved.Subscriptions, session.Subscription{
			Filter: string(fields.rest()), Options: packet.OptionsFromByte(d.byte()),
			ID: uint32(d.upTo(math.MaxUint32)), TagKeys: string(d.sized()),
		})
		err = d.finish()
	case partFlights:
		var flights []session.Flight
		flights, err = decodeFlights(value, keep)
		l.flights = append(l.flights, flights)
	case partSequence, partNote, partHeld:
		err = loadInbound(&l.saved.Session, of, fields, value)
	default:
		err = errMalformed
	}
	return err
}

func (s *Store) finishSession(l *sessionLoader, visit func(*Saved) error) error {
	if l.saved == nil {
		return nil
	}
	key := l.saved.Session.Key
	if !l.hasRecord || l.progress == nil && l.flights != nil {
		return damaged("session %d lacks its record or its progress", key)
	}
	for _, flights := range l.flights {
		var ids []message.ID
		for _, flight := range flights {
			if hasBlob(flight.Message) {
				ids = append(ids, flight.Message.ID)
			}
		}
		if ids != nil {
			s.blobs.noteFlights(key, flights[len(flights)-1].Position, ids)
		}
	}
	if l.progress != nil {
		if err := l.saved.Session.Restore(l.progress, l.flights); err != nil {
			return damaged("session %d: %w", key, err)
		}
	}
	if visit == nil {
		return nil
	}
	return visit(l.saved)
}
