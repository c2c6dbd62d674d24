package definition

import (
	"encoding/json"
	"errors"
	"strconv"
)

// ReadJSON takes one value from a decoder that has been told to use numbers.
func ReadJSON(decoder *json.Decoder) (*Value, error) { return readJSON(decoder, 0) }

func readJSON(decoder *json.Decoder, depth int) (*Value, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	v := &Value{Kind: Null, Offset: int(decoder.InputOffset())}
	switch token := token.(type) {
	case string:
		v.Kind, v.Text = Text, token
	case json.Number:
		v.Kind, v.Text = Number, token.String()
	case bool:
		v.Kind, v.Text = Switch, strconv.FormatBool(token)
	case json.Delim:
		if v.Kind = List; token == '{' {
			v.Kind = Table
		}
		if depth == MostDepth {
			return nil, errors.New("it is nested more deeply than any field")
		}
		return v, v.readItems(decoder, depth+1)
	}
	return v, nil
}

func (v *Value) readItems(decoder *json.Decoder, depth int) error {
	for decoder.More() {
		var name string
		if v.Kind == Table {
			token, err := decoder.Token()
			if err != nil {
				return err
			}
			name, _ = token.(string) // the decoder takes no other key
		}
		item, err := readJSON(decoder, depth)
		if err != nil {
			return err
		}
		item.Name = name
		v.Add(item)
	}
	_, err := decoder.Token()
	return err
}
