package mosquitto

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/heirmq/heirmq/internal/textfile"
)

const (
	maxFileBytes = 1 << 20
	maxOptions   = 10_000
)

// An option is one line of a file. Its value may be a secret, such as a
// bridge's password, so only the values of known options are ever quoted.
type option struct {
	file        string
	line        int
	name, value string
	// order is its place among the options of all files, from 1.
	order int
	// stretch changes wherever Mosquitto goes from one file to another.
	stretch int
}

func (o option) given() bool { return o.order > 0 }

func (o option) place() string { return o.file + ":" + strconv.Itoa(o.line) }

func (o option) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s: %w", o.place(), o.name, fmt.Errorf(format, args...))
}

// word is all that Mosquitto reads of a switch or a number, so a comment may
// follow one. A path is the whole rest of its line.
func (o option) word() string { return strings.Fields(o.value)[0] }

func (o option) isOn() bool { return o.given() && (o.word() == "true" || o.word() == "1") }

// number is zero for an option that was not given.
func (o option) number() int64 {
	if !o.given() {
		return 0
	}
	n, _ := strconv.ParseInt(o.word(), 10, 64) // readLine has checked it
	return n
}

// A reader gathers options in the order in which Mosquitto meets them.
type reader struct {
	options   []option
	stretches int
}

func (r *reader) readFile(path string, included bool) error {
	text, err := textfile.Read(path, maxFileBytes)
	if err != nil {
		return err
	}
	r.stretches++
	stretch := r.stretches
	for index, line := range strings.Split(text, "\n") {
		if line = strings.Trim(line, " \t"); line == "" || line[0] == '#' {
			continue
		}
		o := option{file: path, line: index + 1, order: len(r.options) + 1, stretch: stretch}
		if err := o.readLine(line); err != nil {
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
	// The names come sorted by their bytes, which puts A before a.
	slices.SortStableFunc(entries, func(a, b os.DirEntry) int {
		return cmp.Compare(strings.ToUpper(a.Name()), strings.ToUpper(b.Name()))
	})
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), ".conf") && entry.Name() != ".conf" {
			if err := r.readFile(filepath.Join(include.value, entry.Name()), true); err != nil {
				return err
			}
		}
	}
	return nil
}

var optionName = regexp.MustCompile(`^([a-z][a-z0-9_.]{0,63}|(auth|plugin)_opt_[!-~]{1,64})$`)

func (o *option) readLine(line string) error {
	o.name = line
	if gap := strings.IndexAny(line, " \t"); gap >= 0 {
		o.name, o.value = line[:gap], strings.TrimLeft(line[gap:], " \t")
	}
	if at := strings.IndexFunc(o.name, func(r rune) bool { return r > unicode.MaxASCII }); at >= 0 {
		return fmt.Errorf("%s: unexpected character %#U; use plain letters and spaces", o.place(), []rune(o.name[at:])[0])
	}
	if !optionName.MatchString(o.name) {
		return fmt.Errorf("%s: this is not one of Mosquitto's options, which are a name in lower case, a space and a value", o.place())
	}
	form := ruleOf(o.name).form
	if form != unread && strings.TrimSpace(o.value) == "" {
		return o.errorf("it has no value")
	}
	switch form {
	case aSwitch:
		if !slices.Contains([]string{"true", "false", "1", "0"}, o.word()) {
			return o.errorf("%.80q is not true or false", o.word())
		}
	case aNumber:
		// Mosquitto stops at the first other character, so to it 10,000 is 10.
		fields := strings.Fields(o.value)
		if _, err := strconv.ParseInt(fields[0], 10, 64); err != nil || len(fields) > 1 && fields[1][0] != '#' {
			return o.errorf("%.80q is not a whole number, in digits only", o.value)
		}
	case aPath:
		if at := strings.IndexFunc(o.value, func(r rune) bool { return !unicode.IsPrint(r) }); at >= 0 {
			return o.errorf("unexpected character %#U in the path", []rune(o.value[at:])[0])
		}
	}
	return nil
}
