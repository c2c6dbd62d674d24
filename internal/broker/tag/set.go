// Package tag decides which subscribers a publisher's tags select. It owns the form and
// the limits of a client's tags, the index that matches them, and the plan that balances a
// key's values among workers. It does no I/O and takes no locks: the broker owns the tag
// table and guards each Index.
package tag

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// The limits on one client's tags.
const (
	MaxKeys       = 64
	MaxValues     = 10_000 // for one key
	MaxKeyBytes   = 128
	MaxValueBytes = 256
	MaxSetBytes   = 4 << 20
)

// Any is the value with which a subscriber accepts all. As the only one of Keys
// it stands for every key that the subscriber has.
const Any = "*"

// Set is one client's tags. It is immutable, and the zero Set has none.
//
// A broker holds a million of them, so a Set is a single string with nothing
// inside for the garbage collector to follow: its fields, in the order of their
// keys. Equal tags have equal bytes.
type Set struct {
	encoded string
}

// A Row is a client and its tags.
type Row struct {
	Client string `json:"client"`
	Tags   Set    `json:"tags"`
}

// NewSet checks tags, and sorts and de-duplicates each key's values. It neither
// keeps nor changes its argument.
func NewSet(tags map[string][]string) (Set, error) {
	if len(tags) > MaxKeys {
		return Set{}, fmt.Errorf("%d tag keys are more than the limit of %d a client", len(tags), MaxKeys)
	}
	// Both start on the stack, which leaves one allocation for a usual Set.
	keys := slices.AppendSeq(make([]string, 0, 8), maps.Keys(tags))
	encoded := make([]byte, 0, 256)
	slices.Sort(keys)
	for _, key := range keys {
		values, spans, err := checkField(key, tags[key])
		if err != nil {
			return Set{}, err
		}
		encoded = appendField(encoded, key, values, spans)
		if len(encoded) > MaxSetBytes {
			return Set{}, fmt.Errorf("the tags are larger than the limit of %d bytes a client", MaxSetBytes)
		}
	}
	return Set{string(encoded)}, nil
}

// checkField returns a key's values in order and the numbers their ranges cover.
func checkField(key string, values []string) ([]string, []span, error) {
	if err := CheckKey(key); err != nil {
		return nil, nil, err
	}
	if len(values) == 0 {
		return nil, nil, fmt.Errorf("tag %q has no values", key)
	}
	if len(values) > 1 {
		values = slices.Clone(values)
		slices.Sort(values)
		values = slices.Compact(values)
	}
	if len(values) > MaxValues {
		return nil, nil, fmt.Errorf("tag %q has %d values, more than the limit of %d", key, len(values), MaxValues)
	}
	var spans []span
	for _, value := range values {
		switch {
		case value == "":
			return nil, nil, fmt.Errorf("tag %q has an empty value", key)
		case len(value) > MaxValueBytes:
			return nil, nil, fmt.Errorf("tag %q has a value longer than the limit of %d bytes", key, MaxValueBytes)
		case !utf8.ValidString(value):
			return nil, nil, fmt.Errorf("tag %q: the value %q is not UTF-8", key, value)
		case looksLikeRange(value):
			numbers, valid := parseRange(value)
			if !valid {
				return nil, nil, fmt.Errorf("tag %q: %q is not a valid number range; "+
					"write two whole 64-bit numbers, the lower first, as in 100..199", key, value)
			}
			spans = append(spans, numbers)
		}
	}
	return values, mergeSpans(spans), nil
}

// Empty reports whether the Set has no tags.
func (s Set) Empty() bool { return s.encoded == "" }

// Equal reports whether both Sets have the same keys and values.
func (s Set) Equal(other Set) bool { return s == other }

// Map returns the tags in a new map, which is never nil.
func (s Set) Map() map[string][]string {
	tags := map[string][]string{}
	for f := range s.fields() {
		tags[f.key] = f.values()
	}
	return tags
}

// Keys returns the keys, sorted.
func (s Set) Keys() []string {
	var keys []string
	for f := range s.fields() {
		keys = append(keys, f.key)
	}
	return keys
}

// Values returns a key's values, sorted, or nil if the Set lacks the key.
func (s Set) Values(key string) []string {
	f, found := s.find(key)
	if !found {
		return nil
	}
	return f.values()
}

// With returns a Set in which key has these values and no others. With no
// values it lacks the key.
func (s Set) With(key string, values []string) (Set, error) {
	tags := s.Map()
	tags[key] = values
	if len(values) == 0 {
		delete(tags, key)
	}
	return NewSet(tags)
}

// String returns the tags for a log line or a test's failure, quoted.
func (s Set) String() string {
	var parts []string
	for f := range s.fields() {
		parts = append(parts, fmt.Sprintf("%q=%q", f.key, f.values()))
	}
	return "{" + strings.Join(parts, " ") + "}"
}

func (s Set) fields() iter.Seq[field] {
	return func(yield func(field) bool) {
		for rest := s.encoded; rest != ""; {
			var f field
			if f, rest = cutField(rest); !yield(f) {
				return
			}
		}
	}
}

// find returns the zero field, which has and accepts no value, for a missing key.
func (s Set) find(key string) (field, bool) {
	for f := range s.fields() {
		if f.key == key {
			return f, true
		}
	}
	return field{}, false
}
