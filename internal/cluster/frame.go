package cluster

import (
	"encoding/binary"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// A frame is one entry of an inbox. Its header is, big-endian:
//
//	kind 4 bits | flags 4 bits | shard 4 | incarnation 8 | offset 8 | round 8 | received 8 | consumed 8 | gap 8
type frame struct {
	flags flags
	// kind identifies the stream, from the sender's point of view.
	kind streamKind
	from backplane.Run
	// offset is the position of the frame's data in the sender's stream. In a frame without
	// data, it says how much has been sent so far.
	offset uint64
	// round starts at 1, and grows each time that the sender rewinds to retransmit.
	round uint64
	// received and consumed acknowledge the opposite direction: how many bytes have arrived
	// without a gap, and how many of those the reader has taken.
	received, consumed uint64
	// gap asks for a retransmission. It is the round of the opposite direction in which
	// bytes went missing, or 0.
	gap uint64
}

type flags byte

// flagProbe asks for an answer at once.
const flagProbe flags = 1

const (
	flagBits         = 4
	runBytes         = 4 + 8
	headerBytes      = 1 + runBytes + 5*8
	relayHeaderBytes = 2*runBytes + 8 + 3*4
)

func (f frame) header() []byte {
	header := appendRun(append(make([]byte, 0, headerBytes), byte(f.kind)<<flagBits|byte(f.flags)), f.from)
	for _, number := range [...]uint64{f.offset, f.round, f.received, f.consumed, f.gap} {
		header = binary.BigEndian.AppendUint64(header, number)
	}
	return header
}

func parseFrame(text string) (f frame, ok bool) {
	if len(text) != headerBytes {
		return f, false
	}
	var header [headerBytes]byte
	copy(header[:], text)
	f.kind, f.flags, f.from = streamKind(header[0]>>flagBits), flags(header[0]&(1<<flagBits-1)), readRun(header[1:])
	for i, number := range [...]*uint64{&f.offset, &f.round, &f.received, &f.consumed, &f.gap} {
		*number = binary.BigEndian.Uint64(header[1+runBytes+8*i:])
	}
	return f, f.kind < streamKinds
}

// A relayHeader follows the header of a frame that is on its way to another group, and
// whose data is packed. The sender fixes the whole route, so nodes that disagree about the
// representatives cannot forward a frame in circles.
//
//	to 12 | gateway 12 | number 8 | size 4 | literal 4 | messages 4
type relayHeader struct {
	// to is the receiver. gateway is its representative, which unpacks the frame.
	to, gateway backplane.Run
	packing
}

func (h relayHeader) appendTo(header []byte) []byte {
	header = binary.BigEndian.AppendUint64(appendRun(appendRun(header, h.to), h.gateway), h.number)
	for _, number := range [...]uint32{h.size, h.literal, h.messages} {
		header = binary.BigEndian.AppendUint32(header, number)
	}
	return header
}

func parseRelayHeader(text string) (h relayHeader, ok bool) {
	if len(text) != relayHeaderBytes {
		return h, false
	}
	var fields [relayHeaderBytes]byte
	copy(fields[:], text)
	h.to, h.gateway, h.number = readRun(fields[:]), readRun(fields[runBytes:]), binary.BigEndian.Uint64(fields[2*runBytes:])
	for i, number := range [...]*uint32{&h.size, &h.literal, &h.messages} {
		*number = binary.BigEndian.Uint32(fields[2*runBytes+8+4*i:])
	}
	return h, h.literal <= h.size && h.size <= frameBytes
}

func appendRun(data []byte, run backplane.Run) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(data, run.Shard), run.Incarnation)
}

func readRun(data []byte) backplane.Run {
	return backplane.Run{Shard: binary.BigEndian.Uint32(data), Incarnation: binary.BigEndian.Uint64(data[4:])}
}
