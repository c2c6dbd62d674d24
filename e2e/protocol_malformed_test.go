package e2e

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const (
	malformed     = packets.DisconnectMalformedPacket
	protocolError = packets.DisconnectProtocolError
)

func TestABadPacketClosesOneConnectionAndTheLogSaysWhy(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		const topic, id = "\x00\x01t", "\x00\x01"
		none := ""
		if version == v5 {
			none = "\x00"
		}
		publish := func(name string) []byte { return mqtttest.Frame(0x30, "\x00"+string(rune(len(name)))+name+none) }
		with := func(properties string) []byte {
			return mqtttest.Frame(0x30, topic+string(rune(len(properties)))+properties)
		}
		bystander := broker.Connect(version, "bystander").Subscribe(1, "#")
		for i, bad := range []struct {
			since  mqtttest.Version
			data   []byte
			reason byte
			cause  string
		}{
			{v31, mqtttest.Frame(0x00, ""), malformed, "type 0"},
			{v31, []byte{0x30, 0xFF, 0xFF, 0xFF, 0xFF, 0x01}, malformed, "length"},
			{v31, mqtttest.Frame(0x36, topic+id+none), malformed, "QoS is 3"},
			{v31, mqtttest.Frame(0x30, "\x00\x09t"), malformed, "ends inside the topic"},
			{v31, mqtttest.Frame(0x32, topic+"\x00\x00"+none), protocolError, "packet id is 0"},
			{v31, publish("a/+"), packets.DisconnectTopicNameInvalid, "wildcard"},
			{v31, publish("#"), packets.DisconnectTopicNameInvalid, "wildcard"},
			{v31, publish(""), protocolError, "topic is empty"},
			{v31, publish("a\x00"), malformed, "U+0000"},
			{v31, publish("caf\xe9"), malformed, "UTF-8"},
			{v31, publish("\xed\xa0\x80"), malformed, "UTF-8"},
			{v31, version.Encode(version.Hello("again")), protocolError, "second CONNECT"},
			{v31, mqtttest.Frame(0x20, "\x00\x00"+none), protocolError, "CONNACK"},
			{v31, mqtttest.Frame(0x90, id+none+"\x00"), protocolError, "SUBACK"},
			{v31, mqtttest.Frame(0xD0, ""), protocolError, "PINGRESP"},
			{v31, mqtttest.Frame(0xF0, ""), protocolError, "AUTH"},
			{v31, mqtttest.Frame(0xC0, "x"), malformed, "bytes follow"},
			{v31, mqtttest.Frame(0x40, "\x00"), malformed, "ends inside"},
			{v31, mqtttest.Frame(0x82, id+none), protocolError, "no topic filter"},
			{v31, mqtttest.Frame(0xA2, id+none), protocolError, "no topic filter"},
			{v31, mqtttest.Frame(0x82, id+none+topic+"\x03"), protocolError, "QoS 3"},
			{v311, mqtttest.Frame(0x82, id+none+topic+"\x40"), malformed, "reserved"},
			{v311, mqtttest.Frame(0x80, id+none+topic+"\x00"), malformed, "flags"},
			{v311, mqtttest.Frame(0x60, id), malformed, "flags"},
			{v311, mqtttest.Frame(0x38, topic+none), malformed, "DUP"},
			{v5, mqtttest.Frame(0x82, id+none+topic+"\x30"), protocolError, "Retain Handling"},
			{v5, mqtttest.Frame(0x82, id+none+"\x00\x0A$share/g/t\x04"), protocolError, "No Local"},
			{v5, mqtttest.Frame(0x82, id+"\x02\x0B\x00"+topic+"\x00"), protocolError, "Subscription Identifier"},
			{v5, mqtttest.Frame(0x40, id+"\x01"), protocolError, "reason code"},
			{v5, mqtttest.Frame(0x30, topic+"\x05\x01"), malformed, "ends inside"},
			{v5, with("\x7F\x00"), malformed, "property 0x7F"},
			{v5, with("\x01\x01\x01\x01"), protocolError, "twice"},
			{v5, with("\x0B\x01"), protocolError, "Subscription Identifier"},
			{v5, with("\x08\x00\x01#"), protocolError, "Response Topic"},
			{v5, with("\x26\x00\x01k\x00\x01\xff"), malformed, "UTF-8"},
			{v5, with("\x23\x00\x00"), packets.DisconnectTopicAliasInvalid, "Alias is 0"},
		} {
			if version < bad.since {
				continue
			}
			c := broker.Connect(version, fmt.Sprintf("bad-%02d", i))
			c.SendBytes(slices.Concat(publish("before"), bad.data, publish("after")))
			c.ExpectDisconnect(bad.reason)
			if line := broker.Log.Await("level=WARN", "client="+c.ID); !strings.Contains(line, bad.cause) {
				t.Errorf("% X is logged as %s; want %q", bad.data, line, bad.cause)
			}
			bystander.Take("before", "")
			expectAlive(bystander)
		}
	})
}

func TestAnAcknowledgementOfTheWrongKindIsAProtocolError(t *testing.T) {
	inEachVersion(t, func(_ *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		for _, wrong := range []struct{ qos, kind byte }{{1, packets.PUBREC}, {1, packets.PUBCOMP}, {2, packets.PUBACK}, {2, packets.PUBCOMP}} {
			c := broker.Connect(version, "c").Subscribe(2, "t")
			c.Publish("t", "", wrong.qos)
			c.SendBytes(binary.BigEndian.AppendUint16([]byte{wrong.kind << 4, 2}, c.Receive().PacketID))
			c.ExpectDisconnect(protocolError)
		}
	})
}

