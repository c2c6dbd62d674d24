package topic

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

var (
	nameForm   = regexp.MustCompile(`^[^+#\x00]+$`)
	filterForm = regexp.MustCompile(`^(([^/+#\x00]*|\+)/)*([^/+#\x00]*|\+|#)$`)
	sharedForm = regexp.MustCompile(`(?s)^\$share/([^/+#]+)/(.+)$`)
)

// FuzzTopics holds the checks to the specification's grammar, and all that
// matches to the model.
func FuzzTopics(f *testing.F) {
	f.Add("a/+/#", "a/b")
	f.Add("#", "$SYS/a")
	f.Add("$share/g/a/+", "a/")
	f.Add("a/b", "a-b/é")
	f.Add("a/#/b+", "\xff\x00")
	f.Fuzz(func(t *testing.T, filter, name string) {
		const maxLevels = 8
		valid := func(form *regexp.Regexp, text string) bool {
			return text != "" && len(text) < 1<<16 && utf8.ValidString(text) && strings.Count(text, "/") < maxLevels && form.MatchString(text)
		}
		filterErr, nameErr := CheckFilter(filter, maxLevels), CheckName(name, maxLevels)
		if (filterErr == nil) != valid(filterForm, filter) || (nameErr == nil) != valid(nameForm, name) {
			t.Fatalf("the filter %q: %v; the name %q: %v", filter, filterErr, name, nameErr)
		}
		group, rest, err := SplitShared(filter)
		switch parts := sharedForm.FindStringSubmatch(filter); {
		case parts != nil && err == nil && group == parts[1] && rest == parts[2]:
		case parts == nil && strings.HasPrefix(filter, SharePrefix) && err != nil:
		case !strings.HasPrefix(filter, SharePrefix) && err == nil && group == "" && rest == filter:
		default:
			t.Fatalf("SplitShared(%q) = %q, %q, %v", filter, group, rest, err)
		}
		if filterErr != nil || nameErr != nil {
			return
		}

		var tree Tree[bool]
		tree.Set(filter, true)
		want := modelMatch(filter, name)
		if Match(filter, name) != want || (len(tree.Match(nil, name)) == 1) != want {
			t.Fatalf("%q and %q: want %t from Match and from a tree", filter, name, want)
		}
		// A name that the filter matches must not be jumped over.
		if later := strings.NewReplacer("+", "m", "#", "m").Replace(filter); !want && later > name {
			if next, ok := Seek(filter, name); !ok || next <= name || next > later {
				t.Fatalf("Seek(%q, %q) = %q, %t, although %q matches", filter, name, next, ok, later)
			}
		}
	})
}
