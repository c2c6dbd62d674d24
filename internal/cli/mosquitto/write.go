package mosquitto

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// A setting is one line of the new file, with its value spelled as TOML.
type setting struct{ name, value string }

func (r *Result) setText(name, text string) {
	if text != "" {
		r.settings = append(r.settings, setting{name, quote(text)})
	}
}

func (r *Result) setNumber(name string, n int64) {
	r.settings = append(r.settings, setting{name, strconv.FormatInt(n, 10)})
}

func (r *Result) setSeconds(name string, seconds int64) {
	if seconds > 0 && seconds%3600 == 0 {
		r.setText(name, fmt.Sprintf("%dh", seconds/3600))
	} else {
		r.setText(name, (time.Duration(seconds) * time.Second).String())
	}
}

// quote relies on Go and TOML having the same escapes for all but control
// characters and bytes that are not UTF-8, which it replaces.
func quote(text string) string {
	return strconv.Quote(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text))
}

// printable keeps a file's name from ending a comment.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// TOML returns the file of settings. It ends with the notes, as comments.
func (r *Result) TOML() string {
	var file strings.Builder
	line := func(parts ...string) { file.WriteString(strings.Join(parts, "") + "\n") }

	line("# Imported from Mosquitto's configuration.\n")
	if r.ownAccess {
		line("# What follows a listener's ? holds for that listener alone. A listener that you add, and the web")
		line("# server, get only the logins, the ACL and the certificate that are set below this list.")
	}
	line("listen = [")
	for _, url := range r.Listen {
		line("  ", quote(url), ",")
	}
	for _, url := range r.leftOut {
		line("  # ", quote(url), ",  # left out; see below")
	}
	line("]")
	for _, s := range r.settings {
		line(s.name, " = ", s.value)
	}
	if r.HTTP != "" {
		line("\n# Accounts are made through the operators' server. It needs the token that the broker makes in its data folder.")
		line("http = ", quote(r.HTTP))
	} else {
		line("\n# Mosquitto has no such server, and with no login method and no admin-token-file it would let every")
		line("# user of this machine control the broker. The dashboard, the metrics and the operators' commands need it.")
		line(`http = "off"`)
	}

	for _, text := range r.Report() {
		line(strings.TrimSpace("# " + printable(text)))
	}
	return file.String()
}

// Report returns the notes as lines, under a heading for each effect.
func (r *Result) Report() (lines []string) {
	for _, effect := range Effects {
		heading := []string{"", string(effect) + ":"}
		for _, note := range r.Notes {
			if note.Effect == effect {
				lines, heading = append(append(lines, heading...), "  "+note.String()), nil
			}
		}
	}
	return lines
}
