package mosquitto

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/connector/definition"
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

	for _, b := range r.bridges {
		line("\n", strings.Join(tableOf(&b), "\n"))
	}
	for _, b := range r.bridgesLeftOut {
		line("\n# Left out; see below.\n# ", strings.Join(tableOf(&b), "\n# "))
	}

	for _, text := range r.Report() {
		line(strings.TrimSpace("# " + printable(text)))
	}
	return file.String()
}

// tableOf returns a bridge's lines, with the fields that the import can set.
func tableOf(b *definition.Bridge) []string {
	lines := []string{"[[bridge]]"}
	field := func(name string, set bool, value string) {
		if set {
			lines = append(lines, name+" = "+value)
		}
	}
	text := func(name, value string) { field(name, value != "", quote(value)) }
	toggle := func(name string, on bool) { field(name, on, "true") }
	duration := func(name string, d limits.Duration) {
		field(name, d != 0, fmt.Sprintf(`"%ds"`, time.Duration(d)/time.Second))
	}

	text("id", b.ID)
	text("url", b.URL)
	toggle("prefer-first", b.PreferFirst)
	text("bind-address", b.BindAddress)
	text("protocol", string(b.Protocol))
	text("client-id", b.ClientID)
	text("take-over-session", b.TakeOverSession)
	text("user", b.User)
	text("password-file", b.PasswordFile)
	text("tls-ca", b.CA)
	text("tls-cert", b.Cert)
	text("tls-key", b.Key)
	toggle("tls-any-name", b.AnyName)
	text("tls-alpn", b.ALPN)
	text("tls-min-version", b.MinVersion)
	toggle("clean-start", b.CleanStart)
	duration("session-expiry", b.SessionExpiry)
	toggle("plain-client", b.PlainClient)
	duration("keep-alive", b.KeepAlive)
	duration("min-backoff", b.MinBackoff)
	duration("max-backoff", b.MaxBackoff)
	field("max-packet-size", b.MaxPacketSize != 0, quote(b.MaxPacketSize.String()))
	toggle("clear-retain", b.ClearRetain)
	text("notifications", string(b.Notifications))
	text("notification-topic", b.NotificationTopic)

	lines = append(lines, "topics = [")
	for _, t := range b.Topics {
		line := fmt.Sprintf("  { filter = %s, direction = %q, qos = %d", quote(t.Filter), t.Direction, t.Ceiling())
		if t.LocalPrefix != "" {
			line += ", local-prefix = " + quote(t.LocalPrefix)
		}
		if t.RemotePrefix != "" {
			line += ", remote-prefix = " + quote(t.RemotePrefix)
		}
		lines = append(lines, line+" },")
	}
	return append(lines, "]")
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
