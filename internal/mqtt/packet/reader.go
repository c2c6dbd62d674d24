package packet

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"unicode/utf8"
)

// A reader takes fields from the front of a packet's body. After the first
// fault every field reads as zero, so a decoder checks for errors once, in finish.
type reader struct {
	rest   []byte
	packet Type
	err    *Error
}

// open starts to read any frame but a PUBLISH.
func (f Frame) open(version Version) reader {
	r := reader{rest: f.Body, packet: f.Type}
	// MQTT 3.1 sets DUP on a repeated PUBREL, SUBSCRIBE or UNSUBSCRIBE, and
	// leaves the flags of the other packets unspecified.
	if version != V31 && f.Flags != f.Type.flags() {
		r.fail(MalformedPacket, "its reserved flags are wrong")
	}
	r.checkLength(f, version)
	return r
}

// checkLength refuses a padded remaining length, which only MQTT 5 forbids [MQTT-1.5.5-1].
func (r *reader) checkLength(f Frame, version Version) {
	if version == V5 && f.Size() > 1+varintSize(len(f.Body))+len(f.Body) {
		r.fail(MalformedPacket, "the remaining length is not in its shortest form")
	}
}

func (r *reader) fail(reason Reason, cause string) {
	if r.err == nil {
		r.err = &Error{Reason: reason, Cause: r.packet.String() + ": " + cause}
	}
	r.rest = nil
}

func (r *reader) overLimit(limit int, what string) {
	r.fail(QuotaExceeded, fmt.Sprintf("it is over the limit of %d %s in one packet", limit, what))
}

func (r *reader) finish() error {
	if len(r.rest) > 0 {
		r.fail(MalformedPacket, "bytes follow its last field")
	}
	if r.err != nil {
		return r.err
	}
	return nil
}

func (r *reader) take(size int, field string) []byte {
	if size > len(r.rest) {
		r.fail(MalformedPacket, "it ends inside the "+field)
		return nil
	}
	taken := r.rest[:size:size]
	r.rest = r.rest[size:]
	return taken
}

func (r *reader) byte(field string) byte {
	if b := r.take(1, field); b != nil {
		return b[0]
	}
	return 0
}

func (r *reader) uint16(field string) uint16 {
	if b := r.take(2, field); b != nil {
		return binary.BigEndian.Uint16(b)
	}
	return 0
}

func (r *reader) uint32(field string) uint32 {
	if b := r.take(4, field); b != nil {
		return binary.BigEndian.Uint32(b)
	}
	return 0
}

func (r *reader) varint(field string) uint32 {
	value, size := binary.Uvarint(r.rest[:min(len(r.rest), 4)])
	if size <= 0 || size != varintSize(int(value)) { // [MQTT-1.5.5-1]
		r.fail(MalformedPacket, "the "+field+" is not a valid variable byte integer")
		return 0
	}
	r.rest = r.rest[size:]
	return uint32(value)
}

func (r *reader) binary(field string) []byte { return r.take(int(r.uint16(field)), field) }

// text reads a string without copying it [MQTT-1.5.4-1] [MQTT-1.5.4-2].
func (r *reader) text(field string) []byte {
	text := r.binary(field)
	if !validText(text) {
		r.fail(MalformedPacket, "the "+field+" is not valid UTF-8, or holds U+0000")
		return nil
	}
	return text
}

func validText(text []byte) bool {
	return plainASCII(text) || utf8.Valid(text) && bytes.IndexByte(text, 0) < 0
}

// plainASCII reports whether a text of at least eight bytes is ASCII without U+0000, as nearly every topic is.
func plainASCII(text []byte) bool {
	const ones = 0x0101010101010101
	for at := 0; at < len(text) && len(text) >= 8; at += 8 {
		if word := binary.LittleEndian.Uint64(text[min(at, len(text)-8):]); (word|(word-ones))&(0x80*ones) != 0 {
			return false
		}
	}
	return len(text) >= 8
}

func (r *reader) reason() Reason {
	reason := Reason(r.byte("reason code"))
	if !reason.definedFor(r.packet) { // [MQTT-3.4.2-1] [MQTT-3.14.2-1]
		r.fail(ProtocolError, "reason code "+reason.String()+" does not belong in it")
	}
	return reason
}

func (r *reader) packetID() uint16 {
	id := r.uint16("packet id")
	if id == 0 { // [MQTT-2.2.1-3]
		r.fail(ProtocolError, "the packet id is 0")
	}
	return id
}
