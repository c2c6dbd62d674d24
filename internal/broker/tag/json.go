package tag

import (
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// MarshalJSON writes {"region":["east","north"]}.
func (s Set) MarshalJSON() ([]byte, error) { return s.JSON(), nil }

// JSON is MarshalJSON without reflection, which an import would pay for a
// million times.
func (s Set) JSON() []byte {
	text := append(make([]byte, 0, 2*len(s.encoded)+2), '{')
	for f := range s.fields() {
		if len(text) > 1 {
			text = append(text, ',')
		}
		text = append(gjson.AppendJSONString(text, f.key), ':')
		separator := byte('[')
		for _, value := range f.values() {
			text, separator = gjson.AppendJSONString(append(text, separator), value), ','
		}
		text = append(text, ']')
	}
	return append(text, '}')
}

// UnmarshalJSON reads what MarshalJSON writes. null is the empty Set, a lone
// value is a list of one, and a number stands for its NumberText.
func (s *Set) UnmarshalJSON(data []byte) error {
	if !utf8.Valid(data) || !json.Valid(data) {
		return errors.New("the tags are not JSON in UTF-8")
	}
	set, err := FromJSON(gjson.ParseBytes(data))
	if err == nil {
		*s = set
	}
	return err
}

// FromJSON reads a Set from a document that is known to be valid. It walks the
// object itself, since decoding into a map would let a repeated key silently
// replace the first.
func FromJSON(object gjson.Result) (Set, error) {
	if object.Type == gjson.Null {
		return Set{}, nil
	}
	if !object.IsObject() {
		return Set{}, errors.New(`tags are an object such as {"region":["north"]}, or null`)
	}
	tags := map[string][]string{}
	for name, given := range object.ForEach {
		key := name.Str
		if err := CheckKey(key); err != nil {
			return Set{}, err
		}
		if len(tags) == MaxKeys {
			return Set{}, fmt.Errorf("there are more tag keys than the limit of %d a client", MaxKeys)
		}
		if _, repeated := tags[key]; repeated {
			return Set{}, fmt.Errorf("tag %q is given twice; put its values in one list", key)
		}
		values, err := valuesFromJSON(given)
		if err != nil {
			return Set{}, fmt.Errorf("tag %q: %w", key, err)
		}
		tags[key] = values
	}
	return NewSet(tags)
}

func valuesFromJSON(given gjson.Result) ([]string, error) {
	var values []string
	// ForEach gives a lone value as if it were a list of one.
	for _, value := range given.ForEach {
		switch {
		case len(values) == MaxValues:
			return nil, fmt.Errorf("there are more values than the limit of %d", MaxValues)
		case value.Type == gjson.String:
			values = append(values, value.Str)
		case value.Type == gjson.Number:
			values = append(values, NumberText(value.Raw))
		default:
			return nil, errNotValues
		}
	}
	if given.IsObject() {
		return nil, errNotValues
	}
	return values, nil
}

// NumberText is the value that a JSON number stands for: its own text, except
// that 3.0 is 3.
func NumberText(number string) string { return trimZeroFraction(number) }

var errNotValues = errors.New("give a string, a number or a list of them")
