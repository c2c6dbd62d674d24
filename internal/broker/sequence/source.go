package sequence

import (
	"slices"
	"time"
)

// SourceState is what a Source needs to go on after a restart. Its JSON form is stored.
type SourceState struct {
	// ID names the sequence; empty if there is none.
	ID string `json:"id,omitempty"`
	// First is the position of number 1, and Next the first that is not acknowledged.
	First uint64 `json:"first,omitempty"`
	Next  uint64 `json:"next,omitempty"`
	// Closed is set once nothing more may be sent in it.
	Closed bool `json:"closed,omitempty"`
	// Trials are a Serial's.
	Trials Trials `json:"trials,omitzero"`
	// Verdicts outlast a sequence. Whoever stores the state fills them in.
	Verdicts Verdicts `json:"verdicts,omitzero"`
}

// Verdicts are what a sender remembers of its receiver's answers, to judge refusals by.
type Verdicts struct {
	// Refused is the position of the message that the last verdict refused; 0 if it accepted one.
	Refused uint64 `json:"refused,omitempty"`
	// Accepting is set if the last verdict on any other message was to accept it.
	Accepting bool `json:"accepting,omitempty"`
	// Ahead is the position of a message that was accepted while older ones still wait, or 0.
	Ahead uint64 `json:"ahead,omitempty"`
}

// Backoff is a wait that doubles from First up to Most.
type Backoff struct{ First, Most time.Duration }

// After is the wait that follows so many attempts.
func (b Backoff) After(attempts int) time.Duration {
	wait := b.First
	for ; attempts > 1 && wait > 0 && wait < b.Most; attempts-- {
		wait *= 2
	}
	return min(wait, b.Most)
}

// Numbered is a message to send.
type Numbered[T any] struct {
	Number uint64
	Item   T
	// Attempts counts how often it has been sent in this sequence.
	Attempts int
}

// A Source is the sending end. Its messages come with positions that outlast a
// restart, and a number is a position less a constant, so a message that is sent
// again has the number that it had. Where the positions have a hole the sequence
// ends, and so its receiver never waits for a number that will not come.
type Source[T any] struct {
	state   SourceState
	backoff Backoff
	waiting []outgoing[T]
	// carried is how many messages at the front of waiting belong to the present sequence.
	carried int
}

type outgoing[T any] struct {
	item         T
	position     uint64
	attempts     int
	resendAt     time.Time
	acknowledged bool // behind one that is not
	refused      bool
}

// NewSource goes on from a state, which may be zero.
func NewSource[T any](state SourceState, backoff Backoff) *Source[T] {
	return &Source[T]{state: state, backoff: backoff}
}

// State returns what must be stored, in the same commit that removes the messages that
// have been acknowledged.
func (s *Source[T]) State() SourceState { return s.state }

// Len counts the messages that it holds.
func (s *Source[T]) Len() int { return len(s.waiting) }

// Span returns the positions of the first and the last message that it holds, or zeros.
func (s *Source[T]) Span() (first, last uint64) {
	if len(s.waiting) == 0 {
		return 0, 0
	}
	return s.waiting[0].position, s.waiting[len(s.waiting)-1].position
}

// Add takes a message whose position is above all that it holds.
func (s *Source[T]) Add(position uint64, item T) {
	s.waiting = append(s.waiting, outgoing[T]{item: item, position: position})
	s.carry()
}

func (s *Source[T]) carry() {
	for s.state.ID != "" && s.carried < len(s.waiting) && s.waiting[s.carried].position == s.state.Next+uint64(s.carried) {
		s.carried++
	}
}

func (s *Source[T]) number(index int) uint64 { return s.waiting[index].position - s.state.First + 1 }

// NeedsSequence reports whether the oldest message must wait for Begin.
func (s *Source[T]) NeedsSequence() bool { return len(s.waiting) > 0 && s.carried == 0 }

// Begin starts a sequence, whose number 1 is the oldest message. The new state
// must be stored before that is sent.
func (s *Source[T]) Begin(id string) {
	if s.Abandon(); len(s.waiting) > 0 {
		s.state.Next = s.waiting[0].position
	}
	s.state.ID, s.state.First = id, s.state.Next
	s.carry()
}

