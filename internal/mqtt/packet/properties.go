package packet

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"math"
)

type propertyID byte

const (
	propPayloadFormat       propertyID = 0x01
	propMessageExpiry       propertyID = 0x02
	propContentType         propertyID = 0x03
	propResponseTopic       propertyID = 0x08
	propCorrelationData     propertyID = 0x09
	propSubscriptionID      propertyID = 0x0B
	propSessionExpiry       propertyID = 0x11
	propAssignedClientID    propertyID = 0x12
	propServerKeepAlive     propertyID = 0x13
	propAuthMethod          propertyID = 0x15
	propAuthData            propertyID = 0x16
	propRequestProblemInfo  propertyID = 0x17
	propWillDelay           propertyID = 0x18
	propRequestResponseInfo propertyID = 0x19
	propResponseInfo        propertyID = 0x1A
	propServerReference     propertyID = 0x1C
	propReasonString        propertyID = 0x1F
	propReceiveMaximum      propertyID = 0x21
	propTopicAliasMaximum   propertyID = 0x22
	propTopicAlias          propertyID = 0x23
	propMaximumQoS          propertyID = 0x24
	propRetainAvailable     propertyID = 0x25
	propUser                propertyID = 0x26
	propMaximumPacketSize   propertyID = 0x27
	propWildcardsAvailable  propertyID = 0x28
	propIDsAvailable        propertyID = 0x29
	propSharingAvailable    propertyID = 0x2A
)

type valueKind byte

const (
	kindBoolean valueKind = iota + 1
	kindUint16
	kindUint32
	kindVarint
	kindText
	kindBinary
	kindPair
)

var propertyKinds = [...]struct {
	name    string
	kind    valueKind
	nonZero bool
}{
	propPayloadFormat:       {name: "Payload Format Indicator", kind: kindBoolean},
	propMessageExpiry:       {name: "Message Expiry Interval", kind: kindUint32},
	propContentType:         {name: "Content Type", kind: kindText},
	propResponseTopic:       {name: "Response Topic", kind: kindText},
	propCorrelationData:     {name: "Correlation Data", kind: kindBinary},
	propSubscriptionID:      {name: "Subscription Identifier", kind: kindVarint, nonZero: true},
	propSessionExpiry:       {name: "Session Expiry Interval", kind: kindUint32},
	propAuthMethod:          {name: "Authentication Method", kind: kindText},
	propAuthData:            {name: "Authentication Data", kind: kindBinary},
	propRequestProblemInfo:  {name: "Request Problem Information", kind: kindBoolean},
	propWillDelay:           {name: "Will Delay Interval", kind: kindUint32},
	propRequestResponseInfo: {name: "Request Response Information", kind: kindBoolean},
	propServerReference:     {name: "Server Reference", kind: kindText},
	propReasonString:        {name: "Reason String", kind: kindText},
	propReceiveMaximum:      {name: "Receive Maximum", kind: kindUint16, nonZero: true},
	propTopicAliasMaximum:   {name: "Topic Alias Maximum", kind: kindUint16},
	propTopicAlias:          {name: "Topic Alias", kind: kindUint16},
	propUser:                {name: "User Property", kind: kindPair},
	propMaximumPacketSize:   {name: "Maximum Packet Size", kind: kindUint32, nonZero: true},
	propAssignedClientID:    {name: "Assigned Client Identifier", kind: kindText},
	propServerKeepAlive:     {name: "Server Keep Alive", kind: kindUint16},
	propResponseInfo:        {name: "Response Information", kind: kindText},
	propMaximumQoS:          {name: "Maximum QoS", kind: kindBoolean},
	propRetainAvailable:     {name: "Retain Available", kind: kindBoolean},
	propWildcardsAvailable:  {name: "Wildcard Subscription Available", kind: kindBoolean},
	propIDsAvailable:        {name: "Subscription Identifiers Available", kind: kindBoolean},
	propSharingAvailable:    {name: "Shared Subscription Available", kind: kindBoolean},
}

