package topic

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// scan walks sorted names as a store's iterator would, and counts those it looked at.
func scan(t *testing.T, filter string, names []string) (found []string, visited int) {
	for i := 0; i < len(names); {
		visited++
		if Match(filter, names[i]) {
			found = append(found, names[i])
			i++
			continue
		}
		next, ok := Seek(filter, names[i])
		if !ok {
			break
		}
		if next <= names[i] {
			t.Fatalf("Seek(%q, %q) = %q, which is no further", filter, names[i], next)
		}
		i, _ = slices.BinarySearch(names, next)
	}
	return found, visited
}

func TestSeekAgreesWithModel(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		names := make([]string, 1+seed*seed/2) // from sparse to dense
		for i := range names {
			names[i] = randomName(random)
		}
		slices.Sort(names)
		names = slices.Compact(names)
		for range 50 {
			filter := randomFilter(random)
			want := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !modelMatch(filter, name) })
			if got, _ := scan(t, filter, names); !slices.Equal(got, want) {
				t.Fatalf("seed %d, filter %q:\n got %q\nwant %q", seed, filter, got, want)
			}
		}
	}
}

func TestSeekSkips(t *testing.T) {
	var names []string
	for _, root := range []string{"", "$SYS", "a", "a!", "a-b", "b"} {
		for i := range 1000 {
			names = append(names, fmt.Sprintf("%s/%d/%02d", root, i/100, i%100))
		}
	}
	slices.Sort(names)
	for _, test := range []struct {
		filter           string
		found, maxMisses int
	}{
		{"a/5/50", 1, 7},
		{"a/#", 1000, 3},
		{"a/5/+", 100, 5},
		{"/5/#", 100, 4},
		{"a/+/50", 10, 23},
		{"+/5/50", 5, 21},
		{"+", 0, 6},
		{"+/+", 0, 51},
		{"#", 5000, 1},
		{"$SYS/#", 1000, 1},
		{"c/#", 0, 1},
		{"!/#", 0, 1},
	} {
		found, visited := scan(t, test.filter, names)
		if misses := visited - len(found); len(found) != test.found || misses > test.maxMisses {
			t.Errorf("%q found %d with %d misses, want %d with at most %d", test.filter, len(found), misses, test.found, test.maxMisses)
		}
	}
}
