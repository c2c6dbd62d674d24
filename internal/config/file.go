package config

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/heirmq/heirmq/internal/connector/definition"
	"github.com/heirmq/heirmq/internal/textfile"
)

const (
	maxFileSize     = MiB
	backslashAdvice = "in TOML, a path with backslashes goes in 'single quotes'"
)

// ReadFile returns the defaults with a file's settings over them, as far as it could
// be read. Flags may complete it, so the result need not be valid.
func ReadFile(path string) (Config, error) {
	c := Default()
	err := c.applyFile(path)
	return c, err
}

// applyFile sets what the TOML file at path sets.
func (c *Config) applyFile(path string) error {
	f, err := openFile(path)
	if err != nil {
		return err
	}
	var connectors tables
	if err = f.read(c.settings(), &connectors); err == nil {
		c.Bridges, err = f.readBridges(connectors.of(bridgeTables))
	}
	return err
}

// A file is one that has been read. Its relative paths start from folder.
type file struct{ path, folder, text string }

func openFile(path string) (*file, error) {
	text, err := textfile.Read(path, int64(maxFileSize))
	if err != nil {
		return nil, err
	}
	folder, err := filepath.Abs(filepath.Dir(path))
	return &file{path, folder, text}, err
}

// read sets the settings, and gathers the connectors' tables.
func (f *file) read(settings []setting, connectors *tables) error {
	return f.walk(func(entry *unstable.Node) error {
		if connectors.takes(entry) {
			return connectors.add(entry)
		}
		return applyEntry(settings, entry, f.folder)
	})
}

// walk visits the entries of the syntax tree, because a decoded document no longer knows the line of each key.
func (f *file) walk(visit func(entry *unstable.Node) error) error {
	unsound := checkSyntax(f.path, f.text)
	var parser unstable.Parser
	parser.Reset([]byte(f.text))
	for parser.NextExpression() {
		entry := parser.Expression()
		// A wrong heading is the cause of what follows, such as a key that seems to be given twice.
		if err := visit(entry); err != nil && (unsound == nil || entry.Kind != unstable.KeyValue) {
			return f.errorAt(offsetOf(entry), err)
		} else if err != nil {
			break
		}
	}
	return cmp.Or(unsound, parser.Error())
}

func (f *file) errorAt(offset int, err error) error {
	return fmt.Errorf("%s:%d: %w", f.path, 1+strings.Count(f.text[:offset], "\n"), err)
}

// resolveAll makes the paths of a connector start from the file's folder.
func (f *file) resolveAll(table *definition.Value, paths []*string) error {
	for _, path := range paths {
		if err := checkTypedPath(*path); err != nil {
			field := table.Items[slices.IndexFunc(table.Items, func(v *definition.Value) bool { return strings.TrimSpace(v.Text) == *path })]
			return definition.Blame(field.Name, fmt.Errorf("%s: %w", field.Name, err))
		}
		*path = resolve(*path, f.folder)
	}
	return nil
}

// checkSyntax finds what the syntax tree lets through, such as a key given
// twice. Its errors never quote a whole line, which may hold a secret.
func checkSyntax(path, text string) error {
	err := toml.Unmarshal([]byte(text), &struct{}{})
	if err == nil {
		return nil
	}
	var located *toml.DecodeError
	if !errors.As(err, &located) {
		return fmt.Errorf("%s: %w", path, err)
	}
	number, column := located.Position()
	problem := strings.TrimPrefix(located.Error(), "toml: ")
	switch culprit := runeAt(text, number, column); {
	case culprit > unicode.MaxASCII:
		// Text pasted from a web page brings look-alikes, of which the library
		// names only the first byte.
		problem = fmt.Sprintf(`unexpected character %#U; use plain spaces and hyphens, and put text in straight "quotes"`, culprit)
	case strings.Contains(problem, "already"):
	case strings.Contains(problem, "escape"):
		problem += "; " + backslashAdvice
	default:
		problem += `; write name = value, with text, sizes and durations in straight "quotes"`
	}
	if strings.ContainsFunc(problem, unicode.IsControl) { // the library names a key as it decoded it
		problem = strconv.Quote(problem)
	}
	return fmt.Errorf("%s:%d: %s", path, number, problem)
}

// runeAt returns the character at a line and byte column, both counted from 1,
// or zero if there is none.
func runeAt(text string, number, column int) rune {
	lines := strings.Split(text, "\n")
	if number < 1 || number > len(lines) || column < 1 || column > len(lines[number-1]) {
		return 0
	}
	r, _ := utf8.DecodeRuneInString(lines[number-1][column-1:])
	return r
}

func applyEntry(settings []setting, entry *unstable.Node, folder string) error {
	name := keyOf(entry)
	index := slices.IndexFunc(settings, func(s setting) bool { return s.name == name })
	if index < 0 {
		if slices.Contains(definition.Fields[definition.Bridge](), name) {
			return fmt.Errorf("unknown setting %q; a bridge has such a field, which stands below its heading [[bridge]]", name)
		}
		if near, found := Nearest(name[strings.LastIndex(name, ".")+1:]); found {
			return fmt.Errorf("unknown setting %.80q; did you mean %q?", name, near)
		}
		return fmt.Errorf("unknown setting %.80q", name)
	}
	s := settings[index]
	texts, fits := textsOf(entry.Value(), s.value.kind)
	if !fits {
		return fmt.Errorf("%s takes %s", name, s.value.kind)
	}
	if err := s.assign(texts, folder); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// textsOf spells a TOML value as a flag would, if its type fits the kind.
func textsOf(node *unstable.Node, k kind) (texts []string, fits bool) {
	text := string(node.Data)
	switch node.Kind {
	case unstable.String:
		return []string{text}, k != kindBoolean && k != kindCount
	case unstable.Bool:
		return []string{text}, k == kindBoolean
	case unstable.Integer:
		text = decimal(text)
		return []string{text}, k == kindCount || k == kindSize || k == kindDuration && text == "0"
	case unstable.Array:
		for item := node.Children(); item.Next(); {
			if item.Node().Kind != unstable.String {
				return nil, false
			}
			texts = append(texts, string(item.Node().Data))
		}
		return texts, k == kindList
	default:
		return nil, false
	}
}
