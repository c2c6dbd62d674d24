package store

import (
	"encoding/binary"
	"fmt"
)

var errMalformed = fmt.Errorf("%w: a record is malformed", ErrDamaged)

// A decoder takes fields from the front of a record. After a field that is not
// there it yields zeros, so that only finish has to be checked.
type decoder struct {
	data []byte
	bad  bool
}

func (d *decoder) fail() { d.data, d.bad = nil, true }

func (d *decoder) finish() error {
	if d.bad || len(d.data) > 0 {
		return errMalformed
	}
	return nil
}

// take lends the next bytes.
func (d *decoder) take(count int) []byte {
	if count > len(d.data) {
		d.fail()
		return make([]byte, count)
	}
	taken := d.data[:count]
	d.data = d.data[count:]
	return taken
}

func (d *decoder) rest() []byte { return d.take(len(d.data)) }

func (d *decoder) byte() byte { return d.take(1)[0] }

func (d *decoder) uint32() uint32 { return binary.BigEndian.Uint32(d.take(4)) }

func (d *decoder) uint64() uint64 { return binary.BigEndian.Uint64(d.take(8)) }

func (d *decoder) uvarint() uint64 {
	number, size := binary.Uvarint(d.data)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.data = d.data[size:]
	return number
}

func (d *decoder) upTo(limit uint64) uint64 {
	number := d.uvarint()
	if number > limit {
		d.fail()
		return 0
	}
	return number
}

// count reads a number of items that follow, each of which takes a byte or more.
func (d *decoder) count() int {
	count := d.uvarint()
	if count > uint64(len(d.data)) {
		d.fail()
		return 0
	}
	return int(count)
}

// sized lends bytes that appendSized wrote.
func (d *decoder) sized() []byte { return d.take(d.count()) }

func appendCount(data []byte, count int) []byte { return binary.AppendUvarint(data, uint64(count)) }

func appendSized[T string | []byte](data []byte, field T) []byte {
	return append(appendCount(data, len(field)), field...)
}

func bitIf(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

func appendNumbers(data []byte, numbers ...uint64) []byte {
	for _, number := range numbers {
		data = binary.AppendUvarint(data, number)
	}
	return data
}
