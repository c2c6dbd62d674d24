package topic

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestCheck(t *testing.T) {
	const maxLevels, valid = 4, ""
	for _, test := range []struct{ topic, asName, asFilter string }{
		{"a", valid, valid},
		{"/", valid, valid},
		{" ", valid, valid},
		{"$SYS/é//", valid, valid},
		{"///", valid, valid},
		{"////", "5 levels are over the limit of 4", "5 levels are over the limit of 4"},
		{"", "empty", "empty"},
		{strings.Repeat("a", 65535), valid, valid},
		{strings.Repeat("é", 32768), "65536 bytes", "65536 bytes"},
		{"a\x00b", "U+0000", "U+0000"},
		{"caf\xe9", "UTF-8", "UTF-8"},
		{"#", "wildcard", valid},
		{"+", "wildcard", valid},
		{"/+/+/#", "wildcard", valid},
		{"a/b/c/d/#", "wildcard", "5 levels"},
		{"#/a", "wildcard", "last level"},
		{"a/#/", "wildcard", "last level"},
		{"a#", "wildcard", "whole level"},
		{"a/+b/c", "wildcard", "whole level"},
		{"++", "wildcard", "whole level"},
	} {
		check := func(function string, err error, want string) {
			if (err == nil) != (want == valid) || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("%s(%.20q) = %v, want %q", function, test.topic, err, want)
			}
		}
		check("CheckName", CheckName(test.topic, maxLevels), test.asName)
		check("CheckFilter", CheckFilter(test.topic, maxLevels), test.asFilter)
	}
}

func TestSplitShared(t *testing.T) {
	for _, test := range []struct{ full, group, filter string }{
		{"a/b", "", "a/b"},
		{"$share", "", "$share"},
		{"$shared/g/a", "", "$shared/g/a"},
		{"$SHARE/g/a", "", "$SHARE/g/a"},
		{"$share/g/a/#", "g", "a/#"},
		{"$share/g//", "g", "/"},
		{"$share/g/$tag/region/a", "g", "$tag/region/a"},
	} {
		if group, filter, err := SplitShared(test.full); group != test.group || filter != test.filter || err != nil {
			t.Errorf("SplitShared(%q) = %q, %q, %v", test.full, group, filter, err)
		}
	}
	for _, full := range []string{"$share/", "$share/g", "$share/g/", "$share//a", "$share/+/a", "$share/g#/a", "$share/#"} {
		if _, _, err := SplitShared(full); err == nil {
			t.Errorf("SplitShared(%q) is accepted", full)
		}
	}
}

// The table holds the model to the specification too.
func TestMatch(t *testing.T) {
	for _, test := range []struct{ filter, matches, misses string }{
		{"a/b", "a/b", "a a/ a/b/ a/B a/bc /a/b"},
		{"a/#", "a a/ a/b a/b/c a/$b", "ab a-b b/a /a"},
		{"a/+", "a/b a/ a/$b", "a a/b/c a//"},
		{"a/+/#", "a/b a/ a/b/c", "a"},
		{"+", "a", "/a a/ / $SYS"},
		{"+/+", "/a a/ /", "a // $SYS/a"},
		{"/+", "/a / /$a", "a a/b"},
		{"#", "a / a/b/c /$SYS", "$ $SYS $SYS/a"},
		{"$SYS/#", "$SYS $SYS/a", "$SYSa a"},
	} {
		for want, names := range map[bool]string{true: test.matches, false: test.misses} {
			for name := range strings.FieldsSeq(names) {
				if got, model := Match(test.filter, name), modelMatch(test.filter, name); got != want || model != want {
					t.Errorf("%q on %q: Match says %v, the model %v, want %v", test.filter, name, got, model, want)
				}
			}
		}
	}
}

func TestMatchAgreesWithModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50_000 {
		filter, name := randomFilter(random), randomName(random)
		if got := Match(filter, name); got != modelMatch(filter, name) {
			t.Fatalf("Match(%q, %q) = %v", filter, name, got)
		}
	}
}

func BenchmarkCheckName(b *testing.B) {
	for b.Loop() {
		if err := CheckName("site/7/sensor/temperature", 128); err != nil {
			b.Fatal(err)
		}
	}
}
