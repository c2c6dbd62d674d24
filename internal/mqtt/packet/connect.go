package packet

import "fmt"

// Connect is a CONNECT packet.
type Connect struct {
	Version Version
	// Bridge is set by a broker that bridges over MQTT 3: it raises the top bit
	// of the protocol level to ask that its own messages do not come back.
	Bridge           bool
	ClientID         string
	CleanStart       bool
	KeepAliveSeconds uint16
	Will             *Will

	HasUsername, HasPassword bool
	Username                 string
	Password                 []byte

	// The properties of MQTT 5; zero when absent.
	SessionExpirySeconds uint32
	ReceiveMaximum       uint16
	MaximumPacketSize    uint32
	TopicAliasMaximum    uint16
	AuthMethod           string
	// UserProperties holds, when decoded, only those named with ReservedPrefix.
	UserProperties []UserProperty
}

// Will is the message that a client leaves behind.
type Will struct {
	Topic   string
	Payload []byte
	QoS     byte
	Retain  bool
	// Properties are those that reach subscribers unaltered, still encoded.
	Properties    []byte
	DelaySeconds  uint32
	ExpirySeconds uint32
	HasExpiry     bool
}

const (
	connectReserved   = 0x01
	connectCleanStart = 0x02
	connectWill       = 0x04
	connectWillQoS    = 0x18
	connectWillRetain = 0x20
	connectPassword   = 0x40
	connectUsername   = 0x80

	bridgeBit = 0x80
)

func (v Version) protocolName() string {
	if v == V31 {
		return "MQIsdp"
	}
	return "MQTT"
}

// DecodeConnect reads a CONNECT. With an error, the result's Version is the one
// to answer in, or zero if the peer does not speak MQTT at all.
func DecodeConnect(f Frame) (Connect, error) {
	var c Connect
	r := reader{rest: f.Body, packet: TypeConnect}
	name, level := string(r.binary("protocol name")), r.byte("protocol level")
	version := Version(level &^ bridgeBit)
	switch {
	case name != V31.protocolName() && name != V5.protocolName(): // [MQTT-3.1.2-1]
		r.fail(UnsupportedVersion, "the protocol name is not MQTT")
	case version < V31 || version > V5 || name != version.protocolName(): // [MQTT-3.1.2-2]
		c.Version = V311
		r.fail(UnsupportedVersion, fmt.Sprintf("%s at protocol level %d is not supported", name, level))
	default:
		c.Version, c.Bridge = version, level&bridgeBit != 0
	}
	if r.err != nil {
		return c, r.err
	}

	r = Frame{Type: TypeConnect, Flags: f.Flags, Body: r.rest}.open(c.Version)
	r.checkLength(f, c.Version)
	flags := c.decodeFlags(&r)
	c.KeepAliveSeconds = r.uint16("keep alive")
	if c.Version == V5 {
		c.decodeProperties(&r)
	}
	c.ClientID = string(r.text("client id"))
	if flags&connectWill != 0 {
		c.Will = &Will{QoS: flags & connectWillQoS >> 3, Retain: flags&connectWillRetain != 0}
		c.Will.decode(&r, c.Version)
	}
	// MQTT 3.1 lets the packet end before credentials that its flags announce.
	present := func() bool { return c.Version != V31 || len(r.rest) > 0 }
	if c.HasUsername = flags&connectUsername != 0 && present(); c.HasUsername {
		c.Username = string(r.text("user name"))
	}
	if c.HasPassword = flags&connectPassword != 0 && present(); c.HasPassword {
		c.Password = r.binary("password")
	}
	return c, r.finish()
}

func (c *Connect) decodeFlags(r *reader) byte {
	flags := r.byte("connect flags")
	c.CleanStart = flags&connectCleanStart != 0
	switch {
	case flags&connectReserved != 0: // [MQTT-3.1.2-3]
		r.fail(MalformedPacket, "the reserved connect flag is set")
	case flags&connectWillQoS == connectWillQoS: // [MQTT-3.1.2-12]
		r.fail(MalformedPacket, "the will's QoS is 3")
	case c.Version != V31 && flags&connectWill == 0 && flags&(connectWillQoS|connectWillRetain) != 0: // [MQTT-3.1.2-11]
		r.fail(MalformedPacket, "a will QoS or will retain flag is set without a will")
	case c.Version != V5 && flags&connectPassword != 0 && flags&connectUsername == 0: // 3.1.1's [MQTT-3.1.2-22]
		r.fail(MalformedPacket, "a password is given without a user name")
	}
	return flags
}

