// Package sequence owns the state of both ends of a numbered stream of messages, under
// plain HTTP and under WS-ReliableMessaging. A [Source] knows what to send and send again,
// and a [Destination] removes repeats and restores the order. The package does no I/O,
// starts no goroutine, takes no lock and reads no clock.
package sequence

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// MaxNumber is the highest message number, as in WS-ReliableMessaging. The lowest is 1.
const MaxNumber = math.MaxInt64

// A Range is the numbers from Lower to Upper, both included.
type Range struct{ Lower, Upper uint64 }

// Ranges are a set of numbers: ascending, with a gap between each two.
type Ranges []Range

// Normalize makes a set of ranges that may overlap, touch or come in any order.
// It leaves out what is not a message number.
func Normalize(ranges ...Range) (set Ranges) {
	for _, r := range slices.SortedFunc(slices.Values(ranges), func(a, b Range) int { return cmp.Compare(a.Lower, b.Lower) }) {
		r = Range{max(r.Lower, 1), min(r.Upper, MaxNumber)}
		switch last := len(set) - 1; {
		case r.Lower > r.Upper:
		case last >= 0 && r.Lower <= set[last].Upper+1:
			set[last].Upper = max(set[last].Upper, r.Upper)
		default:
			set = append(set, r)
		}
	}
	return set
}

// ParseRanges reads a list such as "1-4,7-7". A lone number is a range too.
func ParseRanges(text string) (Ranges, error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	var ranges []Range
	for item := range strings.SplitSeq(text, ",") {
		from, to, found := strings.Cut(item, "-")
		if !found {
			to = from
		}
		lower, lowerErr := strconv.ParseUint(strings.TrimSpace(from), 10, 63)
		upper, upperErr := strconv.ParseUint(strings.TrimSpace(to), 10, 63)
		if lowerErr != nil || upperErr != nil || lower == 0 || lower > upper {
			return nil, fmt.Errorf("%.48q is not a range of message numbers, such as 1-4", item)
		}
		ranges = append(ranges, Range{lower, upper})
	}
	return Normalize(ranges...), nil
}

// Append appends the form that ParseRanges reads.
func (rs Ranges) Append(text []byte) []byte {
	for i, r := range rs {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendUint(append(strconv.AppendUint(text, r.Lower, 10), '-'), r.Upper, 10)
	}
	return text
}

func (rs Ranges) String() string {
	var buffer [48]byte
	return string(rs.Append(buffer[:0]))
}

// Contains reports whether a number is in the set.
func (rs Ranges) Contains(number uint64) bool {
	i, _ := slices.BinarySearchFunc(rs, number, func(r Range, number uint64) int { return cmp.Compare(r.Upper, number) })
	return i < len(rs) && rs[i].Lower <= number
}
