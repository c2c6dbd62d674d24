package store

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"unsafe"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/mqtt/message"
)

// Messages are stored in these forms. Numbers are uvarints unless a size is
// given, and text and bytes begin with their length.
//
//	run:      referringRun (1), if it has a reference | count | entry...
//	flights:  count | (Position | lent (1) | Origin, if lent | entry)...
//	retained: message, with an empty Topic
//	shared:   message
//
//	entry:    flags (1) | Seq | via or Envelope, if flagged | history, if flagged |
//	          message, or a reference to a shared one if flagged
//	history:  JSON, which is empty if the record's last history is the same
//	reference: shard (4) | Seq
//	via:      Share | count | subscription id...
//	message:  flags (1) | shard (4) | Seq | Time (8), if flagged | Expires | Topic | Publisher |
//	          Properties, or only their length if they are in the blob |
//	          Payload, or only the blob's length if there is one
//	blob:     Properties, if flagged | Payload, both without a length
const (
	maskQoS    = 3
	flagRetain = 4

	flagRedelivered = 8 // of an entry
	flagVia         = 16
	flagEnvelope    = 32
	flagHistory     = 64
	flagReference   = 128

	flagBlob           = 8 // of a message
	flagBlobProperties = 16
	flagTime           = 32
	flagShared         = 64

	// referringRun is no count, since a run is never empty.
	referringRun = 0
)

func appendMessage(data []byte, m *message.Message) []byte {
	blob, properties := hasBlob(m), blobProperties(m)
	data = append(data, m.QoS&maskQoS|bitIf(m.Retain, flagRetain)|bitIf(blob, flagBlob)|bitIf(properties != nil, flagBlobProperties)|
		bitIf(m.Time != 0, flagTime)|bitIf(m.Shared, flagShared))
	data = binary.BigEndian.AppendUint32(data, m.ID.Shard)
	if data = binary.AppendUvarint(data, m.ID.Seq); m.Time != 0 {
		data = binary.BigEndian.AppendUint64(data, uint64(m.Time))
	}
	data = binary.AppendUvarint(data, uint64(m.Expires))
	data = appendSized(appendSized(data, m.Topic), m.Publisher)
	if properties != nil {
		data = appendCount(data, len(properties))
	} else {
		data = appendSized(data, m.Properties)
	}
	if blob {
		return appendCount(data, blobLength(m))
	}
	return appendSized(data, m.Payload)
}

// An entryEncoder writes the entries of one record.
type entryEncoder struct{ history *session.History }

func (e *entryEncoder) appendEntry(data []byte, entry *session.Entry, reference bool) []byte {
	enveloped := entry.Via != nil && entry.Via.Envelope != ""
	data = append(data, entry.QoS&maskQoS|bitIf(entry.Retain, flagRetain)|bitIf(entry.Redelivered, flagRedelivered)|
		bitIf(entry.Via != nil && !enveloped, flagVia)|bitIf(enveloped, flagEnvelope)|bitIf(entry.History != nil, flagHistory)|
		bitIf(reference, flagReference))
	data = binary.AppendUvarint(data, entry.Seq)
	if via := entry.Via; enveloped {
		data = appendSized(data, via.Envelope)
	} else if via != nil {
		data = appendCount(appendSized(data, via.Share), len(via.SubscriptionIDs))
		for _, id := range via.SubscriptionIDs {
			data = binary.AppendUvarint(data, uint64(id))
		}
	}
	switch entry.History {
	case nil:
	case e.history:
		data = appendCount(data, 0)
	default:
		data, e.history = appendSized(data, entry.History.Encode()), entry.History
	}
	if id := entry.Message.ID; reference {
		return binary.AppendUvarint(binary.BigEndian.AppendUint32(data, id.Shard), id.Seq)
	}
	return appendMessage(data, entry.Message)
}

func (e *entryEncoder) appendFlight(data []byte, flight *session.Flight, reference bool) []byte {
	data = append(binary.AppendUvarint(data, flight.Position), bitIf(flight.Loan != nil, 1))
	if flight.Loan != nil {
		data = binary.AppendUvarint(data, uint64(flight.Loan.Origin))
	}
	return e.appendEntry(data, &flight.Entry, reference)
}

// A storedMessage is a decoded message that still points into its record.
type storedMessage struct {
	message.Message
	// blobBytes is the length of what is stored apart, or 0. The first
	// propertyBytes of that are the properties.
	blobBytes, propertyBytes int
	// isReference is set if there is only the ID of a shared message.
	isReference bool
}

