package consolidate

import (
	"encoding/json"
	"fmt"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/wire"
	"github.com/heirmq/heirmq/internal/store"
)

// eachInTransit visits the durable frames that one shard has queued and the other has not
// stored, in the order of each outbound queue. A shard that is not in the backup kept its
// state in memory, and what was on its way there is left out with it.
func eachInTransit(shards []*shard, visit func(to *shard, frame session.Entry) error) error {
	for _, from := range shards {
		for _, to := range shards {
			if err := from.eachOwed(to, func(frame session.Entry) error { return visit(to, frame) }); err != nil {
				return fmt.Errorf("from shard %d to shard %d: %w", from.Shard(), to.Shard(), err)
			}
		}
	}
	return nil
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
