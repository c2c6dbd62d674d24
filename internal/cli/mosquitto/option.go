package mosquitto

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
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
func (o option) word() string {
	word, _ := cutWord(o.value)
	return word
}

func cutWord(text string) (word, rest string) {
	if gap := strings.IndexAny(text, " \t"); gap >= 0 {
		return text[:gap], strings.TrimLeft(text[gap:], " \t")
	}
	return text, ""
}

func (o option) isOn() bool { return o.word() == "true" || o.word() == "1" }

// isOff is for a switch that is on unless it is given.
func (o option) isOff() bool { return o.given() && !o.isOn() }

var leadingNumber = regexp.MustCompile(`^(0[xX][0-9a-fA-F]+|[+-]?[0-9]+)`)

// number reads as far as the digits go, as Mosquitto 2.0 does: 10,000 is 10, and
// no digits are 0. Hexadecimal is from 2.1.
func (o option) number() int64 {
	digits, base := leadingNumber.FindString(o.value), 10
	if strings.ContainsAny(digits, "xX") {
		base = 0
	}
	n, _ := strconv.ParseInt(digits, base, 64) // one that is too large gives the largest
	return n
}

// plainNumber reports whether number is what the line's writer must have meant.
func (o option) plainNumber() bool {
	word, rest := cutWord(o.value)
	return word == strconv.FormatInt(o.number(), 10) && (rest == "" || rest[0] == '#')
}

var optionName = regexp.MustCompile(`^([a-z][a-z0-9_.]{0,63}|(auth|plugin)_opt_.{1,256})$`)

// parse takes the name and the value from a line that has no space around it.
func (o *option) parse(line string) error {
	o.name, o.value = cutWord(line)
	// Only a space parts words for Mosquitto, which cannot read this line at all.
	// So here a tab may mean what it looks like.
	if strings.HasPrefix(line, o.name+"\t") {
		o.value = strings.ReplaceAll(o.value, "\t", " ")
	}
	if !optionName.MatchString(o.name) {
		if !utf8.ValidString(o.name) || strings.ContainsRune(line, 0) {
			return fmt.Errorf("%s: this is not UTF-8 text; save the file as UTF-8", o.place())
		}
		if at := strings.IndexFunc(o.name, func(r rune) bool { return r > unicode.MaxASCII }); at >= 0 {
			return fmt.Errorf("%s: unexpected character %#U; use plain letters and spaces", o.place(), []rune(o.name[at:])[0])
		}
		return fmt.Errorf("%s: this is not one of Mosquitto's options, which are a name in lower case, a space and a value", o.place())
	}
	// A word that does not look like an option with its value may be a password that has slipped to a line of its own.
	if ruleOf(o.name) == unknownRule && (!strings.Contains(o.name, "_") || len(wordsOf(o.value)) == 0) {
		o.name = "(name not shown)"
	}
	switch form := ruleOf(o.name).form; {
	case o.value == "" && form != unread && !slices.Contains(mayBeEmpty, o.name):
		return o.errorf("it has no value")
	case form == someText && !utf8.ValidString(o.value):
		return o.errorf("this is not UTF-8 text; save the file as UTF-8")
	case form == aSwitch && !slices.Contains([]string{"true", "false", "1", "0"}, o.word()):
		return o.errorf("%.80q is not true or false", o.word())
	}
	return nil
}

// mayBeEmpty are the options on which Mosquitto 2.0 starts though they have no value.
var mayBeEmpty = []string{"log_type", "max_connections", "persistent_client_expiration", "protocol"}

// checkPath refuses a path that the new file cannot hold, and names a character
// that nobody can see if that may be why there is no such file.
func (o option) checkPath() error {
	if !utf8.ValidString(o.value) {
		return o.errorf("the path is not UTF-8 text; save the file as UTF-8")
	}
	at := strings.IndexFunc(o.value, func(r rune) bool { return !unicode.IsPrint(r) })
	if at < 0 {
		return nil
	}
	if _, err := os.Stat(o.value); err != nil || strings.ContainsFunc(o.value, unicode.IsControl) {
		return o.errorf("unexpected character %#U in the path", []rune(o.value[at:])[0])
	}
	return nil
}
