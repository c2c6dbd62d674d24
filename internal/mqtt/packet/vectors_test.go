package packet

import (
	"bytes"
	"encoding/hex"
	"errors"
	"reflect"
	"strings"
	"testing"
)

// wire turns words into bytes: 'quoted' ones are text, the others hexadecimal.
func wire(words string) []byte {
	var data []byte
	for word := range strings.FieldsSeq(words) {
		if word[0] == '\'' {
			data = append(data, strings.Trim(word, "'")...)
			continue
		}
		var err error
		if data, err = hex.AppendDecode(data, []byte(word)); err != nil {
			panic(err)
		}
	}
	return data
}

// An appender is any packet. The two types below fit the odd ones to it.
type appender interface {
	Append(dst []byte, version Version) []byte
}

type connect Connect

func (c *connect) Append(dst []byte, _ Version) []byte { return (*Connect)(c).Append(dst) }

type empty Type

func (e empty) Append(dst []byte, _ Version) []byte { return AppendEmpty(dst, Type(e)) }

// decode gives a frame to the decoder of its type. It returns nil for a type that has none.
func decode(f Frame, version Version) (appender, error) {
	switch f.Type {
	case TypeConnect:
		c, err := DecodeConnect(f)
		return (*connect)(&c), err
	case TypePublish:
		p := new(Publish)
		return p, p.Decode(f, version)
	case TypePuback, TypePubrec, TypePubrel, TypePubcomp:
		return DecodeAck(f, version)
	case TypeSubscribe:
		s, err := DecodeSubscribe(f, version)
		return &s, err
	case TypeUnsubscribe:
		u, err := DecodeUnsubscribe(f, version)
		return &u, err
	case TypePingreq, TypePingresp:
		return empty(f.Type), f.CheckEmpty(version)
	case TypeDisconnect:
		return DecodeDisconnect(f, version)
	}
	return nil, nil
}

// whole frames data, which must be exactly one packet.
func whole(t testing.TB, data []byte) Frame {
	t.Helper()
	f, err := Split(data, MaxSize)
	if err != nil || f.Size() != len(data) {
		t.Fatalf("Split took %d of %d bytes, error %v: % .64x", f.Size(), len(data), err, data)
	}
	return f
}

func wantError(t *testing.T, err error, reason Reason, cause string) {
	t.Helper()
	if fault, ok := errors.AsType[*Error](err); !ok {
		t.Errorf("got %v, want %v with %q", err, reason, cause)
	} else if fault.Reason != reason || !strings.Contains(fault.Cause, cause) {
		t.Errorf("got %v %q, want %v with %q", fault.Reason, fault.Cause, reason, cause)
	}
}

var (
	only31   = []Version{V31}
	only311  = []Version{V311}
	only5    = []Version{V5}
	before5  = []Version{V31, V311}
	after31  = []Version{V311, V5}
	versions = []Version{V31, V311, V5}
)

// A vector's bytes are worked out from the specifications, not from the encoder.
type vector struct {
	name     string
	versions []Version
	wire     string
	packet   appender
}

// messageWire is one of each property that travels with a message.
const messageWire = "01 01  03 0001 't'  08 0001 'r'  09 0002 00ff  26 0001 'k' 0001 'v'"

