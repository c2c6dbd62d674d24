package mosquittodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
)

var errLengths = errors.New("the lengths in a record do not add up")

// A scan is the one pass over the whole file.
type scan struct {
	*File
	*chunks
	// clientBytes is the fixed part of a client's chunk, with this writer's padding.
	clientBytes int
	clients     map[string]*Client
	leftovers   leftovers
	// indexed is set once the messages have ended.
	indexed bool
}

func (f *File) scan(ctx context.Context, size int64) error {
	s := &scan{File: f, chunks: f.chunksIn(int64(headerBytes), size), clients: make(map[string]*Client)}
	for first := true; first || s.more(); first = false {
		if err := cmp.Or(ctx.Err(), s.advance()); err != nil {
			return err
		}
		if err := s.take(first); err != nil {
			return fmt.Errorf("%w at byte %d: %w", ErrDamaged, s.start, err)
		}
	}
	if err := f.countUnused(ctx); err != nil {
		return err
	}
	if !s.indexed && f.Unused > 0 {
		return damaged(size, "it is cut short, or else none of its messages is retained or for a persistent session")
	}
	return nil
}

func (s *scan) take(first bool) error {
	switch {
	case first != (s.kind == kindConfiguration), s.kind == kindMessage && s.indexed:
		return errors.New("a record is out of its place")
	case first:
		return s.takeConfiguration()
	case s.kind == kindMessage:
		_, err := s.layOut(s.body, s.length)
		if err == nil {
			s.messages = append(s.messages, stored{id: s.order.Uint64(s.body), offset: s.start, length: uint32(s.length)})
		}
		return err
	}
	if err := s.index(); err != nil {
		return err
	}
	switch s.kind {
	case kindClient:
		return s.takeClient()
	case kindDelivery:
		return s.takeDelivery()
	case kindSubscription:
		return s.takeSubscription()
	}
	if s.length != idBytes {
		return errLengths
	}
	number, err := s.find(s.body)
	if err == nil {
		s.messages[number].retained, s.Retained = true, append(s.Retained, number)
	}
	return err
}

// takeConfiguration learns the padding: 64-bit numbers are aligned to 4 bytes on 32-bit x86, and
// to 8 nearly everywhere else.
func (s *scan) takeConfiguration() error {
	switch s.length {
	case configurationBytes + 2:
		s.clientBytes = client6Bytes
	case configurationBytes + 6:
		s.clientBytes = client6Bytes + 4
	default:
		return fmt.Errorf("its first record has %d bytes, where the processors that are known give it 12 or 16", s.length)
	}
	if s.Version == 5 {
		s.clientBytes = client5Bytes
	}
	if s.ShutDown = s.body[8] != 0; s.body[9] != idBytes {
		return fmt.Errorf("it says that an id has %d bytes", s.body[9])
	}
	return nil
}

func (s *scan) index() error {
	if s.indexed {
		return nil
	}
	s.indexed = true
	slices.SortFunc(s.messages, func(a, b stored) int { return cmp.Compare(a.id, b.id) })
	for i := 1; i < len(s.messages); i++ {
		if s.messages[i].id == s.messages[i-1].id {
			return errors.New("two of the messages before it have the same id")
		}
	}
	return nil
}

func (s *scan) takeClient() error {
	c, err := s.decodeClient()
	if err != nil {
		return err
	}
	if s.clients[c.ID] != nil {
		return errors.New("a client is there twice")
	}
	c.deliveriesFrom, c.deliveriesEnd = s.next, s.next
	s.clients[c.ID], s.Clients = c, append(s.Clients, c)
	return nil
}

func (s *scan) takeDelivery() error {
	clientID, d, err := s.decodeDelivery(s.body)
	if err != nil {
		return err
	}
	c := s.clients[string(clientID)]
	if c == nil || c.deliveriesEnd != s.start {
		return errors.New("a queued message does not follow its client")
	}
	if c.deliveriesEnd = s.next; d.State == AwaitsPubrel {
		c.Incoming = append(c.Incoming, d)
	}
	m := &s.messages[d.Message]
	m.deliveries = min(m.deliveries+1, 2)
	return nil
}

func (s *scan) takeSubscription() error {
	clientID, subscription, err := decodeSubscription(s.body)
	if err != nil {
		return err
	}
	// Mosquitto saves those of a bridge that has local_cleansession, but not the bridge.
	if c := s.clients[string(clientID)]; c == nil || subscription.Filter == "" {
		s.StraySubscriptions++
	} else {
		c.Subscriptions = append(c.Subscriptions, subscription)
	}
	return nil
}
