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
	return prefixLength(prefixLength(dst, properties), body)
}
