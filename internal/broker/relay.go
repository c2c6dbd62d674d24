package broker

import (
	"slices"
	"strconv"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/refuse"
	"github.com/heirmq/heirmq/internal/mqtt/message"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// A connection relays if a HeirMQ's bridge is at its other end, whether that is this broker's own
// or another's. Two rules hold for it, and for no other client.
//
// Its messages list the brokers that have sent them on. One that has left this broker before has
// gone round a ring, and goes no further. The list stays with a message as its first property,
// which no other receiver sees.
//
// And once a message has been refused for a cause that may pass, so are all behind it, until the
// bridge starts again from that one. Otherwise they would overtake it.

// maxViaBytes is room for 64 brokers. It also ends a loop through brokers that keep changing their names.
const maxViaBytes = 64 * 17

func asksToRelay(request *packet.Connect) bool {
	return slices.ContainsFunc(request.UserProperties, isBridgeProperty)
}

// agreeToRelay also gives the bridge, which speaks for a whole site, a larger window than a client's,
// unless an operator has made that one small.
func agreeToRelay(answer *packet.Connack) {
	const usual, bridges = 1024, 16384
	if answer.UserProperties = []packet.UserProperty{{Name: packet.BridgeProperty, Value: "1"}}; answer.ReceiveMaximum >= usual {
		answer.ReceiveMaximum = max(answer.ReceiveMaximum, bridges)
	}
}

func isBridgeProperty(property packet.UserProperty) bool {
	return property.Name == packet.BridgeProperty
}

// Site names this broker in those lists. All nodes of a cluster have the same. It needs the state
// lock, and a node that serves.
func (b *Broker) Site() string {
	if b.cluster != nil {
		return strconv.FormatUint(b.cluster.ID(), 16)
	}
	return b.site
}

// readRelayed returns the list of the incoming message.
func (c *Conn) readRelayed(w *Worker) (via string) {
	for property := range packet.UserProperties(w.incoming.Reserved) {
		switch property.Name {
		case packet.ViaProperty:
			via = property.Value
		case packet.AgainProperty:
			c.refusing = refuse.None
		}
	}
	return via
}

// checkRelayed gives a borrowed message its list, or says why it goes no further.
func (c *Conn) checkRelayed(w *Worker, m *message.Message, via string) refuse.Reason {
	// The last is the sender, which is this broker itself if a bridge only renames its topics.
	earlier := via[:strings.LastIndexByte(via, ',')+1]
	switch {
	case c.refusing != refuse.None && m.QoS > 0:
		return c.refusing
	case len(via) > maxViaBytes || slices.Contains(strings.Split(earlier, ","), w.broker.site):
		return refuse.Looped
	case via != "":
		w.properties = append(packet.AppendVia(w.properties[:0], nil, via), m.Properties...)
		m.Properties = w.properties
	}
	return refuse.None
}

// relayedReason is the code with which a bridge is told of a refusal.
func (c *Conn) relayedReason(why refuse.Reason) packet.Reason {
	if why.Lasts() {
		return why.Fault().Reason
	}
	c.refusing = why
	return packet.QuotaExceeded
}

// markVia adds this broker to the list of a message that leaves it.
func (c *Conn) markVia(w *Worker, p *packet.Publish) {
	unmarked := p.Reserved
	w.via = packet.AppendVia(append(w.via[:0], unmarked...), p.Via, w.broker.site)
	if p.Reserved = w.via; !c.accepts(p) {
		p.Reserved = unmarked // a mark is not worth the message
	}
}
