// Package mosquittodb reads the file in which Mosquitto keeps its data, mosquitto.db, in
// versions 5 and 6. It knows nothing of HeirMQ.
//
// The file is a header and then chunks, each with its length. Nothing marks the end, and there is
// no checksum. Numbers of 8 bytes are in the writer's byte order, and all others are big-endian.
//
//	header:        magic (15) | unused (4) | version (4)
//	chunk:         kind (4) | length (4) | one of the following
//	configuration: last id (8) | shut down (1) | size of an id (1) | padding
//	message:       id (8) | expiry time (8) | payload's length (4) | packet id (2) | lengths of publisher, user and topic (2 each) |
//	               port (2) | QoS (1) | retain (1) | publisher | user | topic | payload | properties
//	client:        expiry time (8) | expiry interval (4) | last packet id (2) | client id's length (2) |
//	               in version 6: port (2) | user's length (2) | padding; and then: client id | user
//	delivery:      message's id (8) | packet id (2) | client id's length (2) | QoS (1) | state (1) | retain and DUP (1) |
//	               direction (1) | client id | properties
//	subscription:  identifier (4) | lengths of client id and filter (2 each) | QoS (1) | options (1) | padding (2) | client id | filter
//	retained:      message's id (8)
//
// The padding is that of a C struct. The chunks come in that order, but each client is followed by
// its deliveries, and Mosquitto 1.6 mixes the last two kinds. Properties are encoded as in MQTT 5,
// and are left out if there are none.
package mosquittodb

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Magic is how the file begins.
const Magic = "\x00\xb5\x00mosquitto db"

const (
	sqliteMagic                  = "SQLite format 3\x00"
	oldestVersion, newestVersion = 5, 6
)

const (
	kindConfiguration = iota + 1
	kindMessage
	kindDelivery
	kindRetained
	kindSubscription
	kindClient
)

// The sizes of the parts that have a fixed one, without padding that depends on the writer.
const (
	headerBytes        = len(Magic) + 8
	chunkHeaderBytes   = 8
	idBytes            = 8
	configurationBytes = 10
	messageBytes       = 32
	client5Bytes       = 16
	client6Bytes       = 20
	deliveryBytes      = 16
	subscriptionBytes  = 12

	// maxSmallChunkBytes holds any chunk but a message, which has at most two texts.
	maxSmallChunkBytes = 32 + 2<<16
	// maxMessageChunkBytes holds the largest packet of MQTT, and its publisher's names.
	maxMessageChunkBytes = 256<<20 + maxSmallChunkBytes
)

// ErrDamaged is in the error for a file that Mosquitto cannot have written so.
var ErrDamaged = errors.New("the file is damaged")

func damaged(offset int64, format string, args ...any) error {
	return fmt.Errorf("%w at byte %d: %s", ErrDamaged, offset, fmt.Sprintf(format, args...))
}

// readVersion checks the header.
func readVersion(source io.ReaderAt, size int64) (int, error) {
	header := make([]byte, min(size, int64(headerBytes)))
	if err := readAt(source, header, 0); err != nil {
		return 0, err
	}
	switch {
	case size == 0:
		return 0, errors.New("the file is empty")
	case bytes.HasPrefix(header, []byte(sqliteMagic)):
		return 0, errors.New("this is an SQLite database, as the persist-sqlite plugin of Mosquitto 2.1 writes; only the mosquitto.db of \"persistence true\" can be read")
	case !bytes.HasPrefix([]byte(Magic), header[:min(len(header), len(Magic))]):
		return 0, errors.New("this is not a mosquitto.db; if it is compressed or an archive, unpack it first")
	case len(header) < headerBytes:
		return 0, damaged(size, "it is cut short")
	}
	switch version := binary.BigEndian.Uint32(header[headerBytes-4:]); {
	case version < oldestVersion:
		return 0, fmt.Errorf("the file has version %d, from before Mosquitto 1.6; start and stop Mosquitto 1.6 or 2.0 on a copy, which rewrites it in a version that can be read", version)
	case version > newestVersion:
		return 0, fmt.Errorf("the file has version %d, and only %d and %d can be read", version, oldestVersion, newestVersion)
	default:
		return int(version), nil
	}
}

// readAt fills a buffer, even if it ends with the file.
func readAt(source io.ReaderAt, buffer []byte, offset int64) error {
	if n, err := source.ReadAt(buffer, offset); n < len(buffer) {
		return fmt.Errorf("reading at byte %d: %w", offset, err)
	}
	return nil
}

func uint16At(data []byte, at int) uint16 { return binary.BigEndian.Uint16(data[at:]) }

func lengthAt(data []byte, at int) int { return int(uint16At(data, at)) }

// maxVarintBytes is the most that a Variable Byte Integer of MQTT takes.
const maxVarintBytes = 4

// propertiesIn takes off the length that is before the properties.
func propertiesIn(data []byte) (properties []byte, whole bool) {
	if len(data) == 0 {
		return nil, true
	}
	length, n := binary.Uvarint(data[:min(len(data), maxVarintBytes)])
	if n <= 0 || length != uint64(len(data)-n) {
		return nil, false
	}
	return data[n:], true
}
