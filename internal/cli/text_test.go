package cli

import (
	"bufio"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestShown(t *testing.T) {
	for name, want := range map[string]string{
		"sensor-1":       "sensor-1",
		"Zürich 東京 שלום": "Zürich 東京 שלום",
		"":               "-",
		"-":              `"-"`,
		`"a"`:            `"\"a\""`,
		"a ":             `"a "`,
		"a  online":      `"a  online"`,
		"a\nb":           `"a\nb"`,
		"\x1b[2J":        `"\x1b[2J"`,
		"\u009b2J\x7f":   `"\u009b2J\x7f"`,
		"gpj.\u202eexe":  `"gpj.\u202eexe"`,
		"a\u2066\u200b":  `"a\u2066\u200b"`,
		"a\u00a0\u3164":  `"a\u00a0\u3164"`,
		"\xff\x9b":       `"\xff\x9b"`,
	} {
		if got := shown(name); got != want {
			t.Errorf("shown(%q) = %s, want %s", name, got, want)
		}
	}
	if got, want := shownList([]string{"a", "b,c", "d e"}), `a,"b,c","d e"`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzTextIsSafeAndKeepsItsMeaning(f *testing.F) {
	for _, seed := range []string{"plain", "\x1b]0;title\a", "\u202e\u0085\U000e0041", "\xff\\x", `"`, "\ufffd"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		text := shown(name)
		if !utf8.ValidString(text) || strings.ContainsFunc(text, unsafeRune) {
			t.Fatalf("%q is unsafe", text)
		}
		if back, _ := strconv.Unquote(text); name != "" && text != name && back != name {
			t.Fatalf("%s does not read back as %q", text, name)
		}
		if quoted := `"` + strings.ReplaceAll(name, `"`, `""`) + `"`; !strings.Contains(name, "\r") { // CSV drops that before a newline
			if tags, err := parseTags([]string{"k=a," + quoted}); err != nil || len(tags) != 1 || !slices.Equal(tags["k"], []string{"a", strings.TrimSpace(name)}) {
				t.Fatalf("the value %s was read as %q, %v", quoted, tags, err)
			}
		}
		encoded, _ := json.Marshal(name)
		var want, got string
		_ = json.Unmarshal(encoded, &want)
		plain := plainJSON(encoded)
		if err := json.Unmarshal(plain, &got); err != nil || got != want || strings.ContainsFunc(string(plain), unsafeRune) {
			t.Fatalf("%s became %s: %v", encoded, plain, err)
		}
	})
}

func TestTableAlignsByWidthOnScreen(t *testing.T) {
	var text strings.Builder
	out := &output{Writer: bufio.NewWriter(&text)}
	long := strings.Repeat("x", maxColumnWidth+1)
	rows := newTable(out)
	for _, cell := range []string{"東京", "e\u0301", "", "\a", long} {
		rows.add(cell, "|")
	}
	rows.end()
	_ = out.Flush()
	if want := "東京  |\ne\u0301     |\n-     |\n\\a    |\n" + long + "  |\n"; text.String() != want {
		t.Errorf("got\n%swant\n%s", text.String(), want)
	}
}
