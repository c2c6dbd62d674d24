package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/connector/bridge/socket"
	"github.com/heirmq/heirmq/internal/connector/credentials"
	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

// connectTimeout bounds the dial and the handshakes, up to the CONNACK.
const connectTimeout = 20 * time.Second

var versions = map[definition.Protocol]packet.Version{definition.MQTT311: packet.V311, definition.MQTT31: packet.V31}

// hello is the CONNECT that asks for the most, without its login.
func (t *target) hello() packet.Connect {
	d := &t.Definition
	hello := packet.Connect{
		Version: cmp.Or(versions[d.Protocol], packet.V5), ClientID: t.ClientID, CleanStart: d.CleanStart,
		KeepAliveSeconds: uint16(cmp.Or(time.Duration(d.KeepAlive), definition.DefaultKeepAlive) / time.Second),
		ReceiveMaximum:   uint16(max(d.MaxInFlight, firstWindow)),
		UserProperties:   []packet.UserProperty{{Name: packet.BridgeProperty, Value: "1"}},
	}
	if hello.Bridge = hello.Version != packet.V5 && !d.PlainClient; !d.CleanStart {
		hello.SessionExpirySeconds = cmp.Or(uint32(time.Duration(d.SessionExpiry)/time.Second), session.NeverExpires)
	}
	if t.notifiesRemote() {
		hello.Will = &packet.Will{Topic: t.stateTopic(), Payload: stateOf(false), QoS: 1, Retain: !d.ClearRetain}
	}
	return hello
}

// concede gives up what a refusal is about, and reports whether that is worth another try. Only a
// refusal in words counts: a link that fails must not cost the messages their properties.
func (t *target) concede(hello *packet.Connect, reason packet.Reason) bool {
	will := hello.Will
	switch {
	case reason == packet.UnsupportedVersion && hello.Version == packet.V5 && t.Definition.Protocol == "":
		hello.Version, hello.Bridge = packet.V311, !t.Definition.PlainClient
	case reason == packet.UnsupportedVersion && hello.Bridge:
		hello.Bridge = false
	case reason == packet.RetainNotSupported && will != nil && will.Retain:
		will.Retain = false
	case reason == packet.QoSNotSupported && will != nil && will.QoS > 0:
		will.QoS = 0
	default:
		return false
	}
	return true
}

// open returns a link that the other side has accepted.
func (t *target) open(ctx context.Context, address string, hello packet.Connect) (*link, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, connectTimeout, fmt.Errorf("no answer came within %v", connectTimeout))
	defer cancel()
	limits := t.bridges.sessions.Limits()
	dialer, err := t.prepare(address, &hello)
	if err != nil {
		return nil, err
	}
	dialer.MaxPacketBytes = int(limits.MaxPacketSize)
	for subscribed := t.subscribedAt == address; ; {
		s, err := dialer.Dial(ctx, address)
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		t.subscribedAt = "" // this CONNECT may begin a session whose CONNACK never comes
		answer, rest, err := greet(ctx, s, &hello)
		if err == nil && answer.Reason == packet.Success {
			l := &link{target: t, socket: s, dialer: dialer, address: address, hello: hello, answer: answer, limits: limits}
			l.inbound, l.requests.kept = inbound{unread: rest, digests: make(map[uint16]digest)}, subscribed && answer.SessionPresent
			return l, nil
		}
		if s.Close(); err != nil {
			return nil, err
		}
		if !t.concede(&hello, answer.Reason) {
			return nil, told("the other side refused the connection", answer.Reason, answer.ReasonString)
		}
	}
}

// prepare reads the bridge's files, so that replacing one needs no reload, and adds its login to hello.
func (t *target) prepare(address string, hello *packet.Connect) (*socket.Dialer, error) {
	d := &t.Definition
	if err := t.checkAllowed(address); err != nil {
		return nil, err
	}
	password, err := credentials.Password(d.Login)
	if err != nil {
		return nil, err
	}
	hello.Username, hello.Password = cmp.Or(d.User, t.remote.Login.User), []byte(cmp.Or(password, t.remote.Login.Password))
	hello.HasUsername, hello.HasPassword = hello.Username != "", len(hello.Password) > 0
	config, err := credentials.TLS(d.TLS)
	return &socket.Dialer{Remote: t.remote, TLS: config, From: d.BindAddress}, err
}

// greet also returns the packets that have come behind the CONNACK.
func greet(ctx context.Context, s *socket.Socket, hello *packet.Connect) (answer packet.Connack, rest []packet.Frame, err error) {
	s.Out = hello.Append(s.Out)
	s.Flush()
	select {
	case <-ctx.Done():
		return answer, nil, context.Cause(ctx)
	case in := <-s.Input():
		switch {
		case errors.Is(in.Err, socket.ErrClosed) && hello.Version != packet.V5 && hello.Will != nil:
			return answer, nil, fmt.Errorf(`%w with no answer to a CONNECT of MQTT %s; a broker that takes no retained will of QoS 1 needs notifications = "local"`, in.Err, hello.Version)
		case errors.Is(in.Err, socket.ErrClosed):
			return answer, nil, fmt.Errorf("%w with no answer to a CONNECT of MQTT %s", in.Err, hello.Version)
		case in.Err != nil:
			return answer, nil, in.Err
		case in.Frames[0].Type != packet.TypeConnack:
			return answer, nil, errors.New("the answer is not MQTT's; the address may need mqtts://, ws:// or wss://")
		}
		answer, err = packet.DecodeConnack(in.Frames[0], hello.Version)
		return answer, in.Frames[1:], err
	}
}

// told is the error for something that the other side has said.
func told(what string, reason packet.Reason, words string) error {
	if words != "" {
		return fmt.Errorf("%s: %s: %.200q", what, reason.Explain(), words)
	}
	return fmt.Errorf("%s: %s", what, reason.Explain())
}

// endRemoteSession has every address that answers forget the bridge, which would otherwise collect
// messages there for good.
func (t *target) endRemoteSession(ctx context.Context) {
	hello := t.hello()
	hello.CleanStart, hello.SessionExpirySeconds, hello.Will = true, 0, nil
	for _, address := range t.remote.Addresses {
		l, err := t.open(ctx, address, hello)
		if err != nil {
			t.log.Warn("the other side keeps the session of a bridge that is removed", "url", t.remote.At(address), "client-id", t.ClientID, "cause", err.Error())
			continue
		}
		l.socket.Out = packet.Disconnect{}.Append(l.socket.Out, l.hello.Version)
		l.socket.Close()
	}
}
