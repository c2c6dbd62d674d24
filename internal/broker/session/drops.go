package session

import "iter"

// A DropReason says why a message did not reach a client. The numbers are stored.
type DropReason byte

// The reasons.
const (
	// DropExpired: its Message Expiry Interval passed while it waited.
	DropExpired DropReason = iota
	// DropQueueFull: it was the oldest in a queue at its limit.
	DropQueueFull
	// DropSlow: it was QoS 0, and too much QoS 0 was waiting already.
	DropSlow
	// DropOffline: it was QoS 0, and nobody was connected to take it.
	DropOffline
	// DropDenied: the client may not read its topic.
	DropDenied
	// DropTooLarge: it is over the client's Maximum Packet Size.
	DropTooLarge
	// DropSessionEnded: the session ended first.
	DropSessionEnded
	// DropPurged: an operator removed it.
	DropPurged
	// DropNotInherited: it was QoS 0, and the successor could not take it.
	DropNotInherited
	// DropControlCharacters: it is retained under a topic with control characters, which the
	// settings do not allow.
	DropControlCharacters
	// DropRefused: an MQTT 5 client refused it, and has no dead letters.
	DropRefused

	// DropReasons is the number of reasons.
	DropReasons
)

var dropNames = [DropReasons]string{
	"expired", "queue_full", "slow", "offline", "denied", "too_large", "session_ended", "purged", "not_inherited",
	"control_characters", "refused",
}

func (r DropReason) String() string { return dropNames[r] }

// Drops counts a session's dropped messages by reason. Most sessions drop
// none, and then it takes one word.
type Drops struct{ counts *[DropReasons]uint64 }

// Add counts dropped messages, and reports whether they are the first for this reason.
func (d *Drops) Add(reason DropReason, count uint64) (first bool) {
	if d.counts == nil {
		d.counts = new([DropReasons]uint64)
	}
	d.counts[reason] += count
	return d.counts[reason] == count
}

// All lists the reasons that have occurred, with their counts.
func (d Drops) All() iter.Seq2[DropReason, uint64] {
	return func(yield func(DropReason, uint64) bool) {
		if d.counts == nil {
			return
		}
		for reason, count := range d.counts {
			if count > 0 && !yield(DropReason(reason), count) {
				return
			}
		}
	}
}