// lendText views bytes as text without copying them, so the text is valid only as long as
// they are.
func lendText(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

// message decodes into m, which must be zero.
func (d *decoder) message(m *storedMessage) {
	flags := d.byte()
	m.QoS, m.Retain, m.Shared = flags&maskQoS, flags&flagRetain != 0, flags&flagShared != 0
	m.ID = message.ID{Shard: d.uint32(), Seq: d.uvarint()}
	if flags&flagTime != 0 {
		m.Time = message.Time(d.uint64())
	}
	m.Expires = message.Time(d.uvarint())
	m.Topic, m.Publisher = lendText(d.sized()), lendText(d.sized())
	if flags&flagBlobProperties == 0 {
		m.Properties = d.sized()
	} else {
		m.propertyBytes = int(d.upTo(math.MaxInt32))
	}
	if flags&flagBlob == 0 {
		m.Payload = d.sized()
	} else if m.blobBytes = int(d.upTo(math.MaxInt32)); m.blobBytes == 0 {
		d.fail()
	}
	if m.propertyBytes > m.blobBytes {
		d.fail()
	}
}

// An entryDecoder lets the entries of a record share what they have in common.
type entryDecoder struct {
	decoder
	via        *session.Via
	encodedVia []byte
	enveloped  *session.Via
	history    *session.History
	// stored is the message of the entry that was decoded last.
	stored storedMessage
}

// entry decodes the next entry, and its message into d.stored. It leaves entry.Message nil, so
// that an entry which the caller skips costs no allocation.
func (d *entryDecoder) entry(entry *session.Entry) {
	flags := d.byte()
	*entry = session.Entry{
		Seq: d.uvarint(), QoS: flags & maskQoS, Retain: flags&flagRetain != 0, Redelivered: flags&flagRedelivered != 0,
	}
	if flags&flagVia != 0 {
		entry.Via = d.nextVia()
	} else if flags&flagEnvelope != 0 {
		if envelope := d.sized(); d.enveloped == nil || d.enveloped.Envelope != string(envelope) {
			d.enveloped = &session.Via{Envelope: string(envelope)}
		}
		entry.Via = d.enveloped
	}
	if flags&flagHistory != 0 {
		entry.History = d.nextHistory()
	}
	m := &d.stored
	*m = storedMessage{}
	if m.isReference = flags&flagReference != 0; m.isReference {
		m.ID = message.ID{Shard: d.uint32(), Seq: d.uvarint()}
		return
	}
	d.message(m)
	m.Shared = false // It was too small to share, and this copy is the session's own.
}

func (d *entryDecoder) nextVia() *session.Via {
	if d.via != nil && bytes.HasPrefix(d.data, d.encodedVia) {
		d.take(len(d.encodedVia))
		return d.via
	}
	start := d.data
	d.via = &session.Via{Share: string(d.sized())}
	for range d.count() {
		d.via.SubscriptionIDs = append(d.via.SubscriptionIDs, uint32(d.upTo(math.MaxUint32)))
	}
	d.encodedVia = start[:len(start)-len(d.data)]
	return d.via
}

func (d *entryDecoder) nextHistory() *session.History {
	if encoded := d.sized(); len(encoded) > 0 || d.history == nil {
		var err error
		if d.history, err = session.DecodeHistory(encoded); err != nil {
			d.fail()
		}
	}
	return d.history
}

// A messageLoader turns a stored message into one that may be kept: it reads what is stored
// apart, and copies what still points into Pebble's memory.
type messageLoader func(*storedMessage) (*message.Message, error)

func openRun(data []byte) (d entryDecoder, refers bool) {
	d.data, refers = bytes.CutPrefix(data, []byte{referringRun})
	return d, refers
}

// eachReference visits the shared messages of the run that has been opened.
func (d *entryDecoder) eachReference(visit func(message.ID)) error {
	for range d.count() {
		if d.entry(new(session.Entry)); d.stored.isReference && !d.bad {
			visit(d.stored.ID)
		}
	}
	return d.finish()
}

// decodeRun appends the entries from position from up to, not including, end,
// out of a run that ends at runEnd.
func decodeRun(entries []session.Entry, data []byte, runEnd, from, end uint64, keep messageLoader) ([]session.Entry, error) {
	d, _ := openRun(data)
	count := uint64(d.count())
	if count == 0 || count > runEnd {
		return nil, errMalformed
	}
	if runEnd-count > from {
		return nil, errHole
	}
	entries = slices.Grow(entries, int(count))
	for position := runEnd - count; position < runEnd && !d.bad; position++ {
		entries = append(entries, session.Entry{})
		entry := &entries[len(entries)-1]
		if d.entry(entry); d.bad || position < from || position >= end {
			entries = entries[:len(entries)-1]
			continue
		}
		var err error
		if entry.Message, err = keep(&d.stored); err != nil {
			return nil, err
		}
	}
	return entries, d.finish()
}

func decodeFlights(data []byte, keep messageLoader) ([]session.Flight, error) {
	d := entryDecoder{decoder: decoder{data: data}}
	var flights []session.Flight
	for range d.count() {
		flight := session.Flight{Position: d.uvarint()}
		if d.byte() != 0 {
			flight.Loan = &session.Loan{Origin: session.Key(d.uvarint())}
		}
		if d.entry(&flight.Entry); d.bad {
			break
		}
		var err error
		if flight.Message, err = keep(&d.stored); err != nil {
			return nil, err
		}
		flights = append(flights, flight)
	}
	if len(flights) == 0 {
		d.fail()
	}
	return flights, d.finish()
}

func decodeShared(id message.ID, data []byte) (m storedMessage, _ error) {
	d := decoder{data: data}
	d.message(&m)
	if m.ID != id {
		d.fail()
	}
	return m, d.finish()
}

func decodeRetained(topic string, data []byte) (m storedMessage, _ error) {
	d := decoder{data: data}
	d.message(&m)
	m.Topic = topic
	return m, d.finish()
}
