package mosquitto

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/textfile"
)

const (
	maxFileBytes = 1 << 20
	maxOptions   = 10_000

	loneCR = "a CR alone does not end a line for Mosquitto, so save the file with LF or CRLF line ends"
)

// A reader gathers options in the order in which Mosquitto meets them.
type reader struct {
	options   []option
	stretches int
	// notes are about lines that do not mean what they seem to.
	notes []Note
}

func (r *reader) readFile(path string, included bool) error {
	text, err := textfile.ReadLenient(path, maxFileBytes)
	if err != nil {
		return err
	}
	r.stretches++
	stretch := r.stretches
	for index, line := range strings.Split(text, "\n") {
		o := option{file: path, line: index + 1, order: len(r.options) + 1, stretch: stretch}
		line, hidden, _ := strings.Cut(strings.Trim(line, " \t\r\f\v"), "\r")
		if hidden != "" {
			if !strings.Contains(line, "#") {
				return fmt.Errorf("%s: %s", o.place(), loneCR)
			}
			r.notes = append(r.notes, Note{Effect: Omitted, Place: o.place(), Option: "comment", Why: "it goes on past a CR; " + loneCR, order: o.order})
		}
		if line == "" || line[0] == '#' {
			continue
		}
		if err := o.parse(line); err != nil {
			return err
		}
		if len(r.options) == maxOptions {
			return o.errorf("there are more than %d options", maxOptions)
		}
		if o.name != "include_dir" || included {
			r.options = append(r.options, o)
		} else if err := r.readFolder(o); err != nil {
			return err
		}
	}
	return nil
}

// readFolder fails on what it cannot read, which may be where the logins are.
func (r *reader) readFolder(include option) error {
	entries, err := os.ReadDir(include.value)
	if err != nil && !filepath.IsAbs(include.value) {
		return include.errorf("%w; run this in the folder that Mosquitto is started in", err)
	} else if err != nil {
		return include.errorf("%w", err)
	}
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return compareNames(a.Name(), b.Name()) })
	for _, entry := range entries {
		path := filepath.Join(include.value, entry.Name())
		// A link to /dev/null is a usual way to turn a package's file off.
		if target, _ := filepath.EvalSymlinks(path); target == os.DevNull || !strings.HasSuffix(path, ".conf") || entry.Name() == ".conf" {
			continue
		}
		if err := r.readFile(path, true); err != nil {
			return err
		}
	}
	return nil
}

// compareNames is Mosquitto's order: the first byte that differs decides, by its
// letter and then with the capital first. So Ab comes before aa, and aa before B.
func compareNames(a, b string) int {
	return slices.CompareFunc([]byte(a), []byte(b), func(x, y byte) int {
		return cmp.Or(cmp.Compare(capital(x), capital(y)), cmp.Compare(x, y))
	})
}

func capital(letter byte) byte {
	if 'a' <= letter && letter <= 'z' {
		return letter - 'a' + 'A'
	}
	return letter
}
