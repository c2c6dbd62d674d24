package packet

import (
	"bytes"
	"math"
	"strings"
)

// Properties are those that travel with a message, decoded, for a sender or a
// receiver that does not speak MQTT.
type Properties struct {
	ContentType, ResponseTopic string
	CorrelationData            []byte
	// Text says that the payload is UTF-8: its Payload Format Indicator is 1.
	Text bool
	User []UserProperty
}

// Encode holds them to the rules of a client's PUBLISH, and so leaves out the
// user properties that are named with ReservedPrefix.
func (p *Properties) Encode() (encoded []byte, err error) {
	if p.Text {
		encoded = append(encoded, byte(propPayloadFormat), 1)
	}
	longest := max(len(p.ContentType), len(p.ResponseTopic), len(p.CorrelationData))
	encoded = appendTextProperty(encoded, propContentType, p.ContentType)
	encoded = appendTextProperty(encoded, propResponseTopic, p.ResponseTopic)
	encoded = appendTextProperty(encoded, propCorrelationData, string(p.CorrelationData))
	for _, property := range p.User {
		if !strings.HasPrefix(property.Name, ReservedPrefix) {
			longest, encoded = max(longest, len(property.Name), len(property.Value)), property.Append(encoded)
		}
	}
	if longest > math.MaxUint16 {
		return nil, Errorf(ProtocolError, "a property of %d bytes is over the limit of %d", longest, math.MaxUint16)
	}
	var faults reader
	for r := (propertyReader{reader: reader{rest: encoded, packet: TypePublish}, allowed: messageProperties}); r.next(&faults); {
		continue
	}
	if faults.err != nil {
		return nil, Errorf(ProtocolError, "the message's properties cannot go into MQTT: %v", faults.err)
	}
	return encoded, nil
}

// Decode adds copies of properties that have been checked before.
func (p *Properties) Decode(encoded []byte) {
	var faults reader
	for r := (propertyReader{reader: reader{rest: encoded}, allowed: messageProperties}); r.next(&faults); {
		switch r.id {
		case propPayloadFormat:
			p.Text = r.number == 1
		case propContentType:
			p.ContentType = string(r.value)
		case propResponseTopic:
			p.ResponseTopic = string(r.value)
		case propCorrelationData:
			p.CorrelationData = bytes.Clone(r.value)
		case propUser:
			p.User = append(p.User, r.user())
		}
	}
}
