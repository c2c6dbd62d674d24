package tag

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzTags reads text as a filter, a number, a subscriber's value and a Set in JSON.
func FuzzTags(f *testing.F) {
	f.Add("line, region/a/#", "")
	f.Add("-5..199", "17.0")
	f.Add("-9223372036854775808", "*")
	f.Add(`{"region":["north","1..3","\u00e9\n"],"line":7.0}`, "")
	f.Fuzz(func(t *testing.T, text, offered string) {
		if keys, rest, err := SplitFilter(Prefix + text); err == nil {
			again, restAgain, err := SplitFilter(Prefix + keys.String() + "/" + rest)
			if err != nil || len(keys) == 0 || !slices.Equal(again, keys) || restAgain != rest || !strings.HasSuffix(text, "/"+rest) {
				t.Fatalf("%q is %q and %q, and then %q and %q, %v", text, keys, rest, again, restAgain, err)
			}
		}

		want, err := strconv.ParseInt(text, 10, 64)
		if got, ok := parseInteger(text); ok != (err == nil) || ok && got != want {
			t.Fatalf("parseInteger(%q) = %d, %t", text, got, ok)
		}

		subscriber, subscriberErr := NewSet(tags{"k": {text}})
		publisher, publisherErr := NewSet(tags{"k": {offered}})
		if subscriberErr == nil && publisherErr == nil && Matches(Keys{"k"}, subscriber, publisher) != naiveAccepts(text, offered) {
			t.Fatalf("%q and %q: want %t", text, offered, naiveAccepts(text, offered))
		}

		var set, again Set
		if set.UnmarshalJSON([]byte(text)) != nil {
			return
		}
		if err := again.UnmarshalJSON(set.JSON()); err != nil || again != set {
			t.Fatalf("%v came back as %v, %v", set, again, err)
		}
		// The two libraries replace half a surrogate pair in different ways.
		var plain map[string][]json.RawMessage
		if json.Unmarshal([]byte(text), &plain) != nil || strings.ContainsRune(string(set.JSON()), utf8.RuneError) {
			return
		}
		model := tags{}
		for key, values := range plain {
			for _, raw := range values {
				value := zeroFraction.ReplaceAllString(string(raw), "")
				_ = json.Unmarshal(raw, &value) // a number stays as it was written
				model[key] = append(model[key], value)
			}
		}
		if want := mustSet(t, model); set != want {
			t.Fatalf("%s is %v; want %v", text, set, want)
		}
	})
}
