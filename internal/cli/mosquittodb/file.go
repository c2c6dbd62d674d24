package mosquittodb

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"time"
)

// A File has been checked from end to end. It keeps the clients with their subscriptions in memory,
// and 24 bytes for each message. Messages and queues are read when they are asked for.
type File struct {
	Version int
	// ShutDown is false if Mosquitto went on running after it had written the file.
	ShutDown bool
	Clients  []*Client
	// Retained has the retained messages.
	Retained []MessageNumber
	// StraySubscriptions counts those that have no filter, or whose client is not in the file.
	StraySubscriptions int
	// Unused counts the messages that are neither retained nor for a client in the file, nor under $SYS.
	Unused int

	source   io.ReaderAt
	order    binary.ByteOrder
	messages []stored // in the order of their ids
}

// Read checks a file of this size, which must stay open and unchanged while the result is in use.
func Read(ctx context.Context, source io.ReaderAt, size int64) (*File, error) {
	version, err := readVersion(source, size)
	if err != nil {
		return nil, err
	}
	// The file does not say what its byte order is. Ids used to count from 1, so the order that makes
	// the last id smaller is nearly always right. If it is not, every time in the file is impossible.
	orders := [2]binary.ByteOrder{binary.LittleEndian, binary.BigEndian}
	var last [idBytes]byte
	if readAt(source, last[:], int64(headerBytes+chunkHeaderBytes)) == nil && orders[1].Uint64(last[:]) < orders[0].Uint64(last[:]) {
		orders[0], orders[1] = orders[1], orders[0]
	}
	var firstFailure error
	for _, order := range orders {
		f := &File{Version: version, source: source, order: order}
		if err = f.scan(ctx, size); err == nil {
			return f, nil
		}
		if firstFailure = cmp.Or(firstFailure, err); !errors.Is(err, errImpossibleTime) {
			break
		}
	}
	return nil, firstFailure
}

var errImpossibleTime = errors.New("an expiry time is impossible")

// timeAt reads an expiry time, which is zero for none.
func (f *File) timeAt(data []byte, at int) (time.Time, error) {
	// Mosquitto adds an interval of 32 bits to the present, which is itself within 32 bits until 2106.
	const latest = 1 << 33
	switch seconds := int64(f.order.Uint64(data[at:])); {
	case seconds == 0:
		return time.Time{}, nil
	case seconds < -1<<31 || seconds > latest:
		return time.Time{}, errImpossibleTime
	case seconds < 0: // A time_t of 32 bits has overflowed, as it does from 2038 on.
		return time.Unix(seconds+1<<32, 0), nil
	default:
		return time.Unix(seconds, 0), nil
	}
}

// chunks reads the chunks in a part of the file, in order.
type chunks struct {
	input *bufio.Reader
	// start is where the present chunk begins, and next where the following one does.
	start, next, end int64
	kind             uint32
	length           int
	// body is the present chunk's. Of a message it has only the fixed part.
	body []byte
}

func (f *File) chunksIn(from, end int64) *chunks {
	const bufferBytes = 256 << 10
	input := bufio.NewReaderSize(io.NewSectionReader(f.source, from, end-from), int(min(end-from, bufferBytes)))
	return &chunks{input: input, next: from, end: end}
}

func (c *chunks) more() bool { return c.next < c.end }

// advance allocates nothing for a length until it has found it possible.
func (c *chunks) advance() error {
	c.start = c.next
	if c.end-c.start < chunkHeaderBytes {
		return damaged(c.start, "it is cut short")
	}
	if err := c.fill(chunkHeaderBytes); err != nil {
		return err
	}
	c.kind = binary.BigEndian.Uint32(c.body)
	length, limit := int64(binary.BigEndian.Uint32(c.body[4:])), int64(maxSmallChunkBytes)
	if c.kind == kindMessage {
		limit = maxMessageChunkBytes
	}
	switch c.next = c.start + chunkHeaderBytes + length; {
	case c.kind < kindConfiguration || c.kind > kindClient:
		return damaged(c.start, "no record is of kind %d", c.kind)
	case length > limit:
		return damaged(c.start, "no record of its kind has %d bytes", length)
	case c.next > c.end:
		return damaged(c.start, "it is cut short, within a record of %d bytes", length)
	}
	if c.length = int(length); c.kind != kindMessage {
		return c.fill(c.length)
	}
	if err := c.fill(min(c.length, messageBytes)); err != nil {
		return err
	}
	_, err := c.input.Discard(c.length - len(c.body))
	return err
}

func (c *chunks) fill(bytes int) error {
	if cap(c.body) < bytes {
		c.body = make([]byte, bytes)
	}
	c.body = c.body[:bytes]
	_, err := io.ReadFull(c.input, c.body)
	return err
}