// canonical packets encode to their bytes, and decode from them if they have a decoder.
var canonical = []vector{
	{"CONNECT", only31, "10 0f 0006 'MQIsdp' 03 02 003c 0001 'c'",
		&connect{Version: V31, CleanStart: true, KeepAliveSeconds: 60, ClientID: "c"}},
	{"CONNECT", only311, "10 0c 0004 'MQTT' 04 02 0000 0000", &connect{Version: V311, CleanStart: true}},
	{"CONNECT", only5, "10 0e 0004 'MQTT' 05 00 ffff 00 0001 'c'", &connect{Version: V5, KeepAliveSeconds: 65535, ClientID: "c"}},
	{"CONNECT of a bridge", only311, "10 0d 0004 'MQTT' 84 00 0000 0001 'c'", &connect{Version: V311, Bridge: true, ClientID: "c"}},
	{"CONNECT with everything", only311, "10 1a 0004 'MQTT' 04 ee 000a 0001 'c' 0001 'w' 0001 00 0001 'u' 0002 00ff",
		&connect{Version: V311, CleanStart: true, KeepAliveSeconds: 10, ClientID: "c",
			Will:        &Will{Topic: "w", Payload: []byte{0}, QoS: 1, Retain: true},
			HasUsername: true, Username: "u", HasPassword: true, Password: []byte{0, 0xFF}}},
	{"CONNECT with a password alone", only5, "10 10 0004 'MQTT' 05 40 0000 00 0000 0001 'p'",
		&connect{Version: V5, HasPassword: true, Password: []byte("p")}},
	{"CONNECT with everything", only5,
		"10 5d 0004 'MQTT' 05 d6 000a  24 11 00000078 21 0014 27 00010000 22 0005 15 0001 'm' 26 0008 'heir-tag' 0003 'a=b'" +
			" 0001 'c'  20 18 00000005 02 00000000 " + messageWire + " 0001 'w' 0000  0001 'u' 0000",
		&connect{Version: V5, CleanStart: true, KeepAliveSeconds: 10, ClientID: "c",
			SessionExpirySeconds: 120, ReceiveMaximum: 20, MaximumPacketSize: 65536, TopicAliasMaximum: 5,
			AuthMethod: "m", UserProperties: []UserProperty{{"heir-tag", "a=b"}},
			Will:        &Will{Topic: "w", Payload: []byte{}, QoS: 2, DelaySeconds: 5, HasExpiry: true, Properties: wire(messageWire)},
			HasUsername: true, Username: "u", HasPassword: true, Password: []byte{}}},

	{"CONNACK", only31, "20 02 00 00", &Connack{SessionPresent: true}},
	{"CONNACK", only311, "20 02 01 00", &Connack{SessionPresent: true, ReceiveMaximum: 9}},
	{"CONNACK", only5, "20 03 01 00 00", &Connack{SessionPresent: true}},
	{"CONNACK for a bad version", before5, "20 02 00 01", &Connack{Reason: UnsupportedVersion}},
	{"CONNACK for a bad id", before5, "20 02 00 02", &Connack{Reason: ClientIDNotValid}},
	{"CONNACK when busy", before5, "20 02 00 03", &Connack{Reason: ServerBusy}},
	{"CONNACK for a bad password", before5, "20 02 00 04", &Connack{Reason: BadUserNameOrPassword}},
	{"CONNACK for a ban", before5, "20 02 00 05", &Connack{Reason: Banned}},
	{"CONNACK for a ban", only5, "20 08 00 8a 05 1f 0002 'no'", &Connack{Reason: Banned, ReasonString: "no"}},
	{"CONNACK with everything", only5, "20 1a 00 00 17 12 0001 'c' 21 0001 22 0002 27 00000003 13 0004 11 00000005",
		&Connack{AssignedClientID: "c", ReceiveMaximum: 1, TopicAliasMaximum: 2, MaximumPacketSize: 3,
			KeepAliveSeconds: 4, SessionExpirySeconds: 5}},

	{"PUBLISH", before5, "30 07 0003 'a/b' 'hi'", &Publish{Topic: "a/b", Payload: []byte("hi")}},
	{"PUBLISH", only5, "30 08 0003 'a/b' 00 'hi'", &Publish{Topic: "a/b", Payload: []byte("hi")}},
	{"PUBLISH with every flag", before5, "3d 05 0001 'a' 1234",
		&Publish{Topic: "a", Payload: []byte{}, QoS: 2, Dup: true, Retain: true, PacketID: 0x1234}},
	{"PUBLISH keeps a BOM", before5, "30 09 0007 efbbbf f0aa9b94", &Publish{Topic: "\uFEFF\U0002A6D4", Payload: []byte{}}},
	{"PUBLISH by alias", only5, "30 07 0000 03 23 0007 'x'", &Publish{Alias: 7, Payload: []byte("x")}},
	{"PUBLISH with everything", only5,
		"32 3a 0001 'a' 0001  33 02 0000000a 23 0002 0b 01 0b ffffff7f " + messageWire + " 26 0008 'heir-for' 0001 'w'  'x'",
		&Publish{Topic: "a", Payload: []byte("x"), QoS: 1, PacketID: 1, ExpirySeconds: 10, HasExpiry: true, Alias: 2,
			SubscriptionIDs: []uint32{1, MaxSize}, Properties: wire(messageWire), Reserved: wire("26 0008 'heir-for' 0001 'w'")}},

	{"PUBACK", versions, "40 02 0102", Ack{TypePuback, 0x0102, Success}},
	{"PUBREC", versions, "50 02 0001", Ack{TypePubrec, 1, Success}},
	{"PUBREL", versions, "62 02 0001", Ack{TypePubrel, 1, Success}},
	{"PUBCOMP", versions, "70 02 ffff", Ack{TypePubcomp, 65535, Success}},
	{"PUBACK with a reason", only5, "40 03 0001 10", Ack{TypePuback, 1, NoMatchingSubscribers}},
	{"PUBREC with a reason", only5, "50 03 0001 97", Ack{TypePubrec, 1, QuotaExceeded}},
	{"PUBREL with a reason", only5, "62 03 0001 92", Ack{TypePubrel, 1, PacketIDNotFound}},

	{"SUBSCRIBE", before5, "82 0c 000a 0003 'a/+' 01 0001 '#' 02",
		&Subscribe{PacketID: 10, Requests: []Request{{"a/+", Options{QoS: 1}}, {"#", Options{QoS: 2}}}}},
	{"SUBSCRIBE", only5, "82 1d 000a 12 0b 8001 26 0009 'heir-tags' 0001 '*'  0001 'a' 25 0001 'b' 1a",
		&Subscribe{PacketID: 10, SubscriptionID: 128, UserProperties: []UserProperty{{"heir-tags", "*"}}, Requests: []Request{
			{"a", Options{QoS: 1, NoLocal: true, RetainHandling: RetainNever}},
			{"b", Options{QoS: 2, RetainAsPublished: true, RetainHandling: RetainIfNew}}}}},
	{"SUBACK", before5, "90 05 000a 00 02 80", FilterAck{TypeSuback, 10, []Reason{0, 2, TopicFilterInvalid}}},
	{"SUBACK", only5, "90 06 000a 00 00 02 8f", FilterAck{TypeSuback, 10, []Reason{0, 2, TopicFilterInvalid}}},
	{"UNSUBSCRIBE", before5, "a2 08 000a 0001 'a' 0001 '#'", &Unsubscribe{10, []string{"a", "#"}}},
	{"UNSUBSCRIBE", only5, "a2 09 000a 00 0001 'a' 0001 '#'", &Unsubscribe{10, []string{"a", "#"}}},
	{"UNSUBACK", before5, "b0 02 000a", FilterAck{TypeUnsuback, 10, []Reason{Success, NoSubscriptionExisted}}},
	{"UNSUBACK", only5, "b0 05 000a 00 00 11", FilterAck{TypeUnsuback, 10, []Reason{Success, NoSubscriptionExisted}}},

	{"PINGREQ", versions, "c0 00", empty(TypePingreq)},
	{"PINGRESP", versions, "d0 00", empty(TypePingresp)},
	{"DISCONNECT", before5, "e0 00", Disconnect{}},
	{"DISCONNECT", only5, "e0 02 8e 00", Disconnect{Reason: SessionTakenOver}},
	{"DISCONNECT with everything", only5, "e0 0d 04 0b 11 00000000 1f 0003 'bye'",
		Disconnect{Reason: DisconnectWithWill, HasSessionExpiry: true, ReasonString: "bye"}},
}

