package config

import (
	"errors"
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/internal/connector/definition"
)

// readBridges makes a bridge of each table, and checks it.
func (f *file) readBridges(tables []*definition.Value) (bridges []definition.Bridge, _ error) {
	for _, table := range tables {
		var bridge definition.Bridge
		err := explainMisplaced(definition.Decode(table, &bridge))
		if err == nil {
			err = bridge.CheckBeside(bridges)
		}
		if err == nil { // only now, since this quotes a path, and the check refuses a key's text in place of one
			err = f.resolveAll(table, bridge.Files())
		}
		if err != nil {
			return nil, f.errorAt(table.Blamed(err).Offset, fmt.Errorf("%s: %w", nameOf(bridgeTables, table), err))
		}
		bridges = append(bridges, bridge)
	}
	return bridges, nil
}

// nameOf takes the id from the table, since decoding may have stopped ahead of it.
func nameOf(kind string, table *definition.Value) string {
	if id := table.Item("id"); id != nil && id.Kind == definition.Text && definition.CheckID(id.Text) == nil {
		return fmt.Sprintf("%s %.80q", kind, id.Text)
	}
	return fmt.Sprintf("%s number %s", kind, table.Name)
}

// explainMisplaced is for those who do not know that a TOML table lasts until the next heading.
func explainMisplaced(err error) error {
	unknown, is := errors.AsType[*definition.UnknownFieldError](err)
	if !is {
		return err
	}
	if slices.Contains(definition.Fields[definition.Bridge](), unknown.Name) {
		return reworded{err, unknown.Name + " is a field of the bridge, not of a topic, so it must stand above the first [[bridge.topics]]"}
	}
	if slices.Contains(definition.Fields[definition.Topic](), unknown.Name) {
		return reworded{err, unknown.Name + ` is a field of a topic, as in topics = [{ filter = "data/#", direction = "out", qos = 1 }]`}
	}
	if _, isSetting := new(Config).setting(unknown.Name); isSetting {
		return reworded{err, unknown.Name + " is a setting of the broker, so it must stand above the first [[bridge]]"}
	}
	if near, found := Nearest(unknown.Name); found && unknown.Nearest == "" {
		return fmt.Errorf("%w; if you mean the broker's setting %q, that must stand above the first [[bridge]]", err, near)
	}
	return err
}

// reworded is an error with another text.
type reworded struct {
	error
	text string
}

func (r reworded) Error() string { return r.text }
func (r reworded) Unwrap() error { return r.error }

// checkBridges is for those that a Go program has filled in.
func (c *Config) checkBridges() error {
	for i, bridge := range c.Bridges {
		if err := bridge.CheckBeside(c.Bridges[:i]); err != nil && definition.CheckID(bridge.ID) == nil {
			return fmt.Errorf("bridge %.80q: %w", bridge.ID, err)
		} else if err != nil {
			return fmt.Errorf("bridge number %d: %w", i+1, err)
		}
	}
	return nil
}

// BridgeTable finds the fields of one bridge in the text of a TOML file. That is a settings' file,
// or has only those fields and no heading.
func BridgeTable(path, text, id string) (*definition.Value, error) {
	return (&file{path: path, text: text}).table(bridgeTables, id)
}
