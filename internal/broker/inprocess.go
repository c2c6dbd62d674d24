package broker

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
	"github.com/heirmq/heirmq/internal/broker/trace"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// An in-process connection is a subscriber inside this process, such as an event stream
// or a connector. It takes MQTT 5 packets, so its output is held, paced and traced
// like a socket's. But it sends none: it calls the methods below. And every delivery, at
// QoS 0 too, goes into the window and has a position there, which a restart keeps.
// A bridge's differs in both; see bridge.go.

// An InProcessLink is the link of such a connection.
type InProcessLink interface {
	Link
	// End is called once, under the exclusive state lock, when the connection closes.
	// The fault is nil unless that is the broker's decision.
	End(fault *packet.Error)
}

const (
	// PositionProperty is the last user property of each PUBLISH to such a connection.
	PositionProperty = packet.ReservedPrefix + "position"
	// positionBytes is more than its size.
	positionBytes = 64
	// maxInProcessWindow leaves packet ids free, which a window needs.
	maxInProcessWindow = 65_000
)

// AcceptInProcess begins one, under the exclusive state lock. Its owner then takes the steps
// of a CONNECT: Claim, Admit, Fetch, Attach and EndClaim. Those that return ErrPaused are
// taken again once the link has been resumed.
func (w *Worker) AcceptInProcess(link InProcessLink, peer Peer, clientID string, identity auth.Identity) *Conn {
	c := w.accept(link, peer, true)
	c.login = &login{clientID: clientID, identity: identity}
	return c
}

// Attach gives the connection its session, with room for a window of deliveries.
func (c *Conn) Attach(w *Worker, request *packet.Connect, window int) (_ *Session, resumed bool) {
	old := w.broker.Find(c.login.clientID)
	resumed = old != nil && w.resumes(old, request)
	c.version, c.maxPacketSize, c.numbered = packet.V5, packet.MaxSize-positionBytes, !request.Bridge
	c.connect(w, request)
	c.keepAlive, c.receiveMaximum, c.maxInFlight = 0, 0, uint16(min(max(window, 1), maxInProcessWindow))
	if request.Bridge { // which holds several times its window, in copies
		c.windowMiB = uint8(min(max(int64(w.limit)/64>>20, 1), int64(c.windowMiB)))
	}
	c.watch(w)

	s := c.client
	if !resumed && !request.CleanStart {
		// So a position that a client has kept from an earlier session is below all of this one's.
		s.Window.StartAt(uint64(w.now) / uint64(time.Microsecond))
	}
	// A restart may leave of an inherited message a packet id that waits for a PUBCOMP.
	for i := s.Window.Len() - 1; i >= 0 && c.numbered; i-- {
		if s.Window.Flights()[i].Released() {
			s.Window.Remove(i)
			s.Touch(w)
		}
	}
	return s, resumed
}

// CheckFilters tries filters for a client with some rights, and changes no session.
func (w *Worker) CheckFilters(rights *auth.Rights, filters []string) *packet.Error {
	trial := Subscriber{rights: rights}
	for _, filter := range filters {
		s, _, refusal := trial.admitSubscription(w, session.Subscription{Filter: filter})
		if refusal != nil {
			return packet.Errorf(refusal.Reason, "filter %.200q: %s", filter, refusal.Cause)
		}
		if trial.Listed(filter) == nil {
			trial.subscriptions.Add(s)
		}
	}
	return nil
}

// ownSuback stands for the answer to a SUBSCRIBE that was never sent.
var ownSuback = packet.FilterAck{Type: packet.TypeSuback, PacketID: 1, Reasons: []packet.Reason{1}}

// SetFilters gives the connection's session exactly the filters that CheckFilters has passed,
// with their options.
func (c *Conn) SetFilters(w *Worker, filters map[string]packet.Options) {
	client := c.client
	changed, termsChanged := false, false
	for _, s := range client.subscriptions.Sorted() {
		if _, wanted := filters[s.Filter]; !wanted {
			w.unsubscribe(s, true)
			changed, termsChanged = true, termsChanged || s.Request != nil
		}
	}
	var requests []*Subscription
	for _, heirPass := range []bool{true, false} { // as in a SUBSCRIBE
		st := client.Stance(w)
		for _, filter := range slices.Sorted(maps.Keys(filters)) {
			asked, old := session.Subscription{Filter: filter, Options: filters[filter]}, client.Listed(filter)
			if old != nil {
				asked.RetainHandling = old.RetainHandling
			}
			if strings.HasPrefix(filter, succession.Prefix) != heirPass || old != nil && old.Subscription == asked {
				continue
			}
			changed, asked.RetainHandling = true, packet.RetainIfNew
			if s, refusal := client.subscribe(w, asked, st); refusal == nil && heirPass {
				requests = append(requests, s)
			}
		}
	}
	if c.awaitsQueue = changed && client.Half.Client; changed {
		c.confirm(w, ownSuback, termsChanged || len(requests) > 0, requests)
	}
}

// AcknowledgeBelow acknowledges the deliveries whose positions are below end. The session is guarded.
func (c *Session) AcknowledgeBelow(w *Worker, end uint64) {
	before := c.Window.Len()
	for c.Window.Len() > 0 && c.Window.Flights()[0].Position < end {
		w.acknowledged(&c.Window.Flights()[0])
		c.Window.Remove(0)
	}
	if c.Window.Len() == before {
		return
	}
	if c.trace != nil {
		c.trace.Emit(trace.Event{Kind: "received", Packet: "PUBACK", Count: before - c.Window.Len(), Detail: fmt.Sprintf("through=%d", end-1)})
	}
	c.madeRoom(w)
}

// WindowEnd returns the position of the last delivery that a full window lets out. The
// session is guarded.
func (c *Session) WindowEnd() (position uint64, full bool) {
	if !c.windowFull() {
		return 0, false
	}
	flights := c.Window.Flights()
	return flights[min(len(flights), int(c.conn.maxInFlight))-1].Position, true
}

// number makes an entry one of QoS 1, so that it gets a position.
func (c *Session) number(w *Worker, entry *session.Entry) {
	if entry.QoS = 1; entry.Message.ID.Seq == 0 { // one of the broker's replies
		entry.Message, entry.Seq = entry.Message.Keep(w.broker.NextID()), c.Queue.TakeSeq()
	}
}

// markPosition tells the connection a flight's position. Unless it is a bridge, it learns
// that only once a crash can no longer give it to another message.
func (c *Session) markPosition(w *Worker, p *packet.Publish, flight *session.Flight) {
	mark := packet.UserProperty{Name: PositionProperty, Value: strconv.FormatUint(flight.Position, 10)}
	w.reserved = mark.Append(append(w.reserved[:0], p.Reserved...))
	if p.Reserved = w.reserved; c.durable && c.conn.numbered {
		c.conn.hold(w)
	}
}
