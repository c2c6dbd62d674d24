package tlsrecord

import (
	"encoding/binary"
	"net"
	"slices"
)

// The content types of records.
const (
	typeHandshake = 22
	typeData      = 23
)

// A splitter lies under crypto/tls, which writes only whole records and one write at a
// time, and cuts up those of the handshake. A message may span records (RFC 8446, 5.1).
//
// In TLS 1.2 every long one is plain. In TLS 1.3 those after the ServerHello are
// encrypted, so they are opened and sealed again in pieces. That changes their sequence
// numbers, which does no harm: data has other keys, and counts from zero again.
type splitter struct {
	net.Conn
	dataBytes int // the most content in a record

	suite          uint16
	secret         handshakeSecret
	opened, sealed uint64 // sequence numbers
	done           bool   // the handshake has been sent
}

func (s *splitter) Write(records []byte) (int, error) {
	// What is no record is the answer to a client that has sent plain HTTP.
	if s.done || len(records) < headerBytes || records[0] > typeData {
		return s.Conn.Write(records)
	}
	var out []byte
	for rest := records; len(rest) > 0; {
		size := headerBytes + int(binary.BigEndian.Uint16(rest[3:]))
		switch record := rest[:size]; {
		case record[0] == typeHandshake:
			out = s.splitPlain(out, record)
		case record[0] == typeData && !s.done:
			out = s.splitSealed(out, record)
		default:
			out = append(out, record...)
		}
		rest = rest[size:]
	}
	if _, err := s.Conn.Write(out); err != nil {
		return 0, err
	}
	return len(records), nil
}

func (s *splitter) splitPlain(out, record []byte) []byte {
	content := record[headerBytes:]
	if s.suite == 0 {
		// The first message is a ServerHello: type, length, version, random, session id, suite.
		const sessionID = 1 + 3 + 2 + 32
		s.suite = binary.BigEndian.Uint16(content[sessionID+1+int(content[sessionID]):])
	}
	for piece := range slices.Chunk(content, s.dataBytes) {
		out = append(appendHeader(out, record, len(piece)), piece...)
	}
	return out
}

// splitSealed knows that the handshake is over by a record that its keys do not open.
func (s *splitter) splitSealed(out, record []byte) []byte {
	var content []byte
	keys, err := s.secret.keys(s.suite)
	if err == nil {
		content, err = keys.Open(nil, keys.nonce(s.opened), record[headerBytes:], record[:headerBytes])
	}
	if err != nil {
		s.done, s.secret = true, nil
		return append(out, record...)
	}
	s.opened++
	// The true type comes last, since crypto/tls adds no padding.
	content, contentType := content[:len(content)-1], content[len(content)-1:]
	for piece := range slices.Chunk(content, s.dataBytes) {
		header := appendHeader(nil, record, len(piece)+1+keys.Overhead())
		out = keys.Seal(append(out, header...), keys.nonce(s.sealed), slices.Concat(piece, contentType), header)
		s.sealed++
	}
	return out
}

// appendHeader takes the type and the version from a record.
func appendHeader(out, record []byte, size int) []byte {
	return binary.BigEndian.AppendUint16(append(out, record[:3]...), uint16(size))
}
