package packet

// Connack is a CONNACK packet. Only MQTT 5 carries the fields after Reason,
// and each is left out when it is zero.
type Connack struct {
	SessionPresent bool
	Reason         Reason

	ReasonString      string
	AssignedClientID  string
	ReceiveMaximum    uint16
	TopicAliasMaximum uint16
	MaximumPacketSize uint32
	// These two are set when the broker overrules what the client asked for.
	KeepAliveSeconds     uint16
	SessionExpirySeconds uint32
	// UserProperties holds, when decoded, only those named with ReservedPrefix.
	UserProperties []UserProperty

	// These are what another broker cannot do. They are decoded, and never appended.
	NoQoS1, NoQoS2, NoRetain bool
}

// returnCodeReasons has the reason for each of MQTT 3's return codes.
var returnCodeReasons = [...]Reason{Success, UnsupportedVersion, ClientIDNotValid, ServerUnavailable, BadUserNameOrPassword, NotAuthorized}

// DecodeConnack reads the answer to a CONNECT of a version. A broker that does not speak MQTT 5
// says so in the form of MQTT 3.
func DecodeConnack(f Frame, version Version) (Connack, error) {
	r := f.open(version)
	c := Connack{SessionPresent: r.byte("acknowledge flags")&1 != 0, Reason: Reason(r.byte("reason code"))}
	if version != V5 || len(r.rest) == 0 {
		if int(c.Reason) < len(returnCodeReasons) {
			c.Reason = returnCodeReasons[c.Reason]
		}
		return c, r.finish()
	}
	for property := r.properties(connackProperties); property.next(&r); {
		switch property.id {
		case propReasonString:
			c.ReasonString = string(property.value)
		case propAssignedClientID:
			c.AssignedClientID = string(property.value)
		case propReceiveMaximum:
			c.ReceiveMaximum = uint16(property.number)
		case propTopicAliasMaximum:
			c.TopicAliasMaximum = uint16(property.number)
		case propMaximumPacketSize:
			c.MaximumPacketSize = property.number
		case propServerKeepAlive:
			c.KeepAliveSeconds = uint16(property.number)
		case propSessionExpiry:
			c.SessionExpirySeconds = property.number
		case propMaximumQoS:
			c.NoQoS1, c.NoQoS2 = property.number == 0, true
		case propRetainAvailable:
			c.NoRetain = property.number == 0
		case propUser:
			c.UserProperties = r.keepReserved(c.UserProperties, &property.property)
		}
	}
	return c, r.finish()
}

// returnCode translates a reason for MQTT 3, which has no code for a packet
// that breaks the protocol: that is answered by closing the connection.
func (r Reason) returnCode() (code byte, ok bool) {
	switch r {
	case Success:
		return 0, true
	case UnsupportedVersion:
		return 1, true
	case ClientIDNotValid:
		return 2, true
	case ServerUnavailable, ServerBusy, UseAnotherServer, QuotaExceeded, ConnectionRateExceeded:
		return 3, true
	case BadUserNameOrPassword:
		return 4, true
	case NotAuthorized, Banned:
		return 5, true
	}
	return 0, false
}

// Append appends the packet, or nothing if the version cannot give its reason.
func (c *Connack) Append(dst []byte, version Version) []byte {
	reason := c.Reason.nearestFor(TypeConnack)
	present := c.SessionPresent && reason == Success // [MQTT-3.2.2-6]
	if version != V5 {
		code, ok := reason.returnCode()
		if !ok {
			return dst
		}
		return append(dst, byte(TypeConnack)<<4, 2, flag(present && version != V31, 1), code)
	}
	dst, body := begin(dst, TypeConnack)
	dst = append(dst, flag(present, 1), byte(reason))
	properties := len(dst)
	dst = appendReasonString(dst, c.ReasonString)
	dst = appendTextProperty(dst, propAssignedClientID, c.AssignedClientID)
	if c.ReceiveMaximum != 0 {
		dst = appendUint16Property(dst, propReceiveMaximum, c.ReceiveMaximum)
	}
	if c.TopicAliasMaximum != 0 {
		dst = appendUint16Property(dst, propTopicAliasMaximum, c.TopicAliasMaximum)
	}
	if c.MaximumPacketSize != 0 {
		dst = appendUint32Property(dst, propMaximumPacketSize, min(c.MaximumPacketSize, MaxSize))
	}
	if c.KeepAliveSeconds != 0 {
		dst = appendUint16Property(dst, propServerKeepAlive, c.KeepAliveSeconds)
	}
	if c.SessionExpirySeconds != 0 {
		dst = appendUint32Property(dst, propSessionExpiry, c.SessionExpirySeconds)
	}
	return prefixLength(prefixLength(appendUserProperties(dst, c.UserProperties), properties), body)
}
