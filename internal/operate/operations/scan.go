package operations

import (
	"context"
	"fmt"
	"strings"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/commit"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/peering"
)

// A bookmark is a place among several queues, as text that sorts in the order of a scan. The
// empty one is the start.
type bookmark string

const placeFormat = "%016x%016x"

func bookmarkAt(queueKey string, place session.Place) bookmark {
	return bookmark(queueKey + "\x00" + fmt.Sprintf(placeFormat, place.Lane, place.Position))
}

func (b bookmark) open() (queueKey string, place session.Place) {
	cut := strings.LastIndexByte(string(b), 0)
	_, _ = fmt.Sscanf(string(b[cut+1:]), placeFormat, &place.Lane, &place.Position) // or else it is the start
	return string(b[:max(cut, 0)]), place
}

// A queueFinder returns the first queue on this node whose key is no less than from, or nil. It
// is called under the state lock.
type queueFinder func(from string) (key string, _ *broker.Session, _ error)

// A scanned is a stretch of one of those queues, with its entries read.
type scanned struct {
	session.Stretch
	key   string
	queue *broker.Session
}

// after is where a scan goes on behind the entry with an index.
func (s *scanned) after(index int) bookmark { return bookmarkAt(s.key, s.Place(index+1)) }

// scanAtOnce bounds the entries that are looked at under one hold of the state lock.
const scanAtOnce = 1024

// scan reads the next stretch from a bookmark on. It returns nil at the end.
func (o *Operations) scan(ctx context.Context, find queueFinder, from bookmark) (*scanned, error) {
	var failed session.Page
	for {
		s, err := o.lookFrom(find, from)
		if err != nil || s == nil || !s.Stored {
			return s, err
		}
		var read []session.Entry
		err = o.broker.Commits().ReadStore(ctx, func(store commit.Store) (err error) {
			read, err = store.ReadPage(session.LaneID{Session: s.queue.Key, Lane: s.Page.Lane}, s.Page.From, s.Page.End)
			return err
		})
		if err == nil {
			s.Entries = read
			return s, nil
		}
		if ctx.Err() != nil || s.Page == failed { // Otherwise a consumer may have taken the page meanwhile.
			return nil, err
		}
		failed = s.Page
	}
}

func (o *Operations) lookFrom(find queueFinder, from bookmark) (next *scanned, err error) {
	o.broker.View(func(*broker.Worker) {
		for wanted, place := from.open(); next == nil; {
			s := new(scanned)
			if s.key, s.queue, err = find(wanted); err != nil || s.queue == nil {
				return
			}
			if s.key != wanted {
				place = session.Place{}
			}
			mu, found := s.queue.Guard(), false
			if err = o.checkSettled(s.queue); err == nil {
				s.Stretch, found = s.queue.Queue.LookFrom(place, scanAtOnce)
			}
			if mu.Unlock(); err != nil {
				return
			} else if found {
				next = s
			}
			wanted = s.key + "\x00"
		}
	})
	return next, err
}

// checkSettled fails for a guarded session that has not all arrived on this node, or has left it.
func (o *Operations) checkSettled(c *broker.Session) error {
	if c.Arriving() || c.Move != nil && c.Move.To != 0 {
		return peering.ErrMoving
	}
	return o.peering.CheckWhole(c)
}
