package definition

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// A Value is a definition, or a part of one, as it was written. TOML and JSON are both read into
// this, so that they take the same fields and get the same errors.
type Value struct {
	Kind Kind
	// Name is its name in a table, or its number in a list, from 1.
	Name string
	// Text spells a text, a number or a switch.
	Text  string
	Items []*Value
	// Offset is the byte of the file at which it stands.
	Offset int
}

// A Kind is the type of a Value.
type Kind int

// The kinds. No field takes Other, which is a date or is nested too deeply.
const (
	Other Kind = iota
	Null
	Text
	Number
	Switch
	List
	Table
)

// MostDepth is how many lists and tables within each other a reader need look into.
const MostDepth = 4

// Add puts an item at the end of a list or a table, and returns it.
func (v *Value) Add(item *Value) *Value {
	if v.Kind == List {
		item.Name = strconv.Itoa(len(v.Items) + 1)
	}
	v.Items = append(v.Items, item)
	return item
}

// Item returns nil if there is none of that name.
func (v *Value) Item(name string) *Value {
	if at := slices.IndexFunc(v.Items, func(item *Value) bool { return item.Name == name }); at >= 0 {
		return v.Items[at]
	}
	return nil
}

// Identify gives a table the id that it is wanted under, and refuses one that has another.
func (v *Value) Identify(id string) error {
	switch given := v.Item("id"); {
	case given == nil && v.Kind == Table:
		v.Add(&Value{Kind: Text, Name: "id", Text: id, Offset: v.Offset})
	case given != nil && given.Text != id:
		return wrong("id", " is %.80q, not %.80q; leave it out, or make them agree", given.Text, id)
	}
	return CheckID(id)
}

// Blamed returns the part that an error of Decode or Check is about. For a field that was
// left out, that is the table which lacks it.
func (v *Value) Blamed(err error) *Value {
	for {
		within, is := errors.AsType[*fieldError](err)
		if !is || v.Item(within.name) == nil {
			return v
		}
		v, err = v.Item(within.name), within.error
	}
}

// A fieldError marks an error with the field or the item that it is about, and adds nothing to its text.
type fieldError struct {
	error
	name string
}

func (e *fieldError) Unwrap() error { return e.error }

// Blame marks an error as being about a field.
func Blame(name string, err error) error { return &fieldError{err, name} }

// wrong makes an error about a field, whose text starts with the field's name.
func wrong(name, format string, arguments ...any) error {
	return Blame(name, fmt.Errorf(name+format, arguments...))
}

// wrongItem makes an error about the item at an index of a list.
func wrongItem(list string, index int, err error) error {
	return wrong(list, ", number %d: %w", index+1, Blame(strconv.Itoa(index+1), err))
}
