package broker

import (
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

const (
	// nearExpiry is how soon the first live message must expire for a sweep to
	// stop there and wait for it, rather than search the rest of the queue.
	nearExpiry = time.Hour
	// A sweep is followed by a rest, longer for a longer queue, which bounds
	// the share of the disk that sweeping can take.
	sweepRest         = time.Second
	sweepRestPerEntry = time.Millisecond
	maxSweepRest      = 10 * time.Minute
)

// startSweep begins a pass over a queue that nobody consumes, to free what has
// expired or is denied after all, and to give groups their share back. What stays
// is set aside until the pass ends.
func (c *Session) startSweep(w *Worker) {
	c.retry(w)
	c.sweeping = true
}

// retry starts the session's messages over from the oldest, for a consumer that
// may take what the last one left.
func (c *Session) retry(w *Worker) {
	c.sweeping = false
	c.Queue.Retry()
	if c.conn == nil {
		c.Window.Rewind()
	}
	c.Wake(w)
}

// giveBackFlights reports whether all that can move has moved.
func (c *Session) giveBackFlights(w *Worker) (done bool) {
	done = true
	// A client that can resume keeps what it has been sent, and a started QoS 2
	// delivery never moves to another member [MQTT-4.8.2-4] [MQTT-4.8.2-5].
	if c.Ended || c.participant != nil && c.participant.NeedsHeir() {
		c.Window.WithdrawFunc(func(flight *session.Flight) bool {
			if flight.QoS != 1 || !done {
				return false
			}
			entry := flight.Entry
			entry.Redelivered = true
			result := c.giveBack(w, &entry)
			if done = result != noRoom; result == given {
				c.Touch(w)
			}
			return result == given
		})
	}
	return done
}

func (c *Session) sweep(w *Worker) {
	if !c.giveBackFlights(w) {
		c.awaitRoom(w)
		return
	}
	for {
		entry, stored := c.Queue.Peek()
		switch {
		case stored:
			c.Fetch(w)
			return
		case entry == nil:
			c.endReview(w)
			c.endSweep(w, c.Queue.LastExpiry)
			return
		case entry.Message.Expires.Passed(w.now):
			c.Take(w)
			c.Drop(w, session.DropExpired, 1)
			continue
		case c.rejects(w, entry):
			c.dropDenied(w, entry)
			c.Take(w)
			continue
		}
		switch result := c.giveBack(w, entry); {
		case result == given:
			c.Take(w)
		case result == noRoom:
			c.awaitRoom(w)
			return
		case c.dissolving:
			c.Take(w)
			c.Drop(w, session.DropSessionEnded, 1)
		case c.Queue.AsideLen() == 0 && !c.Queue.Shared && !c.reviewing(w) && entry.Message.Expires.Passed(w.now.Add(nearExpiry)):
			c.endSweep(w, entry.Message.Expires)
			return
		default:
			c.Queue.SetAside()
			c.Touch(w)
		}
	}
}

func (c *Session) restAfterPass() time.Duration {
	return min(sweepRest+sweepRestPerEntry*time.Duration(c.Queue.Len()), maxSweepRest)
}

// endSweep plans the next sweep for when a message that is left expires.
func (c *Session) endSweep(w *Worker, expiry message.Time) {
	c.sweeping = false
	c.Queue.Retry()
	c.Queue.FirstExpiry = 0
	if expiry > w.now && c.Queue.Len() > 0 {
		c.Queue.FirstExpiry = max(expiry, w.now.Add(c.restAfterPass()))
	}
	next := c.Queue.FirstExpiry
	if c.dissolving {
		next = w.now
	}
	w.broker.timers.Advance(&c.timer, next)
}