// A propertySet has a bit for each property id.
type propertySet uint64

const (
	messageProperties propertySet = 1<<propPayloadFormat | 1<<propMessageExpiry | 1<<propContentType |
		1<<propResponseTopic | 1<<propCorrelationData | 1<<propUser
	publishProperties propertySet = messageProperties | 1<<propTopicAlias | 1<<propSubscriptionID
	willProperties    propertySet = messageProperties | 1<<propWillDelay
	connectProperties propertySet = 1<<propSessionExpiry | 1<<propAuthMethod | 1<<propAuthData |
		1<<propRequestProblemInfo | 1<<propRequestResponseInfo | 1<<propReceiveMaximum |
		1<<propTopicAliasMaximum | 1<<propMaximumPacketSize | 1<<propUser
	ackProperties         propertySet = 1<<propReasonString | 1<<propUser
	subscribeProperties   propertySet = 1<<propSubscriptionID | 1<<propUser
	unsubscribeProperties propertySet = 1 << propUser
	disconnectProperties  propertySet = ackProperties | 1<<propSessionExpiry | 1<<propServerReference
	connackProperties     propertySet = disconnectProperties | 1<<propAssignedClientID | 1<<propServerKeepAlive | 1<<propAuthMethod |
		1<<propAuthData | 1<<propResponseInfo | 1<<propReceiveMaximum | 1<<propTopicAliasMaximum | 1<<propMaximumQoS |
		1<<propRetainAvailable | 1<<propMaximumPacketSize | 1<<propWildcardsAvailable | 1<<propIDsAvailable | 1<<propSharingAvailable
)

type property struct {
	id     propertyID
	number uint32
	name   []byte // of a user property
	value  []byte
	raw    []byte // the whole property, as it was sent
}

// A propertyReader walks one block of properties, and reports faults to the
// reader of the packet.
type propertyReader struct {
	reader
	property
	allowed, seen propertySet
}

func (r *reader) properties(allowed propertySet) propertyReader {
	block := r.take(int(r.varint("property length")), "properties")
	return propertyReader{reader: reader{rest: block, packet: r.packet}, allowed: allowed}
}

// skipProperties validates a block of which nothing is needed.
func (r *reader) skipProperties(allowed propertySet) {
	for p := r.properties(allowed); p.next(r); {
		continue
	}
}

func (p *propertyReader) next(packet *reader) bool {
	if len(p.rest) == 0 || packet.err != nil {
		return false
	}
	p.read()
	if p.err != nil {
		packet.err, packet.rest = p.err, nil
	}
	return p.err == nil
}

func (p *propertyReader) read() {
	start := p.rest
	p.property = property{id: propertyID(p.byte("property id"))}
	bit := propertySet(1) << p.id
	if p.allowed&bit == 0 {
		p.fail(MalformedPacket, fmt.Sprintf("property 0x%02X does not belong in it", byte(p.id)))
		return
	}
	spec := propertyKinds[p.id]
	repeatable := p.id == propUser || p.id == propSubscriptionID && p.packet == TypePublish
	if p.seen&bit != 0 && !repeatable {
		p.fail(ProtocolError, "the "+spec.name+" is given twice")
	}
	p.seen |= bit

	switch spec.kind {
	case kindBoolean:
		if p.number = uint32(p.byte(spec.name)); p.number > 1 {
			p.fail(ProtocolError, "the "+spec.name+" is neither 0 nor 1")
		}
	case kindUint16:
		p.number = uint32(p.uint16(spec.name))
	case kindUint32:
		p.number = p.uint32(spec.name)
	case kindVarint:
		p.number = p.varint(spec.name)
	case kindText:
		p.value = p.text(spec.name)
	case kindBinary:
		p.value = p.binary(spec.name)
	case kindPair:
		p.name = p.text(spec.name)
		p.value = p.text(spec.name)
	}
	if spec.nonZero && p.number == 0 {
		p.fail(ProtocolError, "the "+spec.name+" is 0")
	}
	if p.id == propResponseTopic && (len(p.value) == 0 || bytes.ContainsAny(p.value, "+#")) { // [MQTT-3.3.2-14]
		p.fail(ProtocolError, "the Response Topic is empty or holds a wildcard")
	}
	p.raw = start[:len(start)-len(p.rest)]
}

