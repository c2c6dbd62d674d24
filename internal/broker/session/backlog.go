package session

import (
	"iter"

	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// OwnFlights lists its own messages that are sent and not acknowledged.
func (s *Session) OwnFlights() iter.Seq[*Flight] {
	return func(yield func(*Flight) bool) {
		flights := s.Window.Flights()
		for i := range flights {
			if flight := &flights[i]; !flight.Released() && flight.Loan == nil && !yield(flight) {
				return
			}
		}
	}
}

// Owed counts its own QoS 1 and 2 messages that are not acknowledged.
func (s *Session) Owed() int {
	count := s.Queue.Len()
	for range s.OwnFlights() {
		count++
	}
	return count
}

// WaitingSince is when the oldest message in its queue or its window was published, or zero.
// It leaves out retained ones, which may have been published long before they were asked for.
func (s *Session) WaitingSince() (oldest message.Time) {
	for _, l := range s.Queue.lanes {
		if l.len() > 0 {
			oldest = message.Earliest(oldest, l.since())
		}
	}
	for _, flight := range s.Window.Flights() {
		if !flight.Released() && !flight.Retain {
			oldest = message.Earliest(oldest, flight.Message.Time)
		}
	}
	return oldest
}

// HoldsShares reports whether any of the session's messages may be a group's.
func (s *Session) HoldsShares() bool {
	if s.Queue.Shared && s.Queue.Len() > 0 {
		return true
	}
	for _, flight := range s.Window.Flights() {
		if flight.Shared() {
			return true
		}
	}
	return false
}

// ReleaseReplays starts those that wait, up to a message number.
func (s *Session) ReleaseReplays(before uint64) (released bool) {
	for i := range s.Replays {
		if replay := &s.Replays[i]; replay.Before == 0 {
			replay.Before, released = before, true
		}
	}
	return released
}

// WithdrawNewerFlights appends the messages from a Seq on that an offline client has in flight,
// and takes them out of its window. It is sent its window before its queue, so left there they
// would overtake older ones that come back to the queue. Those at QoS 2 stay all the same: under
// another packet id, the client would take them for new messages.
func (s *Session) WithdrawNewerFlights(from uint64, entries []Entry) []Entry {
	s.Window.WithdrawFunc(func(flight *Flight) bool {
		newer := flight.Loan == nil && flight.QoS == 1 && flight.Seq >= from
		if newer {
			flight.Redelivered = true
			entries = append(entries, flight.Entry)
		}
		return newer
	})
	return entries
}