// accepted are forms that a peer may send, though the encoder never does.
var accepted = []vector{
	{"CONNECT without its announced credentials", only31, "10 0f 0006 'MQIsdp' 03 c0 0000 0001 'c'", &connect{Version: V31, ClientID: "c"}},
	{"CONNECT with will flags and no will", only31, "10 0f 0006 'MQIsdp' 03 28 0000 0001 'c'", &connect{Version: V31, ClientID: "c"}},
	{"CONNECT with unused properties", only5, "10 1e 0004 'MQTT' 05 00 0000 11 17 00 19 01 16 0000 15 0001 'm' 26 0001 'k' 0000  0000",
		&connect{Version: V5, AuthMethod: "m"}},
	{"CONNECT whose will has a reserved property", only5, "10 1e 0004 'MQTT' 05 04 0000 00 0000 0b 26 0006 'heir-x' 0000 0001 'w' 0000",
		&connect{Version: V5, Will: &Will{Topic: "w", Payload: []byte{}}}},
	{"PUBLISH with DUP at QoS 0", only31, "38 04 0001 'a' 'x'", &Publish{Topic: "a", Payload: []byte("x")}},
	{"PUBLISH with a padded length", before5, "30 848000 0001 'a' 'x'", &Publish{Topic: "a", Payload: []byte("x")}},
	{"PUBLISH with mixed user properties", only5, "30 21 0001 'a' 1d 26 0001 'k' 0001 '2' 26 0005 'heir-' 0000 02 00000000 26 0001 'k' 0001 '1'",
		&Publish{Topic: "a", Payload: []byte{}, HasExpiry: true,
			Properties: wire("26 0001 'k' 0001 '2' 26 0001 'k' 0001 '1'"), Reserved: wire("26 0005 'heir-' 0000")}},
	{"PUBREL with DUP", only31, "6a 02 0001", Ack{TypePubrel, 1, Success}},
	{"PUBACK in full", only5, "40 0d 0001 00 09 1f 0001 'r' 26 0000 0000", Ack{TypePuback, 1, Success}},
	{"SUBSCRIBE with DUP", only31, "8a 06 0001 0001 'a' 00", &Subscribe{PacketID: 1, Requests: []Request{{Filter: "a"}}}},
	{"UNSUBSCRIBE with a property", only5, "a2 0b 0001 05 26 0000 0000 0001 'a'", &Unsubscribe{1, []string{"a"}}},
	{"DISCONNECT without a reason", only5, "e0 00", Disconnect{}},
	{"DISCONNECT without properties", only5, "e0 01 04", Disconnect{Reason: DisconnectWithWill}},
}

