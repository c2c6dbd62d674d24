package tag

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

// MarshalJSON writes {"region":["east","north"]}.
func (s Set) MarshalJSON() ([]byte, error) { return json.Marshal(s.Map()) }

// UnmarshalJSON reads what MarshalJSON writes. null is the empty Set, a lone
// value is a list of one, and a number stands for its own text.
func (s *Set) UnmarshalJSON(data []byte) error {
	// The decoder would replace the bad bytes and say nothing.
	if !utf8.Valid(data) {
		return errors.New("the tags are not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	set, err := DecodeSet(decoder)
	if err == nil {
		*s = set
	}
	return err
}

// DecodeSet reads a Set, as UnmarshalJSON does, from the middle of a longer
// document. The decoder must have had UseNumber called.
func DecodeSet(decoder *json.Decoder) (Set, error) {
	opening, err := decoder.Token()
	if err != nil || opening == nil {
		return Set{}, err
	}
	if opening != json.Delim('{') {
		return Set{}, errors.New(`tags are an object such as {"region":["north"]}, or null`)
	}
	tags := map[string][]string{}
	for decoder.More() && len(tags) <= MaxKeys {
		name, err := decoder.Token()
		if err != nil {
			return Set{}, err
		}
		key, _ := name.(string)
		if err := checkKey(key); err != nil {
			return Set{}, err
		}
		if _, repeated := tags[key]; repeated {
			return Set{}, fmt.Errorf("tag %q is given twice; put its values in one list", key)
		}
		if tags[key], err = decodeValues(decoder); err != nil {
			return Set{}, fmt.Errorf("tag %q: %w", key, err)
		}
	}
	if len(tags) > MaxKeys {
		return Set{}, fmt.Errorf("there are more tag keys than the limit of %d a client", MaxKeys)
	}
	if _, err := decoder.Token(); err != nil {
		return Set{}, err
	}
	return NewSet(tags)
}

func decodeValues(decoder *json.Decoder) ([]string, error) {
	var values []string
	for inList := false; ; {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		switch value := token.(type) {
		case string:
			values = append(values, value)
		case json.Number:
			values = append(values, value.String())
		default:
			if token == json.Delim(']') {
				return values, nil
			}
			if token != json.Delim('[') || inList {
				return nil, errors.New("give a string, a number or a list of them")
			}
			inList = true
		}
		if !inList {
			return values, nil
		}
	}
}
