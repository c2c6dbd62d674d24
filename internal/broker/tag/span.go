package tag

import (
	"cmp"
	"iter"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

const rangeMark = ".."

// span is the whole numbers from low to high, both included.
type span struct {
	low, high int64
}

func (s span) String() string {
	return strconv.FormatInt(s.low, 10) + rangeMark + strconv.FormatInt(s.high, 10)
}

// parseNumber reads a value as a range sees it. Tools that keep a column as
// floats save 3 as 3.0.
func parseNumber(value string) (int64, bool) { return parseInteger(trimZeroFraction(value)) }

// trimZeroFraction removes a final .0, .00 and so on.
func trimZeroFraction(text string) string {
	rest := strings.TrimRight(text, "0")
	if len(rest) < len(text) && strings.HasSuffix(rest, ".") {
		return rest[:len(rest)-1]
	}
	return text
}

// parseInteger takes what strconv.ParseInt takes in base 10. That allocates for
// each text it refuses, and here most are refused, on the hot path.
func parseInteger(text string) (int64, bool) {
	negative := strings.HasPrefix(text, "-")
	if negative || strings.HasPrefix(text, "+") {
		text = text[1:]
	}
	var size uint64
	for i := range len(text) {
		digit := text[i] - '0'
		if digit > 9 || size > math.MaxInt64/10 {
			return 0, false
		}
		size = size*10 + uint64(digit)
	}
	if negative {
		return -int64(size), text != "" && size <= -math.MinInt64
	}
	return int64(size), text != "" && size <= math.MaxInt64
}

// looksLikeRange is wider than parseRange, so that a mistyped range is refused
// and does not become a literal that matches nothing.
func looksLikeRange(value string) bool {
	return strings.Contains(value, rangeMark) &&
		strings.ContainsAny(value, "0123456789") &&
		strings.Trim(value, "0123456789+-.,_ ") == ""
}

func parseRange(value string) (span, bool) {
	first, last, _ := strings.Cut(value, rangeMark)
	low, lowValid := parseInteger(first)
	high, highValid := parseInteger(last)
	return span{low, high}, lowValid && highValid && low <= high
}

// mergeSpans sorts spans and joins those that overlap or touch, in place.
func mergeSpans(spans []span) []span {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.low, b.low) })
	merged := spans[:0]
	for _, next := range spans {
		last := len(merged) - 1
		if last >= 0 && (next.low <= merged[last].high || next.low-1 == merged[last].high) {
			merged[last].high = max(merged[last].high, next.high)
		} else {
			merged = append(merged, next)
		}
	}
	return merged
}

// subtractSpans returns the parts of spans that lie outside holes. Both are merged.
func subtractSpans(spans, holes []span) []span {
	var left []span
nextSpan:
	for _, s := range spans {
		for ; len(holes) > 0 && holes[0].low <= s.high; holes = holes[1:] {
			hole := holes[0]
			if hole.low > s.low {
				left = append(left, span{s.low, hole.low - 1})
			}
			if hole.high >= s.high {
				continue nextSpan
			}
			s.low = max(s.low, hole.high+1)
		}
		left = append(left, s)
	}
	return left
}

// block is the 1<<shift numbers n for which n>>shift equals prefix.
type block struct {
	shift  uint8
	prefix int64
}

// blocks tiles the span with the fewest blocks: at most two of each size.
func (s span) blocks() iter.Seq[block] {
	return func(yield func(block) bool) {
		for low := s.low; ; {
			shift := min(bits.TrailingZeros64(uint64(low)), 63)
			for low|(1<<shift-1) > s.high {
				shift--
			}
			high := low | (1<<shift - 1)
			if !yield(block{uint8(shift), low >> shift}) || high == s.high {
				return
			}
			low = high + 1
		}
	}
}
