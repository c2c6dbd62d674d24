package packet

// RetainHandling says when a subscription is sent the retained messages.
type RetainHandling byte

// The values of RetainHandling.
const (
	RetainAlways RetainHandling = iota
	RetainIfNew
	RetainNever
)

// Options are the choices that go with one filter. MQTT 3 has only QoS.
type Options struct {
	QoS               byte
	NoLocal           bool
	RetainAsPublished bool
	RetainHandling    RetainHandling
}

// OptionsFromByte reads the wire form, ignoring its reserved bits.
func OptionsFromByte(b byte) Options {
	return Options{QoS: b & 3, NoLocal: b&4 != 0, RetainAsPublished: b&8 != 0, RetainHandling: RetainHandling(b >> 4 & 3)}
}

// Byte gives the wire form.
func (o Options) Byte() byte {
	return o.QoS | flag(o.NoLocal, 4) | flag(o.RetainAsPublished, 8) | byte(o.RetainHandling)<<4
}

// A Request is one filter of a SUBSCRIBE.
type Request struct {
	Filter string
	Options
}

// MaxFilters limits one SUBSCRIBE or UNSUBSCRIBE, so that a packet of tiny
// filters cannot unpack to many times its size.
const MaxFilters = 65_535

// Subscribe is a SUBSCRIBE packet.
type Subscribe struct {
	PacketID       uint16
	SubscriptionID uint32
	// UserProperties holds, when decoded, only those named with ReservedPrefix.
	UserProperties []UserProperty
	Requests       []Request
}

// DecodeSubscribe reads a SUBSCRIBE.
func DecodeSubscribe(f Frame, version Version) (Subscribe, error) {
	r := f.open(version)
	s := Subscribe{PacketID: r.packetID()}
	reserved := byte(0xFC)
	if version == V5 {
		reserved = 0xC0
		for property := r.properties(subscribeProperties); property.next(&r); {
			if property.id == propSubscriptionID {
				s.SubscriptionID = property.number
			}
			s.UserProperties = r.keepReserved(s.UserProperties, &property.property)
		}
	}
	for r.moreFilters(len(s.Requests)) {
		filter, bits := string(r.text("topic filter")), r.byte("subscription options")
		options := OptionsFromByte(bits)
		switch {
		case bits&reserved != 0: // [MQTT-3.8.3-5]
			r.fail(MalformedPacket, "reserved subscription options are set")
		case options.QoS == 3:
			r.fail(ProtocolError, "it asks for QoS 3")
		case options.RetainHandling > RetainNever:
			r.fail(ProtocolError, "its Retain Handling is 3")
		}
		s.Requests = append(s.Requests, Request{Filter: filter, Options: options})
	}
	return s, r.finish()
}

// moreFilters reports whether another filter follows the count already read.
func (r *reader) moreFilters(count int) bool {
	switch {
	case len(r.rest) == 0 && count == 0: // [MQTT-3.8.3-2] [MQTT-3.10.3-2]
		r.fail(ProtocolError, "it has no topic filter")
	case len(r.rest) > 0 && count == MaxFilters:
		r.overLimit(MaxFilters, "filters")
	}
	return len(r.rest) > 0
}

// Append appends the packet.
func (s *Subscribe) Append(dst []byte, version Version) []byte {
	dst, body := begin(dst, TypeSubscribe)
	dst = appendUint16(dst, s.PacketID)
	if version == V5 {
		properties := len(dst)
		if s.SubscriptionID != 0 {
			dst = appendVarint(append(dst, byte(propSubscriptionID)), int(s.SubscriptionID))
		}
		dst = prefixLength(appendUserProperties(dst, s.UserProperties), properties)
	}
	for _, request := range s.Requests {
		options := request.QoS
		if version == V5 {
			options = request.Byte()
		}
		dst = append(appendBinary(dst, request.Filter), options)
	}
	return prefixLength(dst, body)
}

// Unsubscribe is an UNSUBSCRIBE packet.
type Unsubscribe struct {
	PacketID uint16
	Filters  []string
}

// DecodeUnsubscribe reads an UNSUBSCRIBE.
func DecodeUnsubscribe(f Frame, version Version) (Unsubscribe, error) {
	r := f.open(version)
	u := Unsubscribe{PacketID: r.packetID()}
	if version == V5 {
		r.skipProperties(unsubscribeProperties)
	}
	for r.moreFilters(len(u.Filters)) {
		u.Filters = append(u.Filters, string(r.text("topic filter")))
	}
	return u, r.finish()
}

// Append appends the packet.
func (u *Unsubscribe) Append(dst []byte, version Version) []byte {
	dst, body := begin(dst, TypeUnsubscribe)
	dst = appendUint16(dst, u.PacketID)
	if version == V5 {
		dst = append(dst, 0)
	}
	for _, filter := range u.Filters {
		dst = appendBinary(dst, filter)
	}
	return prefixLength(dst, body)
}

// FilterAck is a SUBACK or an UNSUBACK: one reason for each filter of the
// request. A granted subscription's reason is its QoS.
type FilterAck struct {
	Type     Type
	PacketID uint16
	Reasons  []Reason
}

// DecodeFilterAck reads a SUBACK or an UNSUBACK. In MQTT 3 the latter has no reasons.
func DecodeFilterAck(f Frame, version Version) (FilterAck, error) {
	r := f.open(version)
	a := FilterAck{Type: f.Type, PacketID: r.packetID()}
	if version == V5 {
		r.skipProperties(ackProperties)
	}
	for len(r.rest) > 0 && r.moreFilters(len(a.Reasons)) {
		a.Reasons = append(a.Reasons, Reason(r.byte("reason code")))
	}
	return a, r.finish()
}

// Append appends the packet.
func (a FilterAck) Append(dst []byte, version Version) []byte {
	dst, body := begin(dst, a.Type)
	dst = appendUint16(dst, a.PacketID)
	switch {
	case version == V5:
		dst = append(dst, 0)
		for _, reason := range a.Reasons {
			dst = append(dst, byte(reason.nearestFor(a.Type)))
		}
	case a.Type == TypeSuback:
		// MQTT 3.1 has no code for a refusal. Its clients either know 3.1.1's,
		// or read the low two bits and see the grant that 3.1 asks for.
		for _, reason := range a.Reasons {
			dst = append(dst, byte(min(reason, UnspecifiedError)))
		}
	}
	return prefixLength(dst, body)
}
