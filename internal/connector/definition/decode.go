package definition

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/spelling"
)

// Decode sets the fields of a definition that a table names, and leaves the rest. It checks only
// names and types, and quotes no value that may be a secret.
func Decode[Definition any](table *Value, into *Definition) error {
	return decodeTable(table, reflect.ValueOf(into).Elem())
}

// Fields lists the names of a definition's fields.
func Fields[Definition any]() []string {
	names, _ := fieldsOf(reflect.TypeFor[Definition]())
	return names
}

// An UnknownFieldError is about a name that is no field.
type UnknownFieldError struct {
	Name string
	// Nearest is the field that it most likely means, if there is one.
	Nearest string
}

func (e *UnknownFieldError) Error() string {
	if e.Nearest == "" {
		return fmt.Sprintf("unknown field %.80q", e.Name)
	}
	return fmt.Sprintf("unknown field %.80q; did you mean %q?", e.Name, e.Nearest)
}

// otherNames are what other brokers and clients call a field.
var otherNames = [][2]string{
	{"name", "id"}, {"address", "url"}, {"addresses", "url"}, {"host", "url"}, {"port", "url"}, {"server", "url"}, {"uri", "url"},
	{"username", "user"}, {"remote-username", "user"}, {"remote-password", "password"}, {"remote-client-id", "client-id"},
	{"clean-session", "clean-start"}, {"protocol-version", "protocol"}, {"keep-alive-interval", "keep-alive"},
	{"ca-file", "tls-ca"}, {"cert-file", "tls-cert"}, {"key-file", "tls-key"},
	{"filter", "topics"}, {"topic", "filter"}, {"pattern", "filter"},
}

func unknownField(name string, fields []string) error {
	nearest, found := spelling.Nearest(name, fields)
	for _, other := range otherNames {
		if !found && slices.Contains(fields, other[1]) {
			if _, found = spelling.Nearest(name, other[:1]); found {
				nearest = other[1]
			}
		}
	}
	return &UnknownFieldError{name, nearest}
}

func fieldsOf(definition reflect.Type) (names []string, indexes [][]int) {
	for _, field := range reflect.VisibleFields(definition) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			names, indexes = append(names, name), append(indexes, field.Index)
		}
	}
	return names, indexes
}

func decodeTable(table *Value, into reflect.Value) error {
	names, indexes := fieldsOf(into.Type())
	if table.Kind != Table {
		return fmt.Errorf("expected fields such as %s and %s, between { and }", names[0], names[1])
	}
	for _, item := range table.Items {
		at := slices.Index(names, item.Name)
		switch {
		case at < 0:
			return Blame(item.Name, unknownField(item.Name, names))
		case table.Item(item.Name) != item:
			return wrong(item.Name, " is given twice")
		}
		if err := decodeField(item, into.FieldByIndex(indexes[at])); err != nil {
			return err
		}
	}
	return nil
}

func decodeField(v *Value, field reflect.Value) error {
	switch {
	case v.Kind == Null:
		field.SetZero()
	case field.Kind() == reflect.Slice && v.Kind != List:
		return wrong(v.Name, " takes a list, between [ and ]")
	case field.Kind() == reflect.Slice:
		field.SetZero()
		for i, item := range v.Items {
			field.Set(reflect.Append(field, reflect.Zero(field.Type().Elem())))
			if err := decodeTable(item, field.Index(i)); err != nil {
				return wrongItem(v.Name, i, err)
			}
		}
	case field.Kind() == reflect.Pointer:
		field.Set(reflect.New(field.Type().Elem()))
		return decodeField(v, field.Elem())
	default:
		if err := decodeScalar(v, field); err != nil {
			return wrong(v.Name, "%w", err)
		}
	}
	return nil
}

// decodeScalar returns an error that is to follow the field's name.
func decodeScalar(v *Value, field reflect.Value) error {
	switch target := field.Addr().Interface().(type) {
	case *bool:
		if *target = v.Text == "true"; v.Kind != Switch {
			return errors.New(" takes true or false, without quotes")
		}
	case *int:
		var err error
		if *target, err = strconv.Atoi(v.Text); err != nil || v.Kind != Number {
			return errors.New(" takes a whole number, without quotes")
		}
	case *limits.Duration:
		if v.Kind != Text && v.Text != "0" {
			return errors.New(` takes a duration such as "30s"`)
		}
		return unmarshal(v, target)
	case *limits.Size:
		if v.Kind != Text && v.Kind != Number {
			return errors.New(` takes a size such as "16MiB", or a number of bytes`)
		}
		return unmarshal(v, target)
	default:
		return decodeText(v, field)
	}
	return nil
}

func unmarshal(v *Value, target encoding.TextUnmarshaler) error {
	if err := target.UnmarshalText([]byte(strings.TrimSpace(v.Text))); err != nil {
		return fmt.Errorf(": %w", err)
	}
	return nil
}

// decodeText drops stray spaces and capitals, except where they may be meant: in a login, a
// client id or a topic.
func decodeText(v *Value, field reflect.Value) error {
	text, version := v.Text, v.Name == "protocol" || v.Name == "tls-min-version"
	if v.Kind != Text && (v.Kind != Number || !version) {
		return errors.New(" takes text in quotes")
	}
	switch v.Name {
	case "protocol":
		text = strings.TrimSuffix(strings.TrimSpace(text), ".0")
	case "direction", "notifications":
		text = strings.ToLower(strings.TrimSpace(text))
	case "id", "url", "bind-address", "password-file", "tls-ca", "tls-cert", "tls-key", "tls-server-name", "tls-min-version":
		text = strings.TrimSpace(text)
	}
	field.SetString(text)
	return nil
}
