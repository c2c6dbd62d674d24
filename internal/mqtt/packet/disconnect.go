package packet

// Disconnect is a DISCONNECT packet. In MQTT 3 it has no fields, and only clients send it.
type Disconnect struct {
	Reason               Reason
	ReasonString         string
	SessionExpirySeconds uint32
	HasSessionExpiry     bool
}

// DecodeDisconnect reads a DISCONNECT.
func DecodeDisconnect(f Frame, version Version) (Disconnect, error) {
	var d Disconnect
	r := f.open(version)
	if version != V5 || len(r.rest) == 0 {
		return d, r.finish()
	}
	d.Reason = r.reason()
	if len(r.rest) == 0 {
		return d, r.finish()
	}
	for property := r.properties(disconnectProperties); property.next(&r); {
		switch property.id {
		case propSessionExpiry:
			d.SessionExpirySeconds, d.HasSessionExpiry = property.number, true
		case propReasonString:
			d.ReasonString = string(property.value)
		}
	}
	return d, r.finish()
}

// Append appends the packet.
func (d Disconnect) Append(dst []byte, version Version) []byte {
	if version != V5 {
		return AppendEmpty(dst, TypeDisconnect)
	}
	dst, body := begin(dst, TypeDisconnect)
	dst = append(dst, byte(d.Reason.nearestFor(TypeDisconnect)))
	properties := len(dst)
	if d.HasSessionExpiry {
		dst = appendUint32Property(dst, propSessionExpiry, d.SessionExpirySeconds)
	}
	dst = appendReasonString(dst, d.ReasonString)
	return prefixLength(prefixLength(dst, properties), body)
}
