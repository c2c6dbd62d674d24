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
// expired and to give groups their share back. What stays is set aside until
// the pass ends.
func (w *Worker) startSweep(c *client) {
	w.retry(c)
	c.sweeping = true
}

// retry starts the session's messages over from the oldest, for a consumer that
// may take what the last one left.
func (w *Worker) retry(c *client) {
	c.sweeping = false
	c.Queue.Retry()
	if c.conn == nil {
		c.Window.Rewind()
	}
	w.wake(c)
}

// giveBackFlights reports whether all that can move has moved.
func (w *Worker) giveBackFlights(c *client) (done bool) {
	done = true
	// A client that can resume keeps what it has been sent, and a started QoS 2
	// delivery never moves to another member [MQTT-4.8.2-4] [MQTT-4.8.2-5].
	if c.Ended || c.party != nil && c.party.NeedsHeir() {
		c.Window.WithdrawFunc(func(flight *session.Flight) bool {
			if flight.QoS != 1 || !done {
				return false
			}
			entry := flight.Entry
			entry.Redelivered = true
			result := w.giveBack(c, &entry)
			if done = result != noRoom; result == given {
				w.touch(c)
			}
			return result == given
		})
	}
	return done
}

func (w *Worker) sweep(c *client) {
	if !w.giveBackFlights(c) {
		w.awaitRoom(c)
		return
	}
	for {
		entry, stored := c.Queue.Peek()
		switch {
		case stored:
			w.fetch(c, false)
			return
		case entry == nil:
			w.endSweep(c, c.Queue.LastExpiry)
			return
		case entry.Message.Expires.Passed(w.now):
			w.take(c)
			w.drop(c, session.DropExpired, 1)
			continue
		}
		switch result := w.giveBack(c, entry); {
		case result == given:
			w.take(c)
		case result == noRoom:
			w.awaitRoom(c)
			return
		case c.dissolving:
			w.take(c)
			w.drop(c, session.DropSessionEnded, 1)
		case c.Queue.AsideLen() == 0 && !c.Queue.Shared && entry.Message.Expires.Passed(w.now.Add(nearExpiry)):
			w.endSweep(c, entry.Message.Expires)
			return
		default:
			c.Queue.SetAside()
			w.touch(c)
		}
	}
}

func (c *client) restAfterPass() time.Duration {
	return min(sweepRest+sweepRestPerEntry*time.Duration(c.Queue.Len()), maxSweepRest)
}

// endSweep plans the next sweep for when a message that is left expires.
func (w *Worker) endSweep(c *client, expiry message.Time) {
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
	w.broker.timers.advance(&c.timer, next)
}
