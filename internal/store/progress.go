package store

import (
	"encoding/binary"
	"math"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Progress is stored in uvarints, but for the bytes marked (1). A list begins
// with its count, and text with its length.
//
//	NextSeq | NextLane | NextPosition | Shared (1) | FirstExpiry | LastExpiry
//	lanes:    Lane | Head | Tail-Head | Bytes
//	flights:  Position, less that of the one before | Released (1)
//	received: packet id
//	replays:  Filter | From | Before | At
//	drops, with no count: reason (1) | count
//	endOfDrops (1), if there are lanes, and for each: Since | Removed, each less the one before
func appendProgress(data []byte, p *session.Progress) []byte {
	data = appendNumbers(data, p.NextSeq, p.NextLane, p.NextPosition)
	data = append(data, bitIf(p.Summary.Shared, 1))
	data = appendNumbers(data, uint64(p.Summary.FirstExpiry), uint64(p.Summary.LastExpiry))

	data = appendCount(data, len(p.Lanes))
	for _, cursor := range p.Lanes {
		data = appendNumbers(data, cursor.Lane, cursor.Head, cursor.Tail-cursor.Head, uint64(cursor.Bytes))
	}
	data = appendCount(data, len(p.Flights))
	var previous uint64
	for _, slot := range p.Flights {
		data = append(binary.AppendUvarint(data, slot.Position-previous), bitIf(slot.Released, 1))
		previous = slot.Position
	}
	data = appendCount(data, len(p.Received))
	for _, packetID := range p.Received {
		data = binary.AppendUvarint(data, uint64(packetID))
	}
	data = appendCount(data, len(p.Replays))
	for _, replay := range p.Replays {
		data = appendNumbers(appendSized(appendSized(data, replay.Filter), replay.From), replay.Before, replay.At)
	}
	for reason, count := range p.Drops.All() {
		data = binary.AppendUvarint(append(data, byte(reason)), count)
	}
	if len(p.Lanes) > 0 {
		data = append(data, endOfDrops)
	}
	for _, cursor := range p.Lanes {
		data = appendCount(binary.AppendUvarint(data, uint64(cursor.Since)), len(cursor.Removed))
		before := cursor.Head
		for _, position := range cursor.Removed {
			data, before = binary.AppendUvarint(data, position-before), position
		}
	}
	return data
}

// endOfDrops is no reason. Before data format 3, the record ended with the drops.
const endOfDrops = math.MaxUint8

func decodeProgress(data []byte) (*session.Progress, error) {
	d := decoder{data: data}
	p := &session.Progress{NextSeq: d.uvarint(), NextLane: d.uvarint(), NextPosition: d.uvarint()}
	p.Summary = session.Summary{Shared: d.byte() != 0, FirstExpiry: message.Time(d.uvarint()), LastExpiry: message.Time(d.uvarint())}

	for range d.count() {
		cursor := session.Cursor{Lane: d.uvarint(), Head: d.uvarint()}
		cursor.Tail = cursor.Head + d.upTo(math.MaxUint64-cursor.Head)
		cursor.Bytes = int64(d.upTo(math.MaxInt64))
		p.Lanes = append(p.Lanes, cursor)
	}
	var position uint64
	for range d.count() {
		position += d.uvarint()
		p.Flights = append(p.Flights, session.Slot{Position: position, Released: d.byte() != 0})
	}
	for range d.count() {
		p.Received = append(p.Received, uint16(d.upTo(math.MaxUint16)))
	}
	for range d.count() {
		p.Replays = append(p.Replays, session.Replay{
			Filter: string(d.sized()), From: string(d.sized()), Before: d.uvarint(), At: d.uvarint(),
		})
	}
	for len(d.data) > 0 && d.data[0] != endOfDrops {
		// A later version may count reasons that this one has no name for.
		if reason, count := session.DropReason(d.byte()), d.uvarint(); reason < session.DropReasons && count > 0 {
			p.Drops.Add(reason, count)
		}
	}
	if len(d.data) > 0 {
		d.byte()
		for i := range p.Lanes {
			d.restOfCursor(&p.Lanes[i])
		}
	}
	return p, d.finish()
}

func (d *decoder) restOfCursor(cursor *session.Cursor) {
	cursor.Since = message.Time(d.uvarint())
	position := cursor.Head
	for range d.count() {
		step := d.uvarint()
		if step == 0 || step >= cursor.Tail-position {
			d.fail()
			return
		}
		position += step
		cursor.Removed = append(cursor.Removed, position)
	}
}