// Close ends the sending. Acknowledgements still count, until Abandon.
func (s *Source[T]) Close() { s.state.Closed = s.state.ID != "" }

// Abandon gives up the sequence. Every message from its first gap on is sent again in the
// next sequence, since a receiver may discard what it has acknowledged behind a gap.
func (s *Source[T]) Abandon() {
	for i, o := range s.waiting[:s.carried] {
		s.waiting[i] = outgoing[T]{item: o.item, position: o.position}
	}
	s.state, s.carried = SourceState{Next: s.state.Next}, 0
}

// sendable is the messages that may be sent now or later, and some that are acknowledged.
func (s *Source[T]) sendable() []outgoing[T] {
	if s.state.Closed {
		return nil
	}
	return s.waiting[:s.carried]
}

// Due returns the lowest message that is unsent, or that it is time to send again.
func (s *Source[T]) Due(now time.Time) (_ Numbered[T], found bool) {
	sendable := s.sendable()
	for i := range sendable {
		if o := &sendable[i]; !o.acknowledged && !o.resendAt.After(now) {
			return Numbered[T]{Number: s.number(i), Item: o.item, Attempts: o.attempts}, true
		}
	}
	return Numbered[T]{}, false
}

// NextDue is when Due next has a message, if it will without another event.
func (s *Source[T]) NextDue() (at time.Time, found bool) {
	sendable := s.sendable()
	for i := range sendable {
		if o := &sendable[i]; !o.acknowledged && (!found || o.resendAt.Before(at)) {
			at, found = o.resendAt, true
		}
	}
	return at, found
}

// Sent notes an attempt, whatever came of it.
func (s *Source[T]) Sent(number uint64, now time.Time) {
	if s.carried == 0 {
		return
	}
	if index := number - s.number(0); index < uint64(s.carried) {
		o := &s.waiting[index]
		o.attempts++
		o.resendAt = now.Add(s.backoff.After(o.attempts))
	}
}

// Refuse notes that the receiver has turned a message down, and has not had it before. No
// acknowledgement then counts for it: some receivers note a number before they look at its
// message. It closes the sequence, since they would also take it for a repeat.
func (s *Source[T]) Refuse(number uint64) {
	if s.Close(); s.carried > 0 && number-s.number(0) < uint64(s.carried) {
		s.waiting[number-s.number(0)].refused = true
	}
}

// Unacknowledged counts the messages that have been sent, and are still owed an answer.
func (s *Source[T]) Unacknowledged() (count int) {
	for i := range s.carried {
		if o := &s.waiting[i]; o.attempts > 0 && !o.acknowledged {
			count++
		}
	}
	return count
}

// LastSent is the highest number that is known to have been sent; 0 if none.
func (s *Source[T]) LastSent() uint64 {
	for i := s.carried - 1; i >= 0; i-- {
		if o := &s.waiting[i]; o.attempts > 0 || o.acknowledged {
			return s.number(i)
		}
	}
	if s.state.ID == "" {
		return 0
	}
	return s.state.Next - s.state.First
}

// Acknowledge applies the ranges that the receiver has acknowledged, and reports whether
// the state has changed. In an open sequence it ignores the acknowledgement of a message
// that has not been sent since NewSource: to send it again costs little, and a receiver
// that claims too much then loses nothing. In a closed sequence nothing can be sent again,
// so there the acknowledgement counts.
func (s *Source[T]) Acknowledge(ranges Ranges) (advanced bool) {
	for i := range s.carried {
		if o := &s.waiting[i]; (o.attempts > 0 || s.state.Closed) && !o.refused && ranges.Contains(s.number(i)) {
			o.acknowledged = true
		}
	}
	done := slices.IndexFunc(s.waiting, func(o outgoing[T]) bool { return !o.acknowledged })
	if done < 0 {
		done = len(s.waiting)
	}
	clear(s.waiting[:done])
	s.waiting, s.carried = s.waiting[done:], s.carried-done
	s.state.Next += uint64(done)
	return done > 0
}
