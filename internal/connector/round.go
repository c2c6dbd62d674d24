package connector

import (
	"slices"
	"time"
)

// A round is to a [Pipeline] what the judge is to a sender that makes one call at a time: it tells
// a message that the target will never take from a target that takes nothing. It does no I/O.
//
// A round begins with a refusal, and covers the messages that were waiting then. If one of those is
// accepted, all before it that were refused for good are parked. If none is, nothing is parked, and
// after a rest the next round starts from the oldest. So no message goes ahead of its turn.
//
// A round may outlast a connection, since some targets close that when they refuse. It is then so slow
// that the target may recover within it. So it tries only a few messages, and seldom. And if one is
// accepted, those that were refused on earlier connections are parked only once they are refused again.
type round struct {
	begun bool
	// last is the position at which it ends, unless it is halted first by a refusal that is not for good.
	last   uint64
	halted bool
	// refused are the positions that have been refused for good in it, in order, and refusal is the latest of any kind.
	refused []uint64
	refusal refusal
	// outdated is set if some of those were refused on an earlier connection, and overtaken once one behind them is accepted.
	outdated, overtaken bool

	// fruitless counts the rounds since a message was accepted.
	fruitless int
	restUntil time.Time
	// tried is one above the last position that has ever been refused for good.
	tried uint64
	// proven is the position of the last message that has overtaken others.
	proven uint64
	// limit is how many messages may be under way; 0 is any number.
	limit int
}

type refusal struct {
	cause error
	// exhausted is set if the message has had max-deliveries failures.
	forGood, exhausted bool
}

// wholeRoundEvery is how often all messages are tried again, rather than only the oldest, while
// no new one comes. A window of them every few seconds would be dear on a metered link.
const wholeRoundEvery = 16

func (r *round) skips(position uint64) bool {
	_, found := slices.BinarySearch(r.refused, position)
	return found
}

func (r *round) admits(position uint64, underWay int) bool {
	return (r.limit == 0 || underWay < r.limit) && (!r.begun || !r.halted && position <= r.last)
}

// reconnect follows a new connection.
func (r *round) reconnect() {
	if len(r.refused) == 0 {
		return
	}
	reach := 0
	if r.fruitless&(r.fruitless-1) == 0 || r.fruitless%wholeRoundEvery == 0 {
		reach = firstReach * (r.fruitless + 1)
	}
	r.outdated, r.halted, r.limit = true, r.halted || len(r.refused) > reach, 1
}

// refuse takes a refusal. End is one above the position of the newest message.
func (r *round) refuse(position, end uint64, why refusal) {
	if !r.begun {
		if r.begun, r.last = true, end-1; end <= r.tried && r.fruitless%wholeRoundEvery != 0 {
			r.last = position
		}
	}
	if r.refusal = why; !why.forGood {
		r.halted = true
		return
	}
	i, _ := slices.BinarySearch(r.refused, position)
	r.refused, r.tried, r.limit = slices.Insert(r.refused, i, position), max(r.tried, position+1), 0
	if r.outdated {
		r.limit = 1
	}
}

// accept returns the messages to park.
func (r *round) accept(position uint64) (guilty []uint64) {
	if r.fruitless = 0; r.limit > 0 {
		r.limit++
	}
	if r.outdated {
		r.overtaken, r.halted, r.proven = true, true, max(r.proven, position)
	} else if r.begun {
		i, _ := slices.BinarySearch(r.refused, position)
		guilty, r.refused = r.refused[:i:i], r.refused[i:]
		r.begun = r.halted || len(r.refused) > 0
	}
	return guilty
}

// end reports whether a message has been accepted in the round, so that the next needs no rest.
func (r *round) end() (fruitful bool) {
	fruitful = r.overtaken
	if *r = (round{fruitless: r.fruitless + 1, tried: r.tried, proven: r.proven, limit: 1}); fruitful {
		r.fruitless = 0
	}
	return fruitful
}
