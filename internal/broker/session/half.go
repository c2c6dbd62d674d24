package session

import "math"

// A Half marks one of the two sessions into which a session is split while its client is
// connected to one node and its successor to another. It is zero for a whole session.
type Half struct {
	// Queue is set for the original, which keeps the queue and is routed the messages.
	Queue bool `json:"queue,omitempty"`
	// Client is set for the new one, which has the connection, the will and the packet ids.
	Client bool `json:"client,omitempty"`
	// Other is the other half's first id.
	Other ID `json:"other"`
}

// Split reports whether it marks either half.
func (h Half) Split() bool { return h.Queue || h.Client }

// TakeClient takes from the other half all that goes with the connection. The session's own
// window must be empty, in the store too. The other then has no will, and does not expire.
func (s *Session) TakeClient(from *Session) {
	s.User, s.ExpirySeconds, s.OfflineSince, s.Will = from.User, from.ExpirySeconds, from.OfflineSince, from.Will
	s.Listener, s.Claimed = from.Listener, from.Claimed
	s.Lost, s.PassingTags, s.Ended = from.Lost, from.PassingTags, from.Ended
	from.ExpirySeconds, from.Will, from.PassingTags = NeverExpires, nil, false

	old := &from.Window
	s.Window = Window{flights: old.flights, cursor: old.cursor, bytes: old.bytes, nextPosition: old.nextPosition, isolation: old.isolation}
	*old = Window{nextPosition: old.nextPosition, runs: old.runs} // its next Save deletes the runs
	s.received, from.received = from.received, nil
	if !from.Half.Client {
		return
	}
	for reason, count := range from.Drops.All() {
		s.Drops.Add(reason, count)
	}
	for _, r := range from.Replays { // an event stream sets its filters as it resumes, split or not
		s.Replays = append(s.Replays, Replay{Filter: r.Filter, From: r.From, Before: math.MaxUint64, At: s.Queue.TakeSeq()})
	}
}
