package packet

import "unsafe"

// Publish is a PUBLISH packet.
type Publish struct {
	// Topic aliases the frame when decoded, like Payload: copy it to keep it.
	Topic    string
	Payload  []byte
	PacketID uint16
	QoS      byte
	Retain   bool
	Dup      bool

	// Properties are those that reach subscribers unaltered, still encoded.
	Properties []byte
	// Reserved holds the encoded user properties named with ReservedPrefix.
	Reserved []byte
	// Via is the value of a stored message's ViaProperty. It is neither decoded nor appended.
	Via []byte
	// SubscriptionIDs are for the broker alone to send [MQTT-3.3.4-6]. Decode
	// accepts them, because it reads both directions.
	SubscriptionIDs []uint32
	ExpirySeconds   uint32
	HasExpiry       bool
	Alias           uint16
}

// Decode reads a frame into p. It reuses the memory of p's Properties,
// Reserved and SubscriptionIDs, so that a reused p allocates nothing.
func (p *Publish) Decode(f Frame, version Version) error {
	var r reader // set field by field: copying a fresh struct stalls the processor
	r.rest, r.packet = f.Body, TypePublish
	p.QoS, p.Retain, p.Dup = f.Flags>>1&3, f.Flags&1 != 0, f.Flags&8 != 0
	p.Properties, p.Reserved, p.SubscriptionIDs = p.Properties[:0], p.Reserved[:0], p.SubscriptionIDs[:0]
	p.PacketID, p.ExpirySeconds, p.HasExpiry, p.Alias = 0, 0, false, 0

	r.checkLength(f, version)
	if p.QoS == 3 { // [MQTT-3.3.1-4]
		r.fail(MalformedPacket, "its QoS is 3")
	}
	if p.QoS == 0 && p.Dup {
		if p.Dup = false; version != V31 { // [MQTT-3.3.1-2]
			r.fail(MalformedPacket, "DUP is set at QoS 0")
		}
	}
	name := r.text("topic")
	p.Topic = unsafe.String(unsafe.SliceData(name), len(name))
	if p.QoS > 0 {
		p.PacketID = r.packetID()
	}
	if version == V5 {
		p.decodeProperties(&r)
	}
	if p.Topic == "" && p.Alias == 0 { // [MQTT-4.7.3-1]
		r.fail(ProtocolError, "the topic is empty, and no alias stands for it")
	}
	p.Payload, r.rest = r.rest, nil
	return r.finish()
}

func (p *Publish) decodeProperties(r *reader) {
	for property := r.properties(publishProperties); property.next(r); {
		switch {
		case property.id == propMessageExpiry:
			p.ExpirySeconds, p.HasExpiry = property.number, true
		case property.id == propTopicAlias:
			if p.Alias = uint16(property.number); p.Alias == 0 { // [MQTT-3.3.2-8]
				r.fail(TopicAliasInvalid, "the Topic Alias is 0")
			}
		case property.id == propSubscriptionID && len(p.SubscriptionIDs) == MaxFilters:
			r.overLimit(MaxFilters, "Subscription Identifiers")
		case property.id == propSubscriptionID:
			p.SubscriptionIDs = append(p.SubscriptionIDs, property.number)
		case property.reserved():
			p.Reserved = append(p.Reserved, property.raw...)
		default:
			p.Properties = append(p.Properties, property.raw...)
		}
	}
}

func (p *Publish) propertiesSize() int {
	size := len(p.Properties) + len(p.Reserved)
	if p.HasExpiry {
		size += 5
	}
	if p.Alias != 0 {
		size += 3
	}
	for _, id := range p.SubscriptionIDs {
		size += 1 + varintSize(int(id))
	}
	return size
}

func (p *Publish) bodySize(version Version) int {
	size := 2 + len(p.Topic) + len(p.Payload)
	if p.QoS > 0 {
		size += 2
	}
	if version == V5 {
		properties := p.propertiesSize()
		size += varintSize(properties) + properties
	}
	return size
}

// Size is the length of the encoded packet. It can be more than that of the
// packet in which the message came; one over MaxSize must not be appended.
func (p *Publish) Size(version Version) int {
	body := p.bodySize(version)
	return 1 + varintSize(body) + body
}

// AppendHead appends all of the packet but its payload, so that a large
// payload can be sent from where it lies.
func (p *Publish) AppendHead(dst []byte, version Version) []byte {
	dst = append(dst, byte(TypePublish)<<4|flag(p.Dup && p.QoS > 0, 8)|p.QoS<<1|flag(p.Retain, 1))
	dst = appendBinary(appendVarint(dst, p.bodySize(version)), p.Topic)
	if p.QoS > 0 {
		dst = appendUint16(dst, p.PacketID)
	}
	if version != V5 {
		return dst
	}
	dst = appendVarint(dst, p.propertiesSize())
	if p.HasExpiry {
		dst = appendUint32Property(dst, propMessageExpiry, p.ExpirySeconds)
	}
	if p.Alias != 0 {
		dst = appendUint16Property(dst, propTopicAlias, p.Alias)
	}
	for _, id := range p.SubscriptionIDs {
		dst = appendVarint(append(dst, byte(propSubscriptionID)), int(id))
	}
	return append(append(dst, p.Properties...), p.Reserved...)
}

// Append appends the packet.
func (p *Publish) Append(dst []byte, version Version) []byte {
	return append(p.AppendHead(dst, version), p.Payload...)
}
