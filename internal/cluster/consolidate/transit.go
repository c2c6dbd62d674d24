package consolidate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/store"
)

// eachInTransit visits the durable frames that one shard has queued and the other has not
// stored. A shard that is not in the backup kept its state in memory, and what was on its way
// there is left out with it.
func eachInTransit(shards []*shard, visit func(to *shard, frame session.Entry) error) error {
	for _, to := range shards {
		if err := mergeOwed(shards, to, visit); err != nil {
			return fmt.Errorf("on the way to shard %d: %w", to.Shard(), err)
		}
	}
	return nil
}

var errEnough = errors.New("no more frames are wanted")

// mergeOwed takes the queues for one shard in the order in which a node that joins does, since a
// publisher that has changed node may have messages in several.
func mergeOwed(shards []*shard, to *shard, visit func(to *shard, frame session.Entry) error) (err error) {
	type queue struct {
		first session.Entry
		next  func() (session.Entry, bool)
	}
	var queues []*queue
	for _, from := range shards {
		next, stop := iter.Pull(func(yield func(session.Entry) bool) {
			failure := from.eachOwed(to, func(frame session.Entry) error {
				if !yield(frame) {
					return errEnough
				}
				return nil
			})
			err = cmp.Or(err, failure)
		})
		defer stop()
		if first, found := next(); found {
			queues = append(queues, &queue{first, next})
		}
	}
	for len(queues) > 0 && err == nil {
		q := slices.MinFunc(queues, func(a, b *queue) int { return cmp.Compare(a.first.Message.ID.Seq, b.first.Message.ID.Seq) })
		if err := visit(to, q.first); err != nil {
			return err
		}
		var more bool
		if q.first, more = q.next(); !more {
			queues = slices.DeleteFunc(queues, func(other *queue) bool { return other == q })
		}
	}
	return err
}

func (s *shard) eachOwed(to *shard, visit func(frame session.Entry) error) error {
	queue := s.outbound[to.Shard()]
	if queue == nil {
		return nil
	}
	var received uint64
	if back := to.outbound[s.Shard()]; back != nil {
		received = back.Outbound.Received
	}
	visitOwed := func(frame session.Entry) error {
		switch position := frame.Seq + 1; {
		case position <= received:
			return nil
		case frame.Via == nil || frame.Via.Envelope == "":
			return wire.ErrMalformed
		}
		return visit(frame)
	}
	for _, flight := range queue.Window.Flights() {
		if err := visitOwed(flight.Entry); err != nil {
			return err
		}
	}
	return s.eachQueued(queue, visitOwed)
}

// handedOver returns the session that a frame carries, as its new node would have taken it in;
// nil if the frame is of another kind.
func handedOver(frame session.Entry, out *output) (*store.Saved, error) {
	if wire.Kind(frame.Via.Envelope[0]) != wire.KindHandover {
		return nil, nil
	}
	var h wire.Handover
	if err := json.Unmarshal(frame.Message.Payload, &h); err != nil {
		return nil, err
	}
	saved := &store.Saved{Session: session.Session{Record: h.Record}, Standing: h.Standing}
	saved.Session.Unpack(&h.Packets, 0, out.nextID)
	for _, s := range h.Subscriptions {
		saved.Subscriptions = append(saved.Subscriptions, s.Asked())
	}
	return saved, nil
}

// recipientsOf says for whom a frame carries a message.
func recipientsOf(frame session.Entry) (to wire.Recipients, err error) {
	_, rest, isMessage, err := wire.OpenEnvelope([]byte(frame.Via.Envelope))
	if isMessage {
		err = to.Decode(rest)
	}
	return to, err
}