// adapted are values that the encoder must change to keep the packet legal.
var adapted = []vector{
	{"refusal with a session", only311, "20 02 00 05", &Connack{SessionPresent: true, Reason: NotAuthorized}},
	{"refusal with a session", only5, "20 03 00 87 00", &Connack{SessionPresent: true, Reason: NotAuthorized}},
	{"CONNACK with no return code", before5, "", &Connack{Reason: MalformedPacket}},
	{"CONNACK at shutdown", before5, "20 02 00 03", &Connack{Reason: ServerShuttingDown}},
	{"CONNACK at shutdown", only5, "20 03 00 88 00", &Connack{Reason: ServerShuttingDown}},
	{"packet limit of 256 MiB", only5, "20 08 00 00 05 27 0fffffff", &Connack{MaximumPacketSize: 256 << 20}},
	{"overlong reason string", only5, "20 03 00 90 00", &Connack{Reason: TopicNameInvalid, ReasonString: strings.Repeat("x", 1<<16)}},
	{"reason string that is not text", only5, "e0 02 81 00", Disconnect{Reason: MalformedPacket, ReasonString: "\xff"}},
	{"DISCONNECT for a ban", only5, "e0 02 87 00", Disconnect{Reason: Banned}},
	{"DISCONNECT with a code of CONNACK", only5, "e0 02 80 00", Disconnect{Reason: ServerUnavailable}},
	{"DISCONNECT with fields", before5, "e0 00", Disconnect{Reason: ServerBusy, ReasonString: "busy"}},
	{"PUBACK with a reason", before5, "40 02 0001", Ack{TypePuback, 1, NotAuthorized}},
	{"PUBACK with a code of DISCONNECT", only5, "40 03 0001 80", Ack{TypePuback, 1, ServerBusy}},
	{"PUBCOMP with a success of PUBREC", only5, "70 03 0001 00", Ack{TypePubcomp, 1, NoMatchingSubscribers}},
	{"PUBCOMP with a failure of PUBREC", only5, "70 03 0001 92", Ack{TypePubcomp, 1, QuotaExceeded}},
	{"UNSUBACK with a code of SUBACK", only5, "b0 04 0001 00 80", FilterAck{TypeUnsuback, 1, []Reason{QuotaExceeded}}},
	{"PUBLISH with DUP at QoS 0", only311, "30 03 0001 'a'", &Publish{Topic: "a", Dup: true, PacketID: 1}},
	{"PUBLISH with properties", before5, "30 03 0001 'a'", &Publish{Topic: "a", HasExpiry: true, Properties: wire(messageWire)}},
	{"SUBSCRIBE with options", before5, "82 06 0001 0001 'a' 01",
		&Subscribe{PacketID: 1, SubscriptionID: 1, Requests: []Request{{"a", Options{QoS: 1, NoLocal: true}}}}},
}

func eachVector(t *testing.T, test func(*testing.T, vector, Version), tables ...[]vector) {
	for _, table := range tables {
		for _, v := range table {
			for _, version := range v.versions {
				t.Run(v.name+" in "+version.String(), func(t *testing.T) { test(t, v, version) })
			}
		}
	}
}

func TestEncode(t *testing.T) {
	eachVector(t, func(t *testing.T, v vector, version Version) {
		// Packets are appended behind others, which must stay as they are.
		got, want := v.packet.Append([]byte("earlier"), version), wire("'earlier' "+v.wire)
		if !bytes.Equal(got, want) {
			t.Errorf("\n got % .200x\nwant % x", got, want)
		}
	}, canonical, adapted)
}

func TestDecode(t *testing.T) {
	eachVector(t, func(t *testing.T, v vector, version Version) {
		got, err := decode(whole(t, wire(v.wire)), version)
		if err != nil || got != nil && !reflect.DeepEqual(got, v.packet) {
			t.Errorf("error %v\n got %+v\nwant %+v", err, got, v.packet)
		}
	}, canonical, accepted)
}
