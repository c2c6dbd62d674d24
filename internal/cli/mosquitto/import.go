// Package mosquitto turns the configuration of Mosquitto 2 into HeirMQ's.
//
// It fails closed. A listener or a bridge whose protection cannot be carried over is left
// out, and whatever else would allow more than before gets a [Looser] note.
package mosquitto

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/heirmq/heirmq/internal/connector/definition"
)

// An Effect is what a difference between the brokers means for the result.
type Effect string

// The effects, from the gravest.
const (
	Looser    Effect = "More open than Mosquitto"
	Closed    Effect = "Listeners left out"
	Unbridged Effect = "Bridges left out"
	Changed   Effect = "Carried over with a difference"
	Omitted   Effect = "Not carried over"
)

// Effects lists them in that order.
var Effects = []Effect{Looser, Closed, Unbridged, Changed, Omitted}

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
	// Listen has the URLs with their options. It is empty if every listener had to be left out.
	Listen []string
	// HTTP is the address of the operators' server, or empty if that is off.
	HTTP string
	// NeedsEmptyACL is set if the settings name [EmptyACLFile], which the caller must write.
	NeedsEmptyACL bool
	// PasswordFiles are those that the bridges name, which the caller must write too.
	PasswordFiles []PasswordFile
	// Notes are in the order of their options.
	Notes []Note

	leftOut []string
	// ownAccess is set if a listener has logins, an ACL or TLS settings of its own.
	ownAccess bool
	settings  []setting

	bridges, bridgesLeftOut []definition.Bridge
}

// Import reads the file at path, and those that it includes. Like Mosquitto, it
// takes relative paths from the working folder. It reads no other file.
func Import(path string) (*Result, error) {
	host, err := os.Hostname()
	if err != nil {
		return nil, fmt.Errorf("finding this machine's name: %w", err)
	}
	return importOn(host, path)
}

// importOn takes the name of the machine, from which Mosquitto makes a bridge's client ids.
func importOn(host, path string) (*Result, error) {
	var files reader
	if err := files.readFile(path, false); err != nil {
		return nil, err
	}
	t := &translation{Result: Result{Notes: files.notes}, broker: section{}, fallback: section{}, plugins: plugins{current: map[int]*plugin{}}}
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
	if err := cmp.Or(t.carryTimes(), t.carryBridges(host)); err != nil {
		return nil, err
	}
	slices.SortStableFunc(t.Notes, func(a, b Note) int { return cmp.Compare(a.order, b.order) })
	// A line that holds for several listeners may have got the same note from each.
	seen := map[Note]bool{}
	t.Notes = slices.DeleteFunc(t.Notes, func(n Note) (again bool) {
		again, seen[n] = seen[n], true
		return again
	})
	return &t.Result, nil
}

// A section holds the options of the broker or of one listener or bridge, by name.
type section map[string]option

// A translation is a Result in the making.
type translation struct {
	Result
	broker    section
	listeners []section
	// fallback is Mosquitto's default listener. It gets the listener's options
	// that have no listener line above them in their own file.
	fallback    section
	logTypes    []option
	plugins     plugins
	connections []*connection
}

func (t *translation) perListener() bool { return t.broker["per_listener_settings"].isOn() }

func (t *translation) note(effect Effect, o option, why string) {
	note := Note{Effect: effect, Option: o.name, Why: why, order: o.order}
	if o.given() {
		note.Place = o.place()
	}
	t.Notes = append(t.Notes, note)
}

// sort puts each option in its section, and notes those that have no setting.
func (t *translation) sort(options []option) error {
	current, bridges := map[int]section{}, map[int]*connection{} // by stretch
	for _, o := range options {
		if taken, err := t.takePluginLine(o, current[o.stretch]["listener"]); err != nil {
			return err
		} else if taken {
			continue
		}
		rule, into := ruleOf(o.name), t.broker
		if rule.scope == oneBridge {
			if err := t.takeBridgeLine(o, bridges); err != nil {
				return err
			}
			continue
		}
		if o.value == "" && rule.form != unread {
			t.note(Omitted, o, "it has no value, so Mosquitto 2.0 skips it too")
			continue
		}
		switch o.name {
		case "listener":
			current[o.stretch] = section{}
			t.listeners = append(t.listeners, current[o.stretch])
		case "port", "bind_address":
			if current[o.stretch] != nil {
				t.note(Changed, o, "the options below it stay with the listener above it, as in Mosquitto 2.0; 2.1 gives them to this one")
			}
		case "log_type":
			t.logTypes = append(t.logTypes, o)
		case "per_listener_settings":
			if t.perListener() {
				if !o.isOn() {
					t.note(Omitted, o, "once it is on it stays on, as in Mosquitto 2.1")
				}
				continue
			}
			for name := range t.broker {
				if ruleOf(name).scope == security && o.isOn() {
					return o.errorf("it must come before the logins and ACLs, as Mosquitto requires")
				}
			}
		}
		if rule.scope == oneListener || rule.scope == security && t.perListener() {
			if into = current[o.stretch]; into == nil {
				into = t.fallback
			}
		}
		if err := t.put(o, into); err != nil {
			return err
		}
	}
	return nil
}

// put lets o replace an earlier line for the same option, as Mosquitto does.
func (t *translation) put(o option, into section) error {
	rule, key := ruleOf(o.name), cmp.Or(synonyms[o.name], o.name)
	if key == "listener_allow_anonymous" && t.perListener() {
		key = "allow_anonymous"
	}
	if earlier := into[key]; earlier.given() && (rule.form == aSwitch || rule.form == aNumber || rule.form == aPath) {
		t.Notes = slices.DeleteFunc(t.Notes, func(n Note) bool { return n.Place == earlier.place() && n.Option == earlier.name })
		t.note(Omitted, earlier, o.place()+" replaces it, as in Mosquitto")
	}
	if rule.form == aPath {
		if err := t.makeAbsolute(&o); err != nil {
			return err
		}
	}
	if rule.form == aNumber && !o.plainNumber() {
		t.noteReading(o, strconv.FormatInt(o.number(), 10))
	}
	if into[key] = o; rule.loses(o) {
		t.note(rule.effect, o, rule.why)
	}
	return nil
}

// noteReading tells of a value that Mosquitto takes, but most likely not as it was meant.
func (t *translation) noteReading(o option, reading string) {
	t.note(Changed, o, fmt.Sprintf("%.80q is taken as %s, as Mosquitto takes it", o.value, reading))
}

// makeAbsolute is needed because HeirMQ would start from the new file's folder.
func (t *translation) makeAbsolute(o *option) error {
	if err := o.checkPath(); err != nil || filepath.IsAbs(o.value) {
		return err
	}
	path, err := filepath.Abs(o.value)
	if err != nil {
		return o.errorf("%w", err)
	}
	if strings.Index(o.value, ":") == 1 {
		t.note(Changed, *o, "this is a path on Windows; copy the file here, and put its place in the new settings")
	} else {
		t.note(Changed, *o, "Mosquitto takes a relative path from the folder that it is started in; taken from this one, it is "+path)
	}
	o.value = path
	return nil
}
