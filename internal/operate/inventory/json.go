package inventory

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/heirmq/heirmq/internal/broker/tag"
)

// A row may have many more fields than tags, if most are empty.
const maxFieldsARow = 16_384

// parseJSON walks the text with gjson. Decoding into maps would lose the lines and
// let a repeated name silently replace the first, and encoding/json's tokens are
// too slow for a million rows.
func parseJSON(text string, into *table) *fault {
	if bad := checkSyntax(text); bad != nil {
		return bad
	}
	document := gjson.Parse(text)
	isList := document.IsArray()
	if !isList && !document.IsObject() {
		return &fault{1, errors.New(`an inventory is {"id":{"key":["value"]}} or [{"client":"id","key":"value"}]`)}
	}
	if !isList && into.idColumn != "" {
		return &fault{1, errors.New("--id-column is for CSV and for a list of rows; in this form of JSON the ids are the object's names")}
	}
	rows := rowReader{into: into}
	line, counted := 1, 0
	for name, value := range document.ForEach {
		line += strings.Count(text[counted:value.Index], "\n")
		counted = value.Index

		id := name.Str
		var tags tag.Set
		var err error
		if isList {
			id, tags, err = rows.parse(line, value)
		} else if tags, err = tag.FromJSON(value); err != nil {
			err = fmt.Errorf("client %.80q: %w", id, err)
		} else if len(into.notes) == 0 {
			notePadding(into, line, id, value)
		}
		if err == nil {
			err = into.add(line, id, tags)
		}
		if err != nil {
			return &fault{line, err}
		}
	}
	return nil
}

// notePadding is for the form that an export writes, which must read back exactly
// and so cannot be trimmed.
func notePadding(into *table, line int, id string, tags gjson.Result) {
	check := func(text string) {
		if len(into.notes) == 0 && strings.TrimSpace(text) != text {
			into.notes = append(into.notes, note{line, fmt.Sprintf(
				"%.80q keeps the space around it, as does all text in this form of JSON. Remove it if it is not meant.", text)})
		}
	}
	check(id)
	for key, values := range tags.ForEach {
		check(key.Str)
		for _, value := range values.ForEach {
			check(value.Str)
		}
	}
}

func checkSyntax(text string) *fault {
	data := []byte(text)
	if json.Valid(data) {
		return nil
	}
	err := json.Unmarshal(data, new(json.RawMessage))
	line := 1
	if syntax, isSyntax := errors.AsType[*json.SyntaxError](err); isSyntax {
		line += strings.Count(text[:max(syntax.Offset-1, 0)], "\n")
	}
	return &fault{line, fmt.Errorf("this is not JSON: %w", err)}
}

// A rowReader reads a list of flat rows.
type rowReader struct {
	into *table
	// Most rows have the names of the one before, and so its id's position.
	names []string
	id    int
}

// findID takes no first field for the id, since JSON tools reorder fields.
func (r *rowReader) findID(line int, names []string) (_ int, err error) {
	if r.names != nil && slices.Equal(names, r.names) {
		return r.id, nil
	}
	r.names = names
	if r.id, err = r.into.findID(names, -1); err == nil && r.id >= 0 && r.into.choice == nil && r.into.idColumn == "" {
		r.into.choice = &idChoice{line, names, r.id}
	}
	return r.id, err
}

// parse reads {"client":"id","key":"value"}. Such rows come from the same
// tables as CSV does, so their padding is dropped too.
func (r *rowReader) parse(line int, row gjson.Result) (string, tag.Set, error) {
	if !row.IsObject() {
		return "", tag.Set{}, errors.New(`a row is an object such as {"client":"id","key":"value"}`)
	}
	var names []string
	fields := map[string][]string{}
	for name, given := range row.ForEach {
		name.Str = strings.TrimSpace(name.Str)
		if _, repeated := fields[name.Str]; repeated {
			return "", tag.Set{}, fmt.Errorf("the field %.80q is repeated; put its values in one list", name.Str)
		}
		if names = append(names, name.Str); len(names) > maxFieldsARow {
			return "", tag.Set{}, fmt.Errorf("the row has more fields than the limit of %d", maxFieldsARow)
		}
		values, err := parseField(given)
		if err != nil {
			return "", tag.Set{}, fmt.Errorf("field %.80q: %w", name.Str, err)
		}
		fields[name.Str] = values
	}

	position, err := r.findID(line, names)
	if err != nil {
		return "", tag.Set{}, err
	}
	if position < 0 || len(fields[names[position]]) != 1 {
		return "", tag.Set{}, errors.New("a row needs one client id, in a field named " + idColumnsForUsers + ", or in the one that --id-column names")
	}
	id := fields[names[position]][0]
	for i, name := range names {
		if i == position || len(fields[name]) == 0 {
			delete(fields, name)
		}
	}
	tags, err := tag.NewSet(fields)
	return id, tags, err
}

// parseField reads one field of a row. As with a cell, an empty one is no tag.
func parseField(given gjson.Result) ([]string, error) {
	var values []string
	// ForEach gives a lone value as if it were a list of one.
	for _, value := range given.ForEach {
		switch text := strings.TrimSpace(value.Str); {
		case given.IsObject() || value.Type == gjson.JSON:
			return nil, errors.New("a row is flat, so give a value or a list of values")
		case len(values) == tag.MaxValues:
			return nil, fmt.Errorf("there are more values than the limit of %d", tag.MaxValues)
		case text != "":
			values = append(values, text)
		case value.Type == gjson.Number:
			values = append(values, tag.NumberText(value.Raw))
		case value.Type != gjson.String && value.Type != gjson.Null:
			values = append(values, value.Raw)
		}
	}
	return values, nil
}
