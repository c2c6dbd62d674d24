package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/spelling"
)

const bridgeTables = "bridge"

// headings are those that the file may have, each between double brackets.
var headings = []string{bridgeTables, bridgeTables + ".topics"}

// tables gathers the connectors' tables of a file, entry by entry.
type tables struct {
	// top has a list for each kind of connector.
	top definition.Value
	// open takes the entries below the last heading; it is nil above the first.
	open *definition.Value
}

// takes reports whether an entry is for add, and is no setting.
func (t *tables) takes(entry *unstable.Node) bool {
	return t.open != nil || entry.Kind != unstable.KeyValue || keyOf(entry) == bridgeTables
}

func (t *tables) add(entry *unstable.Node) error {
	switch {
	case entry.Kind != unstable.KeyValue:
		return t.openTable(entry)
	case t.open != nil:
		t.open.Add(fieldOf(entry, 0))
	case entry.Value().Kind == unstable.Array: // TOML's other way to write the same
		t.top.Add(fieldOf(entry, 0))
	default:
		return fmt.Errorf("a %s is defined below the heading [[%[1]s]]", keyOf(entry))
	}
	return nil
}

func (t *tables) openTable(heading *unstable.Node) error {
	name := keyOf(heading)
	if err := checkHeading(name, heading.Kind == unstable.ArrayTable); err != nil {
		return err
	}
	within := &t.top
	if outer, inner, nested := strings.Cut(name, "."); nested {
		list := t.top.Item(outer)
		if list == nil || len(list.Items) == 0 {
			return fmt.Errorf("[[%s]] must follow the [[%s]] that it belongs to", name, outer)
		}
		within, name = list.Items[len(list.Items)-1], inner
	}
	list := within.Item(name)
	if list == nil {
		list = within.Add(&definition.Value{Kind: definition.List, Name: name, Offset: offsetOf(heading)})
	}
	t.open = list.Add(&definition.Value{Kind: definition.Table, Offset: offsetOf(heading)})
	return nil
}

func checkHeading(name string, double bool) error {
	meant, found := spelling.Nearest(name, headings)
	if !found {
		meant, found = spelling.Nearest(bridgeTables+"."+name, headings[1:])
	}
	switch kind, _, _ := strings.Cut(name, "."); {
	case found && meant == name && double:
		return nil
	case found && meant == name:
		return fmt.Errorf("write [[%s]], with double brackets, since there may be several", name)
	case found:
		return fmt.Errorf("unknown heading %.80q; did you mean [[%s]]?", name, meant)
	case kind == bridgeTables:
		return fmt.Errorf("unknown heading %.80q; write [[%s]], with its id and its other fields below that", name, kind)
	}
	return fmt.Errorf("the file has no sections; remove the heading %.80q", name)
}

// of returns the tables of one kind of connector.
func (t *tables) of(kind string) []*definition.Value {
	if list := t.top.Item(kind); list != nil {
		return list.Items
	}
	return nil
}

func keyOf(entry *unstable.Node) string {
	var parts []string
	for key := entry.Key(); key.Next(); {
		parts = append(parts, string(key.Node().Data))
	}
	return strings.Join(parts, ".")
}

func offsetOf(entry *unstable.Node) int {
	key := entry.Key()
	key.Next()
	return int(key.Node().Raw.Offset)
}

func fieldOf(entry *unstable.Node, depth int) *definition.Value {
	field := valueOf(entry.Value(), offsetOf(entry), depth)
	field.Name = keyOf(entry)
	return field
}

// valueOf copies a part of the syntax tree, which the parser uses again for the next entry.
func valueOf(node *unstable.Node, offset, depth int) *definition.Value {
	v := &definition.Value{Text: string(node.Data), Offset: max(offset, int(node.Raw.Offset))}
	switch kind := node.Kind; {
	case kind == unstable.String:
		v.Kind = definition.Text
	case kind == unstable.Bool:
		v.Kind = definition.Switch
	case kind == unstable.Integer || kind == unstable.Float:
		v.Kind, v.Text = definition.Number, decimal(v.Text)
	case kind == unstable.Array && depth < definition.MostDepth:
		v.Kind = definition.List
		for item := node.Children(); item.Next(); {
			v.Add(valueOf(item.Node(), v.Offset, depth+1))
		}
	case kind == unstable.InlineTable && depth < definition.MostDepth:
		v.Kind = definition.Table
		for item := node.Children(); item.Next(); {
			v.Add(fieldOf(item.Node(), depth+1))
		}
	}
	return v
}

// decimal respells an integer such as 10_000 or 0xFF.
func decimal(text string) string {
	if n, err := strconv.ParseInt(text, 0, 64); err == nil {
		return strconv.FormatInt(n, 10)
	}
	return text
}

// table finds one connector of a kind. The only one in a file needs no id and no heading.
func (f *file) table(kind, id string) (*definition.Value, error) {
	var found tables
	headed := false
	_ = f.walk(func(entry *unstable.Node) error { // the next walk reports what is wrong
		headed = headed || keyOf(entry) == kind
		return nil
	})
	if !headed {
		found.open = found.top.Add(&definition.Value{Kind: definition.List, Name: kind}).Add(&definition.Value{Kind: definition.Table})
	}
	if err := f.read(new(Config).settings(), &found); err != nil {
		return nil, err
	}
	all := found.of(kind)
	if len(all) == 1 {
		return all[0], nil
	}
	all = slices.DeleteFunc(all, func(table *definition.Value) bool { return table.Item("id") == nil || table.Item("id").Text != id })
	if len(all) != 1 {
		return nil, fmt.Errorf("%s must have one [[%s]] with the id %.80q, and has %d", f.path, kind, id, len(all))
	}
	return all[0], nil
}
