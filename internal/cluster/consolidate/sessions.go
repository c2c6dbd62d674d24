package consolidate

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/heirmq/heirmq/internal/broker/session"
)

// recordBytes is the size assumed for a session's record, and for each subscription.
const recordBytes = 256

// sessions gathers the cluster's sessions, and writes each once.
type sessions struct {
	out      *output
	journeys map[session.ID]*journey // by the first id
	// keys gives, for each shard's keys, those in the new store.
	keys map[*shard]map[session.Key]session.Key
	// leftovers is an ended session that takes the share of a group's members that have ended.
	// A broker that starts gives that back to the groups. It is nil until it is needed.
	leftovers *session.Session
	routed    routedSessions
}

func mergeSessions(shards []*shard, out *output) error {
	s := &sessions{out: out, journeys: make(map[session.ID]*journey), keys: make(map[*shard]map[session.Key]session.Key)}
	if err := s.findPlaces(shards); err != nil {
		return err
	}
	s.joinHalves()
	// A standalone broker tells the older of a client's sessions by its lower key.
	journeys := slices.SortedFunc(maps.Values(s.journeys), func(a, b *journey) int {
		first, second := a.last().id(), b.last().id()
		return cmp.Or(cmp.Compare(first.Born, second.Born), cmp.Compare(first.Shard, second.Shard))
	})
	for _, j := range journeys {
		s.begin(j)
	}
	for _, j := range journeys {
		if err := s.writeState(j); err != nil {
			return err
		}
	}
	// What a stub has sent comes before what it still holds.
	if err := eachInTransit(shards, s.deliver); err != nil {
		return err
	}
	for _, j := range journeys {
		if err := s.copyQueues(j); err != nil {
			return err
		}
	}
	return nil
}

func (s *sessions) findPlaces(shards []*shard) error {
	for _, each := range shards {
		s.keys[each] = make(map[session.Key]session.Key)
		for _, saved := range each.sessions {
			s.addPlace(&place{Saved: saved, shard: each})
		}
	}
	return eachInTransit(shards, func(_ *shard, frame session.Entry) error {
		saved, err := handedOver(frame, s.out)
		if saved != nil {
			s.addPlace(&place{Saved: saved})
		}
		return err
	})
}

func (s *sessions) addPlace(p *place) {
	j := s.journeys[p.id().Base()]
	if j == nil {
		j = new(journey)
		s.journeys[p.id().Base()] = j
	}
	j.places = append(j.places, p)
	slices.SortFunc(j.places, func(a, b *place) int { return cmp.Compare(a.id().Moves, b.id().Moves) })
}

// begin gives a session that has not ended its key in the new store.
func (s *sessions) begin(j *journey) {
	if j.last().isStub() {
		return
	}
	j.merged = j.last().Session.Transplant(s.out.nextKey())
	j.merged.SessionID, j.merged.Move, j.merged.Replaces, j.merged.Routed = session.ID{}, nil, 0, nil
	s.routed.add(j.last())
	for _, p := range j.places {
		if p.shard != nil {
			s.keys[p.shard][p.Session.Key] = j.merged.Key
		}
	}
}

// writeState writes all of a session but its queue.
func (s *sessions) writeState(j *journey) error {
	merged, last, batch := j.merged, j.last(), s.out.batch
	if merged == nil {
		return nil
	}
	// A broker that starts gives what a successor has inherited back to the session that it came
	// from, which may have been a stub by now.
	for _, flight := range merged.Window.Flights() {
		if flight.Loan != nil {
			flight.Loan.Origin = s.keys[cmp.Or(j.client, last).shard][flight.Loan.Origin]
		}
	}
	// The retained messages come from several shards, so their numbers no longer tell which of
	// them a subscription has had as live messages.
	for i := range merged.Replays {
		merged.Replays[i].Before = math.MaxUint64
	}
	batch.PutRecord(merged.Key, &merged.Record, last.Standing)
	for _, subscription := range last.Subscriptions {
		batch.PutSubscription(merged.Key, subscription)
	}
	bytes := merged.Window.Bytes() + recordBytes*int64(1+len(last.Subscriptions))
	if in := merged.Inbound; in != nil {
		in.Save(batch, merged.Key)
		for _, held := range in.Held() {
			bytes += held.Size()
		}
	}
	return s.out.touch(merged, bytes)
}

// deliver queues a message in transit for the sessions that it would have reached.
func (s *sessions) deliver(to *shard, frame session.Entry) error {
	recipients, err := recipientsOf(frame)
	addresses := slices.Concat(recipients.Addresses, s.routed.fanOut(to.Shard(), &recipients.FanOut, frame.Message))
	if len(addresses) > 1 && !frame.Message.Shared { // The sender stored it for one queue.
		shared := *frame.Message
		shared.Shared, frame.Message = true, &shared
	}
	for i := 0; i < len(addresses) && err == nil; i++ {
		a := &addresses[i]
		a.Entry.Message = frame.Message
		switch j := s.journeys[a.Session.Base()]; {
		case a.Entry.QoS == 0: // It is never stored.
		case j == nil || j.merged == nil:
			err = s.leave(a.Entry)
		case a.Earlier:
			j.passOn(a.Session, a.Entry)
			err = s.out.touch(j.merged, frame.Message.Size())
		default:
			j.arrive(a.Session, a.Entry)
			err = s.out.touch(j.merged, frame.Message.Size())
		}
	}
	return err
}

func (s *sessions) copyQueues(j *journey) error {
	for _, p := range j.places {
		if p.shard == nil {
			continue
		}
		err := p.shard.eachQueued(&p.Session, func(entry session.Entry) error {
			if j.merged == nil {
				return s.leave(entry)
			}
			j.keep(p, entry)
			return s.out.touch(j.merged, entry.Message.Size())
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// leave takes a message for a session that has ended, or that no store keeps.
func (s *sessions) leave(entry session.Entry) error {
	if !entry.Shared() {
		return nil
	}
	if s.leftovers == nil {
		s.leftovers = &session.Session{Key: s.out.nextKey(), Record: session.Record{Ended: true}}
		s.out.batch.PutRecord(s.leftovers.Key, &s.leftovers.Record, nil)
	}
	s.leftovers.Queue.Push(&entry)
	return s.out.touch(s.leftovers, entry.Message.Size())
}
