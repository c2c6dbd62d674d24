package check

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

// Checklist is an account of publisher 0's first messages, which may come in
// any order, as retained ones do.
type Checklist struct {
	seen []bool
	want []byte
}

// NewChecklist expects count payloads of the given size.
func NewChecklist(count, payloadBytes int) *Checklist {
	return &Checklist{seen: make([]bool, count), want: NewPayload(0, payloadBytes)}
}

// Record checks one delivery and returns its sequence number.
func (c *Checklist) Record(payload []byte) (sequence uint64, err error) {
	if len(payload) == len(c.want) {
		sequence = binary.LittleEndian.Uint64(payload[4:])
		SetSequence(c.want, sequence)
	}
	switch {
	case !bytes.Equal(payload, c.want) || sequence >= uint64(len(c.seen)):
		return 0, fmt.Errorf("%w: a payload of %d bytes is not what was sent", ErrDamaged, len(payload))
	case c.seen[sequence]:
		return 0, fmt.Errorf("%w: message %d", ErrRepeated, sequence)
	}
	c.seen[sequence] = true
	return sequence, nil
}
