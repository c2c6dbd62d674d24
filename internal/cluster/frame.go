package cluster

import (
	"encoding/binary"

	"github.com/heirmq/heirmq/internal/backplane"
)

// A frame is one entry of an inbox. Its header is, big-endian:
//
//	flags 1 | shard 4 | incarnation 8 | offset 8 | round 8 | received 8 | consumed 8 | gap 8
type frame struct {
	flags flags
	from  backplane.Run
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

const headerBytes = 1 + 4 + 6*8

func (f frame) header() []byte {
	header := append(make([]byte, 0, headerBytes), byte(f.flags))
	header = binary.BigEndian.AppendUint32(header, f.from.Shard)
	for _, number := range [...]uint64{f.from.Incarnation, f.offset, f.round, f.received, f.consumed, f.gap} {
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
	f.flags, f.from.Shard = flags(header[0]), binary.BigEndian.Uint32(header[1:])
	for i, number := range [...]*uint64{&f.from.Incarnation, &f.offset, &f.round, &f.received, &f.consumed, &f.gap} {
		*number = binary.BigEndian.Uint64(header[5+8*i:])
	}
	return f, true
}
