package tag

import (
	"encoding/binary"
	"slices"
	"sort"

	"github.com/cespare/xxhash/v2"
)

// field is a view of one key and its values inside a Set. The encoding lives
// only in memory, and is laid out so that both a literal and a number are found
// by binary search, without decoding:
//
//	1 byte       length of the key
//	             key
//	1 byte       1 if a value is Any
//	2 bytes      number of values
//	2 bytes      number of spans
//	4 bytes each where each value ends in the text
//	             text: the values, sorted, end to end
//	16 bytes each the ranges among the values, merged into sorted spans
//
// The zero field has no values and accepts none.
type field struct {
	key  string
	body string // from the byte that marks Any to the last span
}

const (
	headerBytes = 5
	endBytes    = 4
	spanBytes   = 16
)

func appendField(encoded []byte, key string, values []string, spans []span) []byte {
	encoded = append(encoded, byte(len(key)))
	encoded = append(encoded, key...)
	if slices.Contains(values, Any) {
		encoded = append(encoded, 1)
	} else {
		encoded = append(encoded, 0)
	}
	encoded = binary.LittleEndian.AppendUint16(encoded, uint16(len(values)))
	encoded = binary.LittleEndian.AppendUint16(encoded, uint16(len(spans)))
	end := 0
	for _, value := range values {
		end += len(value)
		encoded = binary.LittleEndian.AppendUint32(encoded, uint32(end))
	}
	for _, value := range values {
		encoded = append(encoded, value...)
	}
	for _, numbers := range spans {
		encoded = binary.LittleEndian.AppendUint64(encoded, uint64(numbers.low))
		encoded = binary.LittleEndian.AppendUint64(encoded, uint64(numbers.high))
	}
	return encoded
}

func cutField(encoded string) (f field, rest string) {
	keyEnd := 1 + int(encoded[0])
	f = field{key: encoded[1:keyEnd], body: encoded[keyEnd:]}
	count := f.count()
	size := headerBytes + count*endBytes + f.end(count-1) + f.spanCount()*spanBytes
	f.body, rest = f.body[:size], f.body[size:]
	return f, rest
}

func (f field) hasAny() bool { return f.body != "" && f.body[0] == 1 }

func (f field) count() int { return f.headerNumber(1) }

func (f field) spanCount() int { return f.headerNumber(3) }

func (f field) headerNumber(offset int) int {
	if f.body == "" {
		return 0
	}
	return int(f.body[offset]) | int(f.body[offset+1])<<8
}

func (f field) end(i int) int {
	offset := headerBytes + i*endBytes
	return int(binary.LittleEndian.Uint32([]byte(f.body[offset : offset+endBytes])))
}

func (f field) value(i int) string {
	text := f.body[headerBytes+f.count()*endBytes:]
	if i == 0 {
		return text[:f.end(0)]
	}
	return text[f.end(i-1):f.end(i)]
}

func (f field) values() []string {
	values := make([]string, f.count())
	for i := range values {
		values[i] = f.value(i)
	}
	return values
}

func (f field) span(i int) span {
	encoded := f.body[len(f.body)-(f.spanCount()-i)*spanBytes:]
	return span{
		low:  int64(binary.LittleEndian.Uint64([]byte(encoded[:8]))),
		high: int64(binary.LittleEndian.Uint64([]byte(encoded[8:spanBytes]))),
	}
}

func (f field) spans() []span {
	spans := make([]span, f.spanCount())
	for i := range spans {
		spans[i] = f.span(i)
	}
	return spans
}

// has reports whether one of the values is exactly this text.
func (f field) has(value string) bool {
	count := f.count()
	if count == 1 {
		return f.value(0) == value
	}
	i := sort.Search(count, func(i int) bool { return f.value(i) >= value })
	return i < count && f.value(i) == value
}

// covers reports whether value is a number within one of the ranges.
func (f field) covers(value string) bool {
	count := f.spanCount()
	if count == 0 {
		return false
	}
	number, isNumber := parseNumber(value)
	if !isNumber {
		return false
	}
	i := sort.Search(count, func(i int) bool { return f.span(i).high >= number })
	return i < count && f.span(i).low <= number
}

// accepts reports whether a subscriber with this field takes a publisher's
// value. A publisher's value is only ever text, so a range does not accept its
// own spelling.
func (f field) accepts(value string) bool {
	return f.hasAny() || f.covers(value) || f.has(value) && (f.spanCount() == 0 || !looksLikeRange(value))
}

// acceptsBefore reports whether f accepts one of the first count offered values.
// It looks backwards, so that asking at each accepted value in turn reads every
// value only once.
func (f field) acceptsBefore(offered field, count int) bool {
	for i := count - 1; i >= 0; i-- {
		if f.accepts(offered.value(i)) {
			return true
		}
	}
	return false
}

func (f field) acceptsSome(offered field) bool { return f.acceptsBefore(offered, offered.count()) }

const anySignature = ^uint64(0)

// signature sets one bit for each value, so fields whose signatures have no bit
// in common have no value in common.
func (f field) signature() uint64 {
	var signature uint64
	for i := range f.count() {
		signature |= 1 << (xxhash.Sum64String(f.value(i)) % 64)
	}
	return signature
}

// acceptedSignature has the bit of every value that f accepts.
func (f field) acceptedSignature() uint64 {
	if f.hasAny() || f.spanCount() > 0 {
		return anySignature
	}
	return f.signature()
}
