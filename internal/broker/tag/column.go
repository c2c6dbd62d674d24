package tag

import (
	"iter"
	"math/bits"
	"strings"
)

// column lists, for one key, the entries that accept each value. For any one
// value, lookUp meets an entry at most once, and only if it accepts the value.
//
// A range is listed under each of the aligned blocks that tile it. Listing it
// once, under the smallest block around it, would be less to store, but every
// narrow range across a round number would then be a candidate for a whole half
// of the number line.
type column[T any] struct {
	everything postings[T]
	literals   map[string]*postings[T]
	blocks     []map[int64]*postings[T] // by shift, then prefix
	shifts     uint64                   // a bit for each shift that has blocks
}

func (c *column[T]) lookUp(value string, visit func(postings[T])) {
	if len(c.everything) > 0 {
		visit(c.everything)
	}
	if list := c.literals[value]; list != nil {
		visit(*list)
	}
	if c.shifts == 0 {
		return
	}
	number, isNumber := parseNumber(value)
	if !isNumber {
		return
	}
	for shifts := c.shifts; shifts != 0; shifts &= shifts - 1 {
		shift := bits.TrailingZeros64(shifts)
		if list := c.blocks[shift][number>>shift]; list != nil {
			visit(*list)
		}
	}
}

func (c *column[T]) add(entry *Entry[T], wanted field, signature uint64) {
	if wanted.hasAny() {
		c.everything.add(entry, signature)
		return
	}
	for literal := range wanted.literals() {
		// The list may outlive this subscriber, and must not pin its whole Set.
		ensure(&c.literals, strings.Clone(literal)).add(entry, signature)
	}
	for _, numbers := range wanted.spans() {
		for b := range numbers.blocks() {
			for len(c.blocks) <= int(b.shift) {
				c.blocks = append(c.blocks, nil)
			}
			ensure(&c.blocks[b.shift], b.prefix).add(entry, signature)
			c.shifts |= 1 << b.shift
		}
	}
}

// prune drops the lists that an entry with this field has left empty.
func (c *column[T]) prune(wanted field) {
	if wanted.hasAny() {
		return
	}
	for literal := range wanted.literals() {
		if len(*c.literals[literal]) == 0 {
			delete(c.literals, literal)
		}
	}
	for _, numbers := range wanted.spans() {
		for b := range numbers.blocks() {
			lists := c.blocks[b.shift]
			if len(*lists[b.prefix]) == 0 {
				delete(lists, b.prefix)
			}
			if len(lists) == 0 {
				c.shifts &^= 1 << b.shift
			}
		}
	}
}

// literals yields the values that are neither Any, nor a range, nor within one.
func (f field) literals() iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range f.count() {
			value := f.value(i)
			if !isPattern(value) && !f.covers(value) && !yield(value) {
				return
			}
		}
	}
}

func isPattern(value string) bool { return value == Any || looksLikeRange(value) }

// ensure returns what a map has for a key, first making the map and the element if need be.
func ensure[K comparable, V any](elements *map[K]*V, key K) *V {
	if *elements == nil {
		*elements = map[K]*V{}
	}
	element := (*elements)[key]
	if element == nil {
		element = new(V)
		(*elements)[key] = element
	}
	return element
}

// postings is an unordered list of entries. Each posting and its entry's place
// point at one another, so removal is a swap with the last and needs no search.
type postings[T any] []posting[T]

type posting[T any] struct {
	entry     *Entry[T]
	place     int    // in entry.places
	signature uint64 // of what the entry accepts in the next column
}

type place[T any] struct {
	list     *postings[T]
	position int
}

func (p *postings[T]) add(entry *Entry[T], signature uint64) {
	*p = append(*p, posting[T]{entry, len(entry.places), signature})
	entry.places = append(entry.places, place[T]{p, len(*p) - 1})
}

func (p *postings[T]) remove(position int) {
	list := *p
	last := len(list) - 1
	moved := list[last]
	moved.entry.places[moved.place].position = position
	list[position] = moved
	list[last] = posting[T]{}
	*p = list[:last]
}