func (c *Connect) decodeProperties(r *reader) {
	property := r.properties(connectProperties)
	for property.next(r) {
		switch property.id {
		case propSessionExpiry:
			c.SessionExpirySeconds = property.number
		case propReceiveMaximum:
			c.ReceiveMaximum = uint16(property.number)
		case propMaximumPacketSize:
			c.MaximumPacketSize = property.number
		case propTopicAliasMaximum:
			c.TopicAliasMaximum = uint16(property.number)
		case propAuthMethod:
			if c.AuthMethod = string(property.value); c.AuthMethod == "" { // [MQTT-4.12.0-1]
				r.fail(BadAuthenticationMethod, "the Authentication Method is empty")
			}
		case propUser:
			c.UserProperties = r.keepReserved(c.UserProperties, &property.property)
		}
	}
	if property.seen&(1<<propAuthData|1<<propAuthMethod) == 1<<propAuthData {
		r.fail(ProtocolError, "Authentication Data is given without a method")
	}
}

func (w *Will) decode(r *reader, version Version) {
	if version == V5 {
		for property := r.properties(willProperties); property.next(r); {
			switch {
			case property.id == propWillDelay:
				w.DelaySeconds = property.number
			case property.id == propMessageExpiry:
				w.ExpirySeconds, w.HasExpiry = property.number, true
			case !property.reserved():
				w.Properties = append(w.Properties, property.raw...)
			}
		}
	}
	w.Topic = string(r.text("will topic"))
	w.Payload = r.binary("will payload")
}

// Append appends the packet.
func (c *Connect) Append(dst []byte) []byte {
	dst, body := begin(dst, TypeConnect)
	flags := flag(c.CleanStart, connectCleanStart) | flag(c.HasUsername, connectUsername) | flag(c.HasPassword, connectPassword)
	if c.Will != nil {
		flags |= connectWill | c.Will.QoS<<3 | flag(c.Will.Retain, connectWillRetain)
	}
	dst = append(appendBinary(dst, c.Version.protocolName()), byte(c.Version)|flag(c.Bridge, bridgeBit), flags)
	dst = appendUint16(dst, c.KeepAliveSeconds)
	if c.Version == V5 {
		dst = prefixLength(c.appendProperties(dst), len(dst))
	}
	dst = appendBinary(dst, c.ClientID)
	if c.Will != nil {
		dst = c.Will.append(dst, c.Version)
	}
	if c.HasUsername {
		dst = appendBinary(dst, c.Username)
	}
	if c.HasPassword {
		dst = appendBinary(dst, c.Password)
	}
	return prefixLength(dst, body)
}

func (c *Connect) appendProperties(dst []byte) []byte {
	if c.SessionExpirySeconds != 0 {
		dst = appendUint32Property(dst, propSessionExpiry, c.SessionExpirySeconds)
	}
	if c.ReceiveMaximum != 0 {
		dst = appendUint16Property(dst, propReceiveMaximum, c.ReceiveMaximum)
	}
	if c.MaximumPacketSize != 0 {
		dst = appendUint32Property(dst, propMaximumPacketSize, c.MaximumPacketSize)
	}
	if c.TopicAliasMaximum != 0 {
		dst = appendUint16Property(dst, propTopicAliasMaximum, c.TopicAliasMaximum)
	}
	return appendUserProperties(appendTextProperty(dst, propAuthMethod, c.AuthMethod), c.UserProperties)
}

func (w *Will) append(dst []byte, version Version) []byte {
	if version == V5 {
		start := len(dst)
		if w.DelaySeconds != 0 {
			dst = appendUint32Property(dst, propWillDelay, w.DelaySeconds)
		}
		if w.HasExpiry {
			dst = appendUint32Property(dst, propMessageExpiry, w.ExpirySeconds)
		}
		dst = prefixLength(append(dst, w.Properties...), start)
	}
	return appendBinary(appendBinary(dst, w.Topic), w.Payload)
}
