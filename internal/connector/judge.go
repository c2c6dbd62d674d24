package connector

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/sequence"
)

// A judge tells a message that an endpoint will never take from an endpoint that takes
// nothing. It does no I/O and reads no clock, and it knows messages by their positions,
// which are never 0.
//
// Only the oldest message is a suspect. Once it is exhausted, which is to say refused
// max-deliveries times, it is parked on one of three proofs that the endpoint takes others:
//
//   - The message behind it is tried straight after the refusal that exhausted it, and accepted.
//   - It is refused again after a message behind it has been accepted.
//   - Nothing waits behind it, and the last verdict on any other message was to accept it.
//
// A sweep tries the messages behind the suspect, in order and once each, until one is
// accepted. An endpoint that recovers during a sweep gets one message ahead of its turn.
// So sweeps that find nothing are spaced out, while each reaches further than the last
// to get past a long run of bad messages.
type judge struct {
	sequence.Verdicts
	hearing hearing
}

// A hearing is what is known of one suspect. It is not stored.
type hearing struct {
	suspect uint64
	// refusals counts them all, and pastLimit those that left it exhausted.
	refusals, pastLimit int
	// trials are what is left of the sweep under way, and tried counts those refused in it.
	trials []uint64
	tried  int
	// sweeps counts those in which a trial was refused.
	sweeps    int
	nextSweep time.Time
}

const (
	// firstReach is how many messages the first sweep may try.
	firstReach  = 4
	maxSweepGap = 10 * time.Minute
)

// sweepGap is the time to the next sweep, for each refused trial of the last.
var sweepGap = sequence.Backoff{First: time.Second, Most: 8 * time.Second}

// A ruling is what follows a refusal.
type ruling int

const (
	// goOn: make the next call at once.
	goOn ruling = iota
	// park: park the message, and go on.
	park
	// tryAgain: back off; the message has deliveries left.
	tryAgain
	// undecided: back off; the fault may be the endpoint's.
	undecided
)

// trial returns the message to call with in place of the oldest, or 0.
func (j *judge) trial() uint64 {
	if len(j.hearing.trials) == 0 {
		return 0
	}
	return j.hearing.trials[0]
}

// refused takes an answer that blames a message. Waiting are the messages that the endpoint
// has not accepted, the oldest first.
func (j *judge) refused(position uint64, exhausted bool, waiting []uint64, now time.Time) ruling {
	j.Accepting = j.Accepting && (j.Refused == 0 || j.Refused == position)
	j.Refused = position
	h := &j.hearing
	if position == j.trial() {
		if h.trials, h.tried = h.trials[1:], h.tried+1; len(h.trials) > 0 {
			return goOn
		}
		j.interrupt(now)
		return undecided
	}
	if len(waiting) == 0 || waiting[0] != position {
		return goOn // it has left the queue, or those before it have yet to be acknowledged
	}
	if h.suspect != position {
		*h = hearing{suspect: position}
	}
	if h.refusals++; !exhausted {
		return tryAgain
	}
	h.pastLimit++
	switch behind := waiting[1:]; {
	case position < j.Ahead, len(behind) == 0 && j.Accepting:
		return park
	case len(behind) == 0 || now.Before(h.nextSweep):
		return undecided
	default:
		reach := min(firstReach<<min(2*h.sweeps, 16), len(behind))
		h.trials = slices.Clone(behind[:reach])
		return goOn
	}
}

// accepted takes the acceptance of a message, perhaps ahead of its turn. It returns the
// message to park, or 0.
func (j *judge) accepted(position uint64, ahead bool) (guilty uint64) {
	if h := &j.hearing; position == j.trial() && h.pastLimit == 1 && h.tried == 0 {
		guilty = h.suspect
	}
	if ahead {
		j.Ahead = position
	}
	j.Accepting, j.Refused, j.hearing = true, 0, hearing{}
	return guilty
}

// caughtUp notes that nothing waits before the message that was accepted ahead of its turn.
func (j *judge) caughtUp() { j.Verdicts = sequence.Verdicts{Accepting: true} }

// interrupt ends a sweep, so the next call is with the oldest message. Every failure that
// blames no message does, since the endpoint may have changed by the next call.
func (j *judge) interrupt(now time.Time) {
	h := &j.hearing
	if h.tried > 0 {
		h.sweeps++
		h.nextSweep = now.Add(min(time.Duration(h.tried)*sweepGap.After(h.sweeps), maxSweepGap))
	}
	h.trials, h.tried = nil, 0
}
