package bridge

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// requests are what a link asks of the other side for itself: its subscriptions, and to publish its state.
type requests struct {
	// kept is set if the other side is known to have the subscriptions already.
	kept bool
	// asked has the filter of each SUBSCRIBE that has no answer yet.
	asked map[uint16]string
	// refused are the filters to ask for again, at retryAt, and problem says why.
	refused []string
	retries int
	retryAt time.Time
	problem string

	// stateID is the packet id of the state's PUBLISH, until that is answered.
	stateID uint16
	// stateDue is set until that is sent, and mayBeFull until an exchange of QoS 2 has ended on this link.
	stateDue, mayBeFull bool
	// established is set once the first requests are answered. Only then are messages sent.
	established bool
}

func (l *link) beginRequests() {
	r, version := &l.requests, l.hello.Version
	r.asked = make(map[uint16]string)
	// MQTT 3.1 does not say.
	resumed := l.answer.SessionPresent || version == packet.V31 && !l.hello.CleanStart
	if !resumed {
		l.port.ForgetReceived()
		clear(l.received)
	}
	// A broker that has lost the session is likely to have lost its retained messages too.
	l.port.CatchUp(!resumed && !l.hello.CleanStart && l.port.Endpoint().SentUntil != 0)

	wanted, ever := l.remoteSubscriptions(), everySubscription(slices.Concat(l.Definition.Topics, l.Former), incoming)
	ids := l.port.SparePacketIDs(len(ever) + 1)
	// In MQTT 3, subscribing again brings all retained messages again.
	if !r.kept || version == packet.V5 {
		l.subscribe(slices.Sorted(maps.Keys(wanted)), ids)
	}
	spare := ids[len(wanted):]
	for filter := range ever {
		if _, still := wanted[filter]; !still && resumed && !r.kept {
			l.socket.Out, spare = (&packet.Unsubscribe{PacketID: spare[0], Filters: []string{filter}}).Append(l.socket.Out, version), spare[1:]
		}
	}
	r.stateDue, r.mayBeFull = l.hello.Will != nil, resumed && !l.answer.NoQoS1
	l.sendState(ids[len(ids)-1:])
	l.ping(time.Now())
}

// sendState publishes the state if that is due, and the other side has room for it. Messages of
// QoS 2 from the last connection may still fill its window. Mosquitto would then close this one too,
// before any of them is released, and so for ever. The packet id is the one in spare, or a new one.
func (l *link) sendState(spare []uint16) {
	r, o, will := &l.requests, &l.outbound, l.hello.Will
	if !r.stateDue || len(o.sent)+len(o.releasing) >= o.most || r.mayBeFull && l.port.QoS2InFlight() >= min(o.most, o.mostQoS2) {
		return
	}
	state := packet.Publish{Topic: will.Topic, Payload: stateOf(true), Retain: will.Retain && !l.answer.NoRetain}
	if r.stateDue = false; !l.answer.NoQoS1 {
		if spare == nil {
			spare = l.port.SparePacketIDs(1)
		}
		state.QoS, state.PacketID, r.stateID = 1, spare[0], spare[0]
	}
	l.socket.Out = state.Append(l.socket.Out, l.hello.Version)
}

// subscribe puts each filter in a packet of its own, since some brokers take only a few in one.
func (l *link) subscribe(filters []string, ids []uint16) {
	wanted := l.remoteSubscriptions()
	for i, filter := range filters {
		request := packet.Subscribe{PacketID: ids[i], Requests: []packet.Request{{Filter: filter, Options: wanted[filter]}}}
		l.socket.Out, l.requests.asked[ids[i]] = request.Append(l.socket.Out, l.hello.Version), filter
	}
}

// repeatRequests sends those that are due again.
func (l *link) repeatRequests(now time.Time) {
	r := &l.requests
	if len(r.refused) > 0 && len(r.asked) == 0 && now.After(r.retryAt) {
		l.subscribe(r.refused, l.port.SparePacketIDs(len(r.refused)))
		r.refused, r.retries = nil, r.retries+1
	}
}

func (l *link) onFilterAck(frame packet.Frame) error {
	r := &l.requests
	answer, err := packet.DecodeFilterAck(frame, l.hello.Version)
	filter, asked := r.asked[answer.PacketID]
	switch {
	case err != nil || !asked || answer.Type != packet.TypeSuback:
		return err
	case len(answer.Reasons) != 1:
		return errors.New("the other side's SUBACK does not answer the one filter")
	}
	was := r.problem
	if delete(r.asked, answer.PacketID); answer.Reasons[0].Failed() {
		r.refused, r.retryAt = append(r.refused, filter), time.Now().Add(max(l.Backoff(r.retries+1), time.Second))
		r.problem = told(fmt.Sprintf("the other side refuses the filter %.200q", filter), answer.Reasons[0], "").Error()
	} else if len(r.asked)+len(r.refused) == 0 {
		r.problem = ""
	}
	if was == "" && r.problem != "" {
		l.log.Warn("a bridge gets no messages of a filter", "cause", r.problem)
	}
	if l.establish(); r.established && r.problem != was {
		l.describe()
	}
	return nil
}

// establish lets the messages go, once the first requests are answered.
func (l *link) establish() {
	r := &l.requests
	if len(r.asked)+len(r.refused) == 0 && l.pings.answered > 0 {
		l.subscribedAt = l.address
	}
	if r.established || len(r.asked) > 0 || !l.pinged() {
		return
	}
	if r.established, l.down = true, false; l.next == 0 {
		l.returns = 0
	}
	l.describe()
	l.announce(true)
	l.log.Info("a bridge is connected", "url", l.remote.At(l.address), "mqtt", l.hello.Version.String(), "resumed", l.answer.SessionPresent,
		"max-in-flight", l.outbound.most)
}
