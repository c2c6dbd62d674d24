package packet

import (
	"encoding/binary"
	"math/bits"
	"slices"
)

func varintSize(value int) int { return (bits.Len(uint(value|1)) + 6) / 7 }

func appendVarint(dst []byte, value int) []byte { return binary.AppendUvarint(dst, uint64(value)) }

func appendUint16(dst []byte, value uint16) []byte { return binary.BigEndian.AppendUint16(dst, value) }

func appendBinary[T string | []byte](dst []byte, value T) []byte {
	return append(appendUint16(dst, uint16(len(value))), value...)
}

// prefixLength puts the length of dst[start:] in front of it.
func prefixLength(dst []byte, start int) []byte {
	var length [4]byte
	return slices.Insert(dst, start, appendVarint(length[:0], len(dst)-start)...)
}

// begin appends a packet's first byte, and returns where its body starts.
func begin(dst []byte, t Type) ([]byte, int) {
	return append(dst, byte(t)<<4|t.flags()), len(dst) + 1
}

func flag(set bool, mask byte) byte {
	if set {
		return mask
	}
	return 0
}
