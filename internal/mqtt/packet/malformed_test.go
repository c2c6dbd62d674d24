package packet

import (
	"bytes"
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// framed puts the right remaining length behind the first byte.
func framed(words string) []byte { return prefixLength(wire(words), 1) }

const (
	connect311 = "10 0004 'MQTT' 04 "
	connect5   = "10 0004 'MQTT' 05 "
	publish5   = "30 0001 'a' "
)

var faults = []struct {
	versions []Version
	data     []byte
	reason   Reason
	cause    string
}{
	{after31, framed("c1"), MalformedPacket, "PINGREQ: its reserved flags"},
	{after31, framed("42 0001"), MalformedPacket, "PUBACK: its reserved flags"},
	{after31, framed("60 0001"), MalformedPacket, "PUBREL: its reserved flags"},
	{after31, framed("80 0001 0001 'a' 00"), MalformedPacket, "SUBSCRIBE: its reserved flags"},
	{after31, framed("aa 0001 0001 'a'"), MalformedPacket, "UNSUBSCRIBE: its reserved flags"},
	{after31, framed("e8"), MalformedPacket, "DISCONNECT: its reserved flags"},
	{only311, framed("11 0004 'MQTT' 04 02 0000 0000"), MalformedPacket, "CONNECT: its reserved flags"},
	{only5, wire("c0 8000"), MalformedPacket, "remaining length is not in its shortest form"},
	{only5, wire("30 8400 0001 'a' 00"), MalformedPacket, "remaining length is not in its shortest form"},
	{only5, wire("10 8d00 0004 'MQTT' 05 02 0000 00 0000"), MalformedPacket, "remaining length is not in its shortest form"},
	{versions, framed("c0 00"), MalformedPacket, "bytes follow"},
	{before5, framed("40 0001 00"), MalformedPacket, "bytes follow"},
	{before5, framed("e0 00"), MalformedPacket, "bytes follow"},
	{only5, framed("40 0001 00 00 00"), MalformedPacket, "bytes follow"},
	{only5, framed("e0 00 00 00"), MalformedPacket, "bytes follow"},

	{only311, framed(connect311 + "02 0000 0000 00"), MalformedPacket, "bytes follow"},
	{only311, framed(connect311 + "03 0000 0000"), MalformedPacket, "reserved connect flag"},
	{only311, framed(connect311 + "1c 0000 0000 0001 'w' 0000"), MalformedPacket, "will's QoS is 3"},
	{only311, framed(connect311 + "08 0000 0000"), MalformedPacket, "without a will"},
	{only311, framed(connect311 + "20 0000 0000"), MalformedPacket, "without a will"},
	{only311, framed(connect311 + "40 0000 0000 0000"), MalformedPacket, "without a user name"},
	{only311, framed(connect311 + "80 0000 0000"), MalformedPacket, "ends inside the user name"},
	{only311, framed(connect311 + "c0 0000 0000 0000"), MalformedPacket, "ends inside the password"},
	{only311, framed(connect311 + "04 0000 0000 0001 'w'"), MalformedPacket, "ends inside the will payload"},
	{only311, framed(connect311 + "00 0000 0001 00"), MalformedPacket, "client id is not valid UTF-8"},
	{only311, framed(connect311 + "80 0000 0000 0001 ff"), MalformedPacket, "user name is not valid UTF-8"},
	{only311, framed(connect311 + "04 0000 0000 0001 ff 0000"), MalformedPacket, "will topic is not valid UTF-8"},
	{only5, framed(connect5 + "00 0000 03 21 0000 0000"), ProtocolError, "Receive Maximum is 0"},
	{only5, framed(connect5 + "00 0000 05 27 00000000 0000"), ProtocolError, "Maximum Packet Size is 0"},
	{only5, framed(connect5 + "00 0000 02 17 02 0000"), ProtocolError, "Request Problem Information is neither 0 nor 1"},
	{only5, framed(connect5 + "00 0000 02 19 02 0000"), ProtocolError, "Request Response Information is neither 0 nor 1"},
	{only5, framed(connect5 + "00 0000 06 22 0001 22 0001 0000"), ProtocolError, "Topic Alias Maximum is given twice"},
	{only5, framed(connect5 + "00 0000 03 16 0000 0000"), ProtocolError, "Authentication Data is given without a method"},
	{only5, framed(connect5 + "00 0000 05 18 00000001 0000"), MalformedPacket, "property 0x18 does not belong"},
	{only5, framed(connect5 + "04 0000 00 0000 03 23 0001 0001 'w' 0000"), MalformedPacket, "property 0x23 does not belong"},

	{versions, framed("36 0001 'a' 0001 00"), MalformedPacket, "QoS is 3"},
	{after31, framed("38 0001 'a' 00"), MalformedPacket, "DUP is set at QoS 0"},
	{versions, framed("32 0001 'a' 0000 00"), ProtocolError, "packet id is 0"},
	{versions, framed("32 0001 'a' 00"), MalformedPacket, "ends inside the packet id"},
	{versions, framed("30 0002 'a'"), MalformedPacket, "ends inside the topic"},
	{versions, framed("30 0000 00"), ProtocolError, "topic is empty"},
	{versions, framed("30 0002 'a' 00 00"), MalformedPacket, "U+0000"},
	{versions, framed("30 0003 eda080 00"), MalformedPacket, "topic is not valid UTF-8"}, // a surrogate
	{versions, framed("30 0002 c080 00"), MalformedPacket, "topic is not valid UTF-8"},   // an overlong form
	{only5, framed(publish5), MalformedPacket, "property length"},
	{only5, framed(publish5 + "8000"), MalformedPacket, "property length"},
	{only5, framed(publish5 + "ffffffff01"), MalformedPacket, "property length"},
	{only5, framed(publish5 + "03 01 01"), MalformedPacket, "ends inside the properties"},
	{only5, framed(publish5 + "02 02 00 000001"), MalformedPacket, "ends inside the Message Expiry Interval"},
	{only5, framed(publish5 + "01 00"), MalformedPacket, "property 0x00 does not belong"},
	{only5, framed(publish5 + "02 41 00"), MalformedPacket, "property 0x41 does not belong"},
	{only5, framed(publish5 + "03 8100 00"), MalformedPacket, "property 0x81 does not belong"},
	{only5, framed(publish5 + "02 01 02"), ProtocolError, "Payload Format Indicator is neither 0 nor 1"},
	{only5, framed(publish5 + "06 03 0000 03 0000"), ProtocolError, "Content Type is given twice"},
	{only5, framed(publish5 + "04 08 0001 '#'"), ProtocolError, "Response Topic is empty or holds a wildcard"},
	{only5, framed(publish5 + "03 08 0000"), ProtocolError, "Response Topic is empty or holds a wildcard"},
	{only5, framed(publish5 + "06 26 0000 0001 ff"), MalformedPacket, "User Property is not valid UTF-8"},
	{only5, framed(publish5 + "03 23 0000"), TopicAliasInvalid, "Topic Alias is 0"},
	{only5, framed(publish5 + "04 23 0000 7f"), TopicAliasInvalid, "Topic Alias is 0"}, // the first of two faults

	{versions, framed("40 0000"), ProtocolError, "packet id is 0"},
	{only5, framed("40 0001 92"), ProtocolError, "reason code 0x92 does not belong"},
	{only5, framed("70 0001 80"), ProtocolError, "reason code 0x80 does not belong"},
	{only5, framed("50 0001 00 02 01 00"), MalformedPacket, "property 0x01 does not belong"},
	{only5, framed("e0 01"), ProtocolError, "reason code 0x01 does not belong"},
	{only5, framed("e0 00 06 1f 0000 1f 0000"), ProtocolError, "Reason String is given twice"},

	{versions, framed("82 0000"), ProtocolError, "packet id is 0"},
	{before5, framed("82 0001"), ProtocolError, "no topic filter"},
	{before5, framed("82 0001 0001 'a'"), MalformedPacket, "ends inside the subscription options"},
	{before5, framed("82 0001 0001 'a' 04"), MalformedPacket, "reserved subscription options"},
	{before5, framed("82 0001 0001 'a' 03"), ProtocolError, "QoS 3"},
	{before5, framed("82 0001 0001 ff 00"), MalformedPacket, "topic filter is not valid UTF-8"},
	{only5, framed("82 0001 00"), ProtocolError, "no topic filter"},
	{only5, framed("82 0001 00 0001 'a' 40"), MalformedPacket, "reserved subscription options"},
	{only5, framed("82 0001 00 0001 'a' 03"), ProtocolError, "QoS 3"},
	{only5, framed("82 0001 00 0001 'a' 30"), ProtocolError, "Retain Handling is 3"},
	{only5, framed("82 0001 02 0b 00 0001 'a' 00"), ProtocolError, "Subscription Identifier is 0"},
	{only5, framed("82 0001 04 0b 01 0b 02 0001 'a' 00"), ProtocolError, "Subscription Identifier is given twice"},
	{versions, framed("a2 0000"), ProtocolError, "packet id is 0"},
	{before5, framed("a2 0001"), ProtocolError, "no topic filter"},
	{only5, framed("a2 0001 00"), ProtocolError, "no topic filter"},
	{only5, framed("a2 0001 02 0b 01 0001 'a'"), MalformedPacket, "property 0x0B does not belong"},
}

func TestMalformed(t *testing.T) {
	for _, fault := range faults {
		for _, version := range fault.versions {
			t.Run(fault.cause+" in "+version.String(), func(t *testing.T) {
				_, err := decode(whole(t, fault.data), version)
				wantError(t, err, fault.reason, fault.cause)
			})
		}
	}
}

func TestRefusedConnectGivesTheVersionToAnswerIn(t *testing.T) {
	for _, test := range []struct {
		words   string
		version Version
		reason  Reason
		cause   string
	}{
		{"10 0004 'HTTP' 04", 0, UnsupportedVersion, "protocol name"},
		{"10 0004 'MQ'", 0, MalformedPacket, "ends inside the protocol name"},
		{"10 0004 'MQTT' 06", V311, UnsupportedVersion, "MQTT at protocol level 6"},
		{"10 0004 'MQTT' 03", V311, UnsupportedVersion, "MQTT at protocol level 3"},
		{"10 0006 'MQIsdp' 04", V311, UnsupportedVersion, "MQIsdp at protocol level 4"},
		{"10 0006 'MQIsdp' 03", V31, MalformedPacket, "connect flags"},
		{connect5 + "01", V5, MalformedPacket, "reserved connect flag"},
	} {
		c, err := DecodeConnect(whole(t, framed(test.words)))
		wantError(t, err, test.reason, test.cause)
		if c.Version != test.version {
			t.Errorf("%s: answer in %v, want %v", test.words, c.Version, test.version)
		}
	}
}

func TestCountsInOnePacketAreLimited(t *testing.T) {
	tags := func(count int) []UserProperty { return slices.Repeat([]UserProperty{{Name: "heir-tag"}}, count) }
	for _, test := range []struct {
		limit int
		cause string
		build func(count int) appender
	}{
		{MaxFilters, "65535 filters", func(n int) appender { return &Subscribe{PacketID: 1, Requests: make([]Request, n)} }},
		{MaxFilters, "65535 filters", func(n int) appender { return &Unsubscribe{PacketID: 1, Filters: make([]string, n)} }},
		{MaxFilters, "65535 Subscription Identifiers", func(n int) appender {
			return &Publish{Topic: "a", SubscriptionIDs: slices.Repeat([]uint32{1}, n)}
		}},
		{MaxReservedProperties, "1024 heir- user properties", func(n int) appender { return &connect{Version: V5, UserProperties: tags(n)} }},
		{MaxReservedProperties, "1024 heir- user properties", func(n int) appender {
			return &Subscribe{PacketID: 1, UserProperties: tags(n), Requests: make([]Request, 1)}
		}},
	} {
		if _, err := decode(whole(t, test.build(test.limit).Append(nil, V5)), V5); err != nil {
			t.Errorf("at the limit: %v", err)
		}
		_, err := decode(whole(t, test.build(test.limit+1).Append(nil, V5)), V5)
		wantError(t, err, QuotaExceeded, test.cause)
	}
}

func TestCutShort(t *testing.T) {
	eachVector(t, func(t *testing.T, v vector, version Version) {
		data := wire(v.wire)
		for size := range data {
			if f, err := Split(data[:size], MaxSize); f.Size() != 0 || err != nil {
				t.Errorf("Split of the first %d bytes took %d, error %v", size, f.Size(), err)
			}
		}
		// With its length put right, a cut packet is refused unless it lost only
		// optional parts. Then it says no more than the bytes that are left.
		body := whole(t, data).Body
		for size := range body {
			short := whole(t, prefixLength(slices.Concat(data[:1], body[:size]), 1))
			got, err := decode(short, version)
			if _, refused := errors.AsType[*Error](err); refused || got == nil {
				continue
			}
			again := whole(t, got.Append(nil, version)).Body
			if short.Type == TypeDisconnect {
				again = again[:size] // the encoder spells out the defaults
			}
			if !bytes.Equal(again, short.Body) {
				t.Errorf("a body of % x was accepted as %+v", short.Body, got)
			}
		}
	}, canonical)
}

func TestClaimedFieldLengthIsNotAllocated(t *testing.T) {
	for _, words := range []string{
		"10 ffff", connect5 + "00 0000 ffffff7f", connect5 + "00 0000 00 ffff", connect5 + "40 0000 00 0000 ffff",
		"30 ffff", publish5 + "ffffff7f", publish5 + "03 09 ffff", "82 0001 00 ffff", "a2 0001 00 ffff", "e0 00 03 1f ffff",
	} {
		const runs, roomForTheErrorBytes = 100, 2048
		f := whole(t, framed(words))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range runs {
			if _, err := decode(f, V5); err == nil || !strings.Contains(err.Error(), "ends inside") {
				t.Fatalf("%s: got %v", words, err)
			}
		}
		runtime.ReadMemStats(&after)
		if used := (after.TotalAlloc - before.TotalAlloc) / runs; used > roomForTheErrorBytes {
			t.Errorf("%s: allocated %d bytes", words, used)
		}
	}
}