func TestABadConnectIsRefusedAndTheLogSaysWhy(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	bystander := broker.Connect(v5, "c").Subscribe(1, "alive")
	hello := func(version mqtttest.Version, option mqtttest.Option) []byte {
		return version.Encode(version.Hello("c", option))
	}
	flagged := func(version mqtttest.Version, flags byte) []byte {
		data := hello(version, mqtttest.CleanStart)
		data[9] |= flags
		return data
	}
	const unanswered = 0
	for _, bad := range []struct {
		version mqtttest.Version
		data    []byte
		reason  byte
		cause   string
	}{
		{v311, []byte("GET / HTTP/1.1\r\n\r\n"), unanswered, "not CONNECT"},
		{v311, []byte("\x16\x03\x01\x02\x00\x01\x00\x01\xfc"), unanswered, "protocol name"},
		{v311, v311.Encode(&packets.Publish{Topic: "alive"}), unanswered, "not CONNECT"},
		{v311, hello(v311, func(c *packets.Connect) { c.ProtocolName = "AMQP" }), unanswered, "protocol name"},
		{v311, hello(v311, func(c *packets.Connect) { c.ProtocolVersion = 6 }), 1, "level 6"},
		{v311, hello(v311, func(c *packets.Connect) { c.ProtocolVersion = 3 }), 1, "level 3"},
		{v311, flagged(v311, 0x01), unanswered, "reserved"},
		{v311, flagged(v311, 0x40), unanswered, "without a user name"},
		{v311, hello(v311, mqtttest.Will("a/#", "", 0)), unanswered, "wildcard"},
		{v311, []byte{0x10, 0xFF, 0xFF, 0x7F}, unanswered, "limit"},
		{v5, flagged(v5, 0x01), malformed, "reserved"},
		{v5, flagged(v5, 0x20), malformed, "without a will"},
		{v5, flagged(v5, 0x80), malformed, "user name"},
		{v5, hello(v5, mqtttest.Will("t", "", 3)), malformed, "QoS is 3"},
		{v5, hello(v5, mqtttest.Will("a/#", "", 0)), packets.ConnackTopicNameInvalid, "wildcard"},
		{v5, hello(v5, func(c *packets.Connect) { c.ClientID = "\xff" }), malformed, "UTF-8"},
		{v5, hello(v5, mqtttest.ReceiveMaximum(0)), protocolError, "Receive Maximum"},
		{v5, hello(v5, func(c *packets.Connect) { c.Properties.AuthMethod = "SCRAM-SHA-1" }), packets.ConnackBadAuthenticationMethod, "authentication"},
		{v5, []byte("\x10\x11\x00\x04MQTT\x05\x02\x00\x00\x03\x15\x00\x00\x00\x01c"), packets.ConnackBadAuthenticationMethod, "Method is empty"},
	} {
		c := broker.Dial(bad.version)
		c.ID = bad.cause
		c.SendBytes(bad.data)
		if bad.reason != unanswered {
			expectSame(t, "CONNACK for "+bad.cause, mqtttest.Expect[*packets.Connack](c).ReasonCode, bad.reason)
		}
		c.ExpectClose()
		broker.Log.Await("refusing connection", "address="+c.Conn.LocalAddr().String()+" ", bad.cause)
		expectAlive(bystander) // whose client id each of them gave
	}
}

// samplePackets are well formed, and hold every kind of field.
func samplePackets(version mqtttest.Version) [][]byte {
	user := []packets.User{{Key: "k", Value: "v"}}
	return [][]byte{
		version.Encode(&packets.Subscribe{
			PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: "a/+", QoS: 1}},
			Properties: &packets.Properties{SubscriptionIdentifier: new(300), User: user},
		}),
		version.Encode(&packets.Unsubscribe{PacketID: 1, Topics: []string{"a/+"}, Properties: &packets.Properties{User: user}}),
		version.Encode(&packets.Publish{Topic: "a/b", QoS: 1, PacketID: 1, Properties: &packets.Properties{MessageExpiry: new(uint32(9)), User: user}}),
	}
}

func TestAPacketCutShortAtAnyByteClosesItsConnection(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		bystander := broker.Connect(version, "bystander").Subscribe(1, "#")
		for _, whole := range samplePackets(version) {
			for size := 1; size < len(whole); size++ {
				c := broker.Connect(version, "ends", mqtttest.Will("gone", "", 0))
				c.SendBytes(whole[:size])
				c.Close()
				bystander.Take("gone", "")
				if size < 2 {
					continue
				}
				c = broker.Connect(version, "owns up")
				c.SendBytes(mqtttest.Frame(whole[0], string(whole[2:size])))
				if version == v5 {
					if reason := mqtttest.Expect[*packets.Disconnect](c).ReasonCode; reason != malformed && reason != protocolError {
						t.Errorf("% X is refused with 0x%02X", whole[:size], reason)
					}
				}
				c.ExpectClose()
			}
		}
		expectAlive(bystander)
	})
}

func TestRandomlyDamagedPacketsHarmNobodyElse(t *testing.T) {
	inEachVersion(t, func(_ *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		dice := rand.New(rand.NewPCG(1, uint64(version)))
		bystander := broker.Connect(v5, "bystander").Subscribe(1, "#")
		for range 150 {
			data := slices.Concat(samplePackets(version)...)
			for range 1 + dice.IntN(3) {
				data[dice.IntN(len(data))] ^= 1 << dice.IntN(8)
			}
			c := broker.Connect(version, "damaged", mqtttest.Will("gone", "", 0))
			c.SendBytes(data)
			c.Close()
			// Whatever gets through must be a packet that Paho can read.
			for m := bystander.Receive(); m.Topic != "gone"; m = bystander.Receive() {
				bystander.Ack(m)
			}
		}
		expectAlive(bystander)
	})
}
