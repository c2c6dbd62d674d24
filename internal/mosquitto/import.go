// Package mosquitto turns the configuration of Mosquitto 2 into HeirMQ's.
//
// It fails closed. A listener whose protection cannot be carried over is left
// out, and whatever else would allow more than before gets a [Looser] note.
package mosquitto

import (
	"cmp"
	"path/filepath"
	"slices"
)

// An Effect is what a difference between the brokers means for the result.
type Effect string

// The effects, from the gravest.
const (
	Looser  Effect = "More open than Mosquitto"
	Closed  Effect = "Listeners left out"
	Changed Effect = "Carried over with a difference"
	Omitted Effect = "Not carried over"
)

// Effects lists them in that order.
var Effects = []Effect{Looser, Closed, Changed, Omitted}

// A Note is about an option that could not be carried over as it was.
type Note struct {
	Effect Effect
	// Place is FILE:LINE, or empty if the note is about a default.
	Place  string
	Option string
	Why    string

	order int
}

func (n Note) String() string {
	return cmp.Or(n.Place, "by default") + ": " + n.Option + ": " + n.Why
}

// A Result is the settings that stand for a mosquitto.conf.
type Result struct {
	// Listen is empty if every listener had to be left out.
	Listen []string
	// Notes are in the order of their options.
	Notes []Note

	leftOut  []string
	settings []setting
}

// Import reads the file at path, and those that it includes. Like Mosquitto, it
// takes relative paths from the working folder. It opens no other file.
func Import(path string) (*Result, error) {
	var files reader
	if err := files.readFile(path, false); err != nil {
		return nil, err
	}
	t := &translation{broker: section{}, fallback: section{}}
	if err := t.sort(files.options); err != nil {
		return nil, err
	}
	kept, err := t.carryListeners()
	if err != nil {
		return nil, err
	}
	t.carryListenerLimits(kept)
	t.carrySizes()
	t.carryPersistence()
	t.carryLogTypes()
	if err := t.carryTimes(); err != nil {
		return nil, err
	}
	slices.SortStableFunc(t.Notes, func(a, b Note) int { return cmp.Compare(a.order, b.order) })
	t.Notes = slices.Compact(t.Notes)
	return &t.Result, nil
}

// A section holds the options of the broker or of one listener, by name.
type section map[string]option

// A translation is a Result in the making.
type translation struct {
	Result
	broker    section
	listeners []section
	// fallback is Mosquitto's default listener. It gets the listener's options
	// that have no listener line above them in their own file.
	fallback section
	logTypes []option
}

func (t *translation) note(effect Effect, o option, why string) {
	note := Note{Effect: effect, Option: o.name, Why: why, order: o.order}
	if o.given() {
		note.Place = o.place()
	}
	t.Notes = append(t.Notes, note)
}

// sort puts each option in its section, and notes those that have no setting.
func (t *translation) sort(options []option) error {
	current := map[int]section{} // by stretch
	for _, o := range options {
		rule, into := ruleOf(o.name), t.broker
		switch o.name {
		case "listener":
			current[o.stretch] = section{}
			t.listeners = append(t.listeners, current[o.stretch])
		case "log_type":
			t.logTypes = append(t.logTypes, o)
		case "per_listener_settings":
			for name := range t.broker {
				if ruleOf(name).scope == security && o.isOn() {
					return o.errorf("it must come before the logins and ACLs, as Mosquitto requires")
				}
			}
		}
		if rule.scope == oneListener || rule.scope == security && t.broker["per_listener_settings"].isOn() {
			if into = current[o.stretch]; into == nil {
				into = t.fallback
			}
		}
		if rule.form == aPath && rule.why == "" {
			if earlier := into[o.name]; earlier.given() {
				return o.errorf("it was given at %s already, which Mosquitto does not allow either", earlier.place())
			}
			if err := t.makeAbsolute(&o); err != nil {
				return err
			}
		}
		into[o.name] = o
		if rule.loses(o) {
			t.note(rule.effect, o, rule.why)
		}
	}
	return nil
}

// makeAbsolute is needed because HeirMQ would start from the new file's folder.
func (t *translation) makeAbsolute(o *option) error {
	if filepath.IsAbs(o.value) {
		return nil
	}
	path, err := filepath.Abs(o.value)
	if err != nil {
		return o.errorf("%w", err)
	}
	o.value = path
	t.note(Changed, *o, "Mosquitto takes a relative path from the folder that it is started in; taken from this one, it is "+path)
	return nil
}
