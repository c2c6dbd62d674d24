package broker

import (
	"math"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/retained"
	"github.com/heirmq/heirmq/internal/broker/sys"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// RetainedFor returns the index for a topic or filter. What is retained under
// $SYS is about this run of the broker, so it is kept apart and never stored.
func (b *Broker) RetainedFor(name string) *retained.Index {
	if strings.HasPrefix(name, sys.Prefix) {
		return b.sys.Retained
	}
	return b.retained
}

// announcePresence publishes that a client has come or gone. Both happen under
// the exclusive state lock, so a client's events are in order.
func (c *Conn) announcePresence(w *Worker, event, reason string) {
	name := sys.Prefix + "clients/" + sys.EscapeLevel(c.client.ClientID) + "/" + event
	if w.LookUp("", name); !w.route.Matched() || len(name) > math.MaxUint16 {
		return
	}
	payload := mustJSON(sys.Presence{Client: c.client.ClientID, User: c.client.User, Address: sys.ShowAddress(c.peer.Address), Time: sys.TimeOf(w.now), Reason: reason})
	w.announce(&message.Message{Topic: name, Payload: payload, QoS: 1}, fromClient)
}

// report publishes the statistics, and plans the next time.
func report(w *Worker) {
	if b := w.broker; b.settings.SysInterval > 0 {
		b.timers.Set(b.sysTimer, w.now.Add(b.settings.SysInterval))
		b.sys.Report(w.now, b.settings.Version, b.Totals(), func(m *message.Message) { w.announce(m, fromNode) })
	}
}