// ReservedPrefix starts the names of the user properties that only the broker
// may put on a message. Decoding sets them apart from the message's own.
const ReservedPrefix = "heir-"

func (p *property) reserved() bool {
	return p.id == propUser && bytes.HasPrefix(p.name, []byte(ReservedPrefix))
}

// MaxReservedProperties limits those of one CONNECT or SUBSCRIBE, so that a
// packet of tiny ones cannot unpack to many times its size.
const MaxReservedProperties = 1024

// keepReserved appends p to kept if it is addressed to the broker.
func (r *reader) keepReserved(kept []UserProperty, p *property) []UserProperty {
	if !p.reserved() {
		return kept
	}
	if len(kept) == MaxReservedProperties {
		r.overLimit(MaxReservedProperties, ReservedPrefix+" user properties")
		return kept
	}
	return append(kept, p.user())
}

// A UserProperty is a name and value that an application chose.
type UserProperty struct{ Name, Value string }

func (p *property) user() UserProperty { return UserProperty{string(p.name), string(p.value)} }

// Append appends the property in its wire form.
func (u UserProperty) Append(dst []byte) []byte {
	return appendBinary(appendBinary(append(dst, byte(propUser)), u.Name), u.Value)
}

// UserProperties lists the user properties in a message's encoded properties.
func UserProperties(encoded []byte) iter.Seq[UserProperty] {
	return func(yield func(UserProperty) bool) {
		var faults reader
		p := propertyReader{reader: reader{rest: encoded}, allowed: messageProperties}
		for p.next(&faults) {
			if p.id == propUser && !yield(p.user()) {
				return
			}
		}
	}
}

func appendUint16Property(dst []byte, id propertyID, value uint16) []byte {
	return appendUint16(append(dst, byte(id)), value)
}

func appendUint32Property(dst []byte, id propertyID, value uint32) []byte {
	return binary.BigEndian.AppendUint32(append(dst, byte(id)), value)
}

func appendTextProperty(dst []byte, id propertyID, value string) []byte {
	if value == "" {
		return dst
	}
	return appendBinary(append(dst, byte(id)), value)
}

// appendReasonString leaves out what an MQTT string cannot hold: a cause may
// quote a client's topic, and the packet matters more than its explanation.
func appendReasonString(dst []byte, text string) []byte {
	if len(text) > math.MaxUint16 || !validText([]byte(text)) {
		return dst
	}
	return appendTextProperty(dst, propReasonString, text)
}

func appendUserProperties(dst []byte, properties []UserProperty) []byte {
	for _, property := range properties {
		dst = property.Append(dst)
	}
	return dst
}

// propertyTexts lists the strings in a message's encoded properties, without copying them.
func propertyTexts(encoded []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		var faults reader
		p := propertyReader{reader: reader{rest: encoded}, allowed: messageProperties}
		for p.next(&faults) {
			if kind := propertyKinds[p.id].kind; (kind == kindText || kind == kindPair) && (!yield(p.name) || !yield(p.value)) {
				return
			}
		}
	}
}

// ResponseTopic finds that property among a message's encoded ones, without copying it.
func ResponseTopic(encoded []byte) []byte {
	var faults reader
	for p := (propertyReader{reader: reader{rest: encoded}, allowed: messageProperties}); p.next(&faults); {
		if p.id == propResponseTopic {
			return p.value
		}
	}
	return nil
}
