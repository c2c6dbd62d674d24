package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// Clients choose their ids, topics, payloads and tags. This file alone decides
// how such text reaches a terminal.

// absent stands for an empty value.
const absent = "-"

// unsafeRune is true of what drives a terminal, reorders its line or cannot be
// seen: controls, bidi overrides, zero-width characters and odd spaces.
func unsafeRune(r rune) bool {
	return !unicode.IsPrint(r) || unicode.Is(unicode.Other_Default_Ignorable_Code_Point, r)
}

// plainLine escapes what is unsafe, and bytes that are not UTF-8. All output
// for people passes through it.
func plainLine(text string) string {
	var line strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unsafeRune(r) || r == utf8.RuneError && size == 1 {
			line.WriteString(strings.Trim(strconv.QuoteToASCII(text[:size]), `"`))
		} else {
			line.WriteString(text[:size])
		}
		text = text[size:]
	}
	return line.String()
}

// shown returns a name as it is, or in quotes if it is unsafe or could be taken
// for another name, for two, or for none.
func shown(name string) string {
	if name == "" {
		return absent
	}
	if name == absent || name[0] == '"' || strings.Trim(name, " ") != name || strings.Contains(name, "  ") || plainLine(name) != name {
		return quoted(name)
	}
	return name
}

func quoted(text string) string { return plainLine(strconv.Quote(text)) }

// shownItem is shown for a name in a list, where separators need quotes too.
func shownItem(name string) string {
	if strings.ContainsAny(name, ",= ") {
		return quoted(name)
	}
	return shown(name)
}

func shownList(names []string) string {
	items := make([]string, len(names))
	for i, name := range names {
		items[i] = shownItem(name)
	}
	return strings.Join(items, ",")
}

// plainJSON escapes the unsafe characters that encoding/json leaves as they
// are. The value is the same to a parser.
func plainJSON(encoded []byte) []byte {
	plain := make([]byte, 0, len(encoded))
	for _, r := range string(encoded) {
		if !unsafeRune(r) {
			plain = utf8.AppendRune(plain, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			plain = fmt.Appendf(plain, `\u%04x`, unit)
		}
	}
	return plain
}

func number[N int | int64 | uint64](n N) string { return humanize.Comma(int64(n)) }

func size[N int | int64 | uint64](bytes N) string { return humanize.IBytes(uint64(bytes)) }

// counted gives "1 message" or "2 messages".
func counted[N int | int64 | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// moment is empty for the zero time.
func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format("2006-01-02 15:04:05 MST")
}

// shellWord reports whether a name is one inert word to a shell, and not a flag.
func shellWord(name string) bool {
	return !strings.HasPrefix(name, "-") && !strings.ContainsFunc(name, func(r rune) bool {
		return unsafeRune(r) || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_./:@+", r)
	})
}
