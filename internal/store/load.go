package store

import (
	"bytes"
	"cmp"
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
	// referring are the records of flights that refer to anything.
	referring []flightsRecord
}

func (s *Store) loadSessions(visit func(*Saved) error) error {
	var loader sessionLoader
	messages := s.newLoader()
	messages.all = make(map[message.ID]*message.Message)
	err := s.scanKind(kindSession, func(fields decoder, value []byte) error {
		key := session.Key(fields.uint64())
		if loader.saved == nil || loader.saved.Session.Key != key {
			if err := s.finishSession(&loader, visit); err != nil {
				return err
			}
			loader = sessionLoader{saved: &Saved{Session: session.Session{Key: key}}}
		}
		if err := loader.add(fields, value, messages.keep); err != nil {
			return fmt.Errorf("session %d: %w", key, err)
		}
		return nil
	})
	if err = cmp.Or(messages.close(), err); err != nil {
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
		err = l.addFlights(value, keep)
	case partSequence, partNote, partHeld:
		err = loadInbound(&l.saved.Session, of, fields, value)
	default:
		err = errMalformed
	}
	return err
}

func (l *sessionLoader) addFlights(value []byte, keep messageLoader) error {
	var record flightsRecord
	flights, err := decodeFlights(value, func(stored *storedMessage) (*message.Message, error) {
		if stored.isReference {
			record.shared = append(record.shared, stored.ID)
		} else if stored.blobBytes > 0 {
			record.blobs = append(record.blobs, stored.ID)
		}
		return keep(stored)
	})
	if l.flights = append(l.flights, flights); err == nil && record.refers() {
		record.last = flights[len(flights)-1].Position
		l.referring = append(l.referring, record)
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
	if l.referring != nil {
		s.inFlight[key] = l.referring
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
