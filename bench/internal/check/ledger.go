// Package check numbers payloads and verifies that a subscriber gets each of
// them once, intact, and in its publisher's order.
//
// A payload is laid out as
//
//	publisher index (4 bytes) | sequence number, from 0 (8 bytes) | filler
package check

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// MinPayloadBytes is the size of a payload with no filler.
const MinPayloadBytes = 12

// The faults that a Ledger finds. It stops at the first gap, so it cannot know
// whether the missing message would still have come.
var (
	ErrGap      = errors.New("lost or out of order")
	ErrRepeated = errors.New("repeated")
	ErrLost     = errors.New("lost")
	ErrDamaged  = errors.New("damaged")
	ErrStray    = errors.New("misrouted")
)

// NewPayload returns a publisher's first payload.
func NewPayload(publisher, size int) []byte {
	payload := make([]byte, size)
	binary.LittleEndian.PutUint32(payload, uint32(publisher))
	for index := MinPayloadBytes; index < size; index++ {
		payload[index] = byte(index)
	}
	return payload
}

// SetSequence turns a payload into another of the same publisher.
func SetSequence(payload []byte, sequence uint64) {
	binary.LittleEndian.PutUint64(payload[4:], sequence)
}

// Ledger is one subscriber's account of a consecutive range of publishers.
type Ledger struct {
	firstPublisher int
	received       []uint64
	filler         []byte
}

// NewLedger expects payloads of the given size from the given publishers.
func NewLedger(firstPublisher, publishers, payloadBytes int) *Ledger {
	return &Ledger{
		firstPublisher: firstPublisher,
		received:       make([]uint64, publishers),
		filler:         NewPayload(0, payloadBytes)[MinPayloadBytes:],
	}
}

// Record checks one delivery and returns its publisher's index.
func (l *Ledger) Record(payload []byte) (publisher int, err error) {
	if len(payload) < MinPayloadBytes || !bytes.Equal(payload[MinPayloadBytes:], l.filler) {
		return 0, fmt.Errorf("%w: a payload of %d bytes is not what was sent", ErrDamaged, len(payload))
	}
	publisher = int(binary.LittleEndian.Uint32(payload))
	slot := publisher - l.firstPublisher
	if slot < 0 || slot >= len(l.received) {
		return 0, fmt.Errorf("%w: a message of publisher %d", ErrStray, publisher)
	}
	sequence, due := binary.LittleEndian.Uint64(payload[4:]), l.received[slot]
	if sequence != due {
		fault := ErrGap
		if sequence < due {
			fault = ErrRepeated
		}
		return 0, fmt.Errorf("%w: message %d of publisher %d came when %d was due", fault, sequence, publisher, due)
	}
	l.received[slot]++
	return publisher, nil
}

// Received counts the messages recorded from a publisher.
func (l *Ledger) Received(publisher int) uint64 {
	return l.received[publisher-l.firstPublisher]
}

// Complete finds a loss at the end of a stream, where no later message reveals it.
func (l *Ledger) Complete(publisher int, sent uint64) error {
	if received := l.Received(publisher); received != sent {
		return fmt.Errorf("%w: %d of publisher %d's %d messages came", ErrLost, received, publisher, sent)
	}
	return nil
}
