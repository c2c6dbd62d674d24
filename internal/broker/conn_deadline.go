package broker

import (
	"cmp"
	"time"

	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// idleCheck is how often a connection with no keep-alive is looked at.
const idleCheck = time.Minute

// due ends a connection that has run out of time, or sets its timer anew. Traffic
// only notes when it came, and so never touches the timers.
func (c *Conn) due(w *Worker) {
	if c.phase == closed {
		return
	}
	if resumeAt := message.Time(c.resumeAt.Load()); resumeAt.Passed(w.now) {
		c.resumeAt.Store(0)
		c.link.Resume()
	}
	next, overdue := c.nextDeadline(w)
	if overdue == errStalledPacket {
		w.broker.memory.Count(memory.Closed, 1)
	}
	if overdue != nil {
		c.Disconnect(w, ByFailure, overdue)
		return
	}
	if c.client != nil {
		c.client.Shrink()
	}
	w.broker.timers.Set(&c.timer, next)
}

func (c *Conn) nextDeadline(w *Worker) (message.Time, *packet.Error) {
	switch {
	case c.partial.lease != nil && c.partial.lease.Ended():
		return 0, errStalledPacket
	case c.phase == arriving && c.deadline.Passed(w.now):
		return 0, packet.Errorf(packet.ServerBusy, "CONNECT was not complete within the limit of %s",
			w.broker.settings.Limits.ConnectTimeout)
	case c.phase == arriving:
		return message.Earliest(c.deadline, message.Time(c.resumeAt.Load())), nil
	case c.deadline.Passed(w.now):
		return 0, packet.Errorf(packet.MaximumConnectTime, "the login has expired")
	}

	silentUntil := w.now.Add(idleCheck)
	if c.keepAlive > 0 { // [MQTT-3.1.2-22]
		heardAt := cmp.Or(message.Time(c.heardAt.Load()), w.now)
		if silentUntil = heardAt.Add(time.Duration(c.keepAlive) * time.Second * 3 / 2); silentUntil.Passed(w.now) {
			return 0, packet.Errorf(packet.KeepAliveTimeout, "nothing came within one and a half times the keep-alive of %d s", c.keepAlive)
		}
	}
	arrivesBy, overdue := c.partialDeadline(w)
	if overdue != nil {
		return 0, overdue
	}
	stallsAt, limit := c.client.stallDeadline(w)
	if stallsAt.Passed(w.now) {
		return 0, packet.Errorf(packet.QuotaExceeded, "nothing was acknowledged within the stall limit of %s", limit)
	}
	next := message.Earliest(silentUntil, message.Earliest(stallsAt, arrivesBy))
	return message.Earliest(next, message.Earliest(c.deadline, message.Time(c.resumeAt.Load()))), nil
}

// watch sets the timer after a change to the connection's deadlines.
func (c *Conn) watch(w *Worker) {
	next, overdue := c.nextDeadline(w)
	if overdue != nil {
		next = w.now
	}
	w.broker.timers.Set(&c.timer, next)
}
