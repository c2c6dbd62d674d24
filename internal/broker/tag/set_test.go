package tag

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func expectError(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want an error with %q", err, cause)
	}
}

func numbered(count int) []string {
	values := make([]string, count)
	for i := range values {
		values[i] = fmt.Sprint("v", i)
	}
	return values
}

func TestSetIsSortedAndImmutable(t *testing.T) {
	given := tags{"region": {"north", "east", "north"}, "line": {"1..5"}}
	set := mustSet(t, given)
	if !slices.Equal(given["region"], []string{"north", "east", "north"}) {
		t.Errorf("NewSet changed its argument to %v", given)
	}
	set.Values("region")[0] = "changed"
	fewer, err := set.With("line", nil)
	if err != nil || !fewer.Equal(mustSet(t, tags{"region": {"east", "north"}})) || fewer.Equal(set) {
		t.Errorf("got %v, %v", fewer, err)
	}
	if !reflect.DeepEqual(set.Map(), tags{"line": {"1..5"}, "region": {"east", "north"}}) ||
		!slices.Equal(set.Keys(), []string{"line", "region"}) || set.Values("other") != nil || set.Empty() {
		t.Errorf("got %v", set)
	}
	if none := mustSet(t, nil); !none.Empty() || !none.Equal(Set{}) || none.Map() == nil {
		t.Errorf("got %v", none)
	}
}

func TestSetHoldsTheMostValues(t *testing.T) {
	set := mustSet(t, tags{"a": numbered(MaxValues), "b": {"x"}})
	if len(set.Values("a")) != MaxValues || !Matches(Keys{"*"}, set, mustSet(t, tags{"a": {"v9999"}, "b": {"x"}})) {
		t.Error("values were lost")
	}
}

func TestNewSetRefuses(t *testing.T) {
	refused := func(given tags, cause string) {
		t.Helper()
		_, err := NewSet(given)
		expectError(t, err, cause)
	}
	for _, key := range []string{"", "a/b", "a+", "#", "a,b", "a=b", "*", "a\n", "\u0085", "\xff", " a", strings.Repeat("k", MaxKeyBytes+1)} {
		refused(tags{key: {"v"}}, "tag key")
	}
	for _, value := range []string{"199..100", "1.5..2.5", "1.0..2.0", "1..", "..5", "1...5", "1 .. 5", "1..2..3", "0..9223372036854775808"} {
		refused(tags{"k": {value}}, "not a valid number range")
	}
	refused(tags{"k": {}}, "no values")
	refused(tags{"k": {""}}, "empty value")
	refused(tags{"k": {"\xff"}}, "UTF-8")
	refused(tags{"k": {strings.Repeat("v", MaxValueBytes+1)}}, "limit")
	refused(tags{"k": numbered(MaxValues + 1)}, "limit")

	many := tags{}
	for _, key := range numbered(MaxKeys + 1) {
		many[key] = []string{"v"}
	}
	refused(many, "limit")
	long := numbered(MaxValues)
	for i := range long {
		long[i] += strings.Repeat("x", MaxValueBytes-5)
	}
	refused(tags{"a": long, "b": long}, "bytes a client")
}

func TestSetJSON(t *testing.T) {
	for text, want := range map[string]string{
		`{"r":["north","east"],"a":"x"}`:          `{"a":["x"],"r":["east","north"]}`,
		`{"n":1.50,"m":[864000000000000123,"7"]}`: `{"m":["7","864000000000000123"],"n":["1.50"]}`,
		`{"n":[3.0,-20.00,100,1.0e10],"v":"1.0"}`: `{"n":["-20","1.0e10","100","3"],"v":["1.0"]}`,
		`null`: `{}`,
		`{}`:   `{}`,
	} {
		set := mustSet(t, tags{"old": {"x"}})
		if err := json.Unmarshal([]byte(text), &set); err != nil {
			t.Fatal(err)
		}
		if got, err := json.Marshal(set); err != nil || string(got) != want {
			t.Errorf("%s became %s, %v", text, got, err)
		}
	}
	for text, cause := range map[string]string{
		`[]`: "an object", `{"k":[]}`: "no values", `{"k":null}`: "a string", `{"k":[[1]]}`: "a string", `{"k":{}}`: "a string",
		`{"k":true}`: "a string", `{"k":1,"k":2}`: "twice", "{\"k\":\"\xff\"}": "UTF-8",
	} {
		expectError(t, json.Unmarshal([]byte(text), new(Set)), cause)
	}
}

func TestSplitFilter(t *testing.T) {
	for filter, want := range map[string][2]string{
		"a/#":                        {"", "a/#"},
		"$tag":                       {"", "$tag"},
		"$tag/*/#":                   {"*", "#"},
		"$tag/region, line,line/a/+": {"line,region", "a/+"},
		"$tag/k//":                   {"k", "/"},
	} {
		keys, rest, err := SplitFilter(filter)
		if err != nil || keys.String() != want[0] || rest != want[1] || (keys == nil) != (want[0] == "") {
			t.Errorf("%s gave %v, %q, %v", filter, keys, rest, err)
		}
	}
	for filter, cause := range map[string]string{
		"$tag/k": "no FILTER", "$tag/k/": "no FILTER", "$tag//a": "empty", "$tag/k,/a": "empty", "$tag/+/a": "one of",
		"$tag/*,k/a": "every tag key", "$tag/k/$tag/l/a": "only one", "$tag/k/$share/g/a": "comes before",
		"$tag/" + strings.Join(numbered(MaxKeys+1), ",") + "/a": "limit",
	} {
		_, _, err := SplitFilter(filter)
		expectError(t, err, cause)
	}
	if keys, err := NewKeys([]string{}); keys != nil || err != nil {
		t.Errorf("no keys gave %v, %v", keys, err)
	}
}

func TestMismatchNamesTheKey(t *testing.T) {
	subscriber := mustSet(t, tags{"line": {"1..5"}, "region": numbered(7), "site": {"*"}})
	publisher := mustSet(t, tags{"line": {"3"}, "region": {"south"}, "rack": {"1"}})
	for key, want := range map[string]string{
		"line": "",
		"rack": `the subscriber has no tag "rack"`,
		"site": `the publisher has no tag "site"`,
		"*":    `tag "region" does not match: the publisher has "south" and the subscriber accepts "v0", "v1", "v2", "v3", "v4" and 2 more`,
	} {
		if got := Mismatch(Keys{key}, subscriber, publisher); got != want {
			t.Errorf("%s: got %q, want %q", key, got, want)
		}
	}
	if got := Mismatch(Keys{"*"}, Set{}, publisher); got != "the subscriber has no tags" {
		t.Errorf("got %q", got)
	}
}

func TestMove(t *testing.T) {
	from, to := mustSet(t, tags{"k": {"a", "1..5"}, "other": {"x"}}), mustSet(t, tags{"k": {"b"}})
	newFrom, newTo, err := Move("k", []string{"a", "1..5", "a"}, from, to)
	if err != nil || newFrom != mustSet(t, tags{"other": {"x"}}) || newTo != mustSet(t, tags{"k": {"1..5", "a", "b"}}) {
		t.Errorf("got %v, %v, %v", newFrom, newTo, err)
	}
	_, _, err = Move("k", []string{"a", "3"}, from, to)
	expectError(t, err, `no value "3"`)
	_, _, err = Move("other", []string{"x"}, to, from)
	expectError(t, err, `no tag "other"`)
	_, _, err = Move("k", nil, from, to)
	expectError(t, err, "no values")
}
