package cluster

import (
	"encoding/binary"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// A frame is one entry of an inbox. Its header is, big-endian:
//
//	lane 4 bits | flags 4 bits | shard 4 | incarnation 8 | offset 8 | round 8 | received 8 | consumed 8 | gap 8
type frame struct {
	flags flags
	// lane is what the sender calls the pipe.
	lane lane
	from backplane.Run
	// offset is the place of the frame's data in the sender's stream. Without data
	// it says how much has been sent.
	offset uint64
	// round starts at 1, and grows each time that the sender goes back.
	round uint64
	// received and consumed are how much of the opposite stream has arrived without
	// a gap, and how much of that has been read.
	received, consumed uint64
	// gap is a round of the opposite stream in which bytes went missing, or 0.
	gap uint64
}

type flags byte

const (
	// flagProbe asks for an answer at once.
	flagProbe flags = 1 << iota
	// flagNudge says that the table of members has changed.
	flagNudge
)

const (
	flagBits     = 4
	runBytes     = 4 + 8
	headerBytes  = 1 + runBytes + 5*8
	waybillBytes = 2*runBytes + 8 + 3*4
)

func (f frame) header() []byte {
	header := appendRun(append(make([]byte, 0, headerBytes), byte(f.lane)<<flagBits|byte(f.flags)), f.from)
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
	f.lane, f.flags, f.from = lane(header[0]>>flagBits), flags(header[0]&(1<<flagBits-1)), readRun(header[1:])
	for i, number := range [...]*uint64{&f.offset, &f.round, &f.received, &f.consumed, &f.gap} {
		*number = binary.BigEndian.Uint64(header[1+runBytes+8*i:])
	}
	return f, f.lane < lanes
}

// A waybill follows the header of a frame that is on its way to another group,
// and whose data is packed. The sender names the whole way, so nodes that
// disagree about the representatives cannot send it in circles.
//
//	to 12 | gate 12 | number 8 | size 4 | literal 4 | messages 4
type waybill struct {
	// gate is the node that unpacks the frame: the representative of the receiver.
	to, gate backplane.Run
	packing
}

func (w waybill) appendTo(header []byte) []byte {
	header = binary.BigEndian.AppendUint64(appendRun(appendRun(header, w.to), w.gate), w.number)
	for _, number := range [...]uint32{w.size, w.literal, w.messages} {
		header = binary.BigEndian.AppendUint32(header, number)
	}
	return header
}

func parseWaybill(text string) (w waybill, ok bool) {
	if len(text) != waybillBytes {
		return w, false
	}
	var fields [waybillBytes]byte
	copy(fields[:], text)
	w.to, w.gate, w.number = readRun(fields[:]), readRun(fields[runBytes:]), binary.BigEndian.Uint64(fields[2*runBytes:])
	for i, number := range [...]*uint32{&w.size, &w.literal, &w.messages} {
		*number = binary.BigEndian.Uint32(fields[2*runBytes+8+4*i:])
	}
	return w, w.literal <= w.size && w.size <= frameBytes
}

func appendRun(data []byte, run backplane.Run) []byte {
	return binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(data, run.Shard), run.Incarnation)
}

func readRun(data []byte) backplane.Run {
	return backplane.Run{Shard: binary.BigEndian.Uint32(data), Incarnation: binary.BigEndian.Uint64(data[4:])}
}
