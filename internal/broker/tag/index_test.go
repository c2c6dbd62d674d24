package tag

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

type tags = map[string][]string

func mustSet(t testing.TB, given tags) Set {
	t.Helper()
	set, err := NewSet(given)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

var zeroFraction = regexp.MustCompile(`\.0+$`)

// naiveAccepts and naiveMatches are the rule as the manual states it, and share
// no code with the package.
func naiveAccepts(wanted, offered string) bool {
	if first, last, found := strings.Cut(wanted, ".."); found {
		low, lowErr := strconv.ParseInt(first, 10, 64)
		high, highErr := strconv.ParseInt(last, 10, 64)
		if lowErr == nil && highErr == nil {
			number, err := strconv.ParseInt(zeroFraction.ReplaceAllString(offered, ""), 10, 64)
			return err == nil && low <= number && number <= high
		}
	}
	return wanted == "*" || wanted == offered
}

func naiveMatches(keys []string, subscriber, publisher tags) bool {
	if slices.Equal(keys, []string{"*"}) {
		if len(subscriber) == 0 {
			return false
		}
		keys = slices.Collect(maps.Keys(subscriber))
	}
	for _, key := range keys {
		accepted := false
		for _, wanted := range subscriber[key] {
			for _, offered := range publisher[key] {
				accepted = accepted || naiveAccepts(wanted, offered)
			}
		}
		if !accepted {
			return false
		}
	}
	return true
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomNumber(random *rand.Rand) int64 {
	if random.IntN(6) == 0 {
		return pick[int64](random, -1<<63, -1<<63+1, 1<<63-1, 1<<63-2, 1<<32, 1<<32-1, random.Int64())
	}
	return random.Int64N(40) - 10
}

func randomValue(random *rand.Rand) string {
	switch random.IntN(6) {
	case 0, 1:
		return pick(random, "north", "süd", "*", "a..b", "007", "+7", "-0", "-", "7.0", "9223372036854775808",
			"10.00", "-3.0", "0.0", "7.", ".0", "7.50", "7.0.0")
	case 2:
		a, b := randomNumber(random), randomNumber(random)
		return fmt.Sprintf("%d..%d", min(a, b), max(a, b))
	case 3:
		return pick(random, "0..9", "5..12")
	}
	return strconv.FormatInt(randomNumber(random), 10)
}

var someKeys = []string{"a", "ab", "line", "region"}

func randomTags(random *rand.Rand) tags {
	made := tags{}
	for _, key := range someKeys {
		for range pick(random, 0, 1, 1, 2, 6) {
			made[key] = append(made[key], randomValue(random))
		}
	}
	if random.IntN(20) == 0 {
		clear(made)
	}
	return made
}

func randomKeys(random *rand.Rand) Keys {
	if random.IntN(5) == 0 {
		return Keys{"*"}
	}
	var keys Keys
	for _, key := range someKeys {
		if random.IntN(5) < 2 {
			keys = append(keys, key)
		}
	}
	return keys
}

func TestIndexAndMatchesAgreeWithNaiveMatcher(t *testing.T) {
	type subscriber struct {
		id    int
		keys  Keys
		tags  tags
		set   Set
		entry *Entry[int]
	}
	matchedOnSeveralKeys := 0
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 1))
		var index Index[int]
		var live []subscriber
		for step := range 300 {
			if len(live) > 0 && random.IntN(5) < 2 {
				i := random.IntN(len(live))
				index.Remove(live[i].entry)
				index.Remove(live[i].entry)
				live = slices.Delete(live, i, i+1)
			} else {
				added := subscriber{id: step, keys: randomKeys(random), tags: randomTags(random)}
				added.set = mustSet(t, added.tags)
				added.entry = index.Add(step, added.keys, added.set)
				live = append(live, added)
			}

			publisherTags := randomTags(random)
			publisher := mustSet(t, publisherTags)
			want := []int{-1}
			for _, s := range live {
				matches := naiveMatches(s.keys, s.tags, publisherTags)
				if Matches(s.keys, s.set, publisher) != matches || (Mismatch(s.keys, s.set, publisher) == "") != matches {
					t.Fatalf("seed %d: keys %v, subscriber %v, publisher %v: want match %t", seed, s.keys, s.set, publisher, matches)
				}
				if matches {
					want = append(want, s.id)
					matchedOnSeveralKeys += len(s.keys) / 2
				}
			}
			got := index.Match([]int{-1}, publisher)
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Fatalf("seed %d, step %d: publisher %v matched %v, want %v", seed, step, publisher, got, want)
			}
		}
		for _, s := range live {
			index.Remove(s.entry)
		}
		if len(index.root.longer) != 0 || len(index.untagged) != 0 {
			t.Fatalf("seed %d: the emptied index still holds %+v", seed, index)
		}
	}
	if matchedOnSeveralKeys < 1000 {
		t.Errorf("only %d matches on several keys: the generator tests too little", matchedOnSeveralKeys)
	}
}

func TestARangeAcceptsAZeroFraction(t *testing.T) {
	for _, c := range []struct {
		wanted, offered string
		matches         bool
	}{
		{"1..5", "3.0", true}, {"10..10", "10.00", true}, {"-5..-1", "-3.0", true}, {"1.0", "1.0", true},
		{"1..5", "3.5", false}, {"1..5", "3.", false}, {"0..5", ".0", false}, {"1..5", "1.0.0", false}, {"1..5", "30", false},
		{"1.0", "1", false}, {"1", "1.0", false},
	} {
		subscriber, publisher := mustSet(t, tags{"k": {c.wanted}}), mustSet(t, tags{"k": {c.offered}})
		var index Index[int]
		index.Add(1, Keys{"k"}, subscriber)
		if Matches(Keys{"k"}, subscriber, publisher) != c.matches || (len(index.Match(nil, publisher)) == 1) != c.matches {
			t.Errorf("%+v does not hold", c)
		}
	}
}

func TestRemoveFreesListsWhileTheBucketLives(t *testing.T) {
	var index Index[int]
	index.Add(0, Keys{"k"}, mustSet(t, tags{"k": {"stays"}}))
	index.Remove(index.Add(1, Keys{"k"}, mustSet(t, tags{"k": {"stays", "goes", "-5..1000"}})))
	index.Remove(nil)
	if left := index.root.longer["k"].columns[0]; len(left.literals) != 1 || left.shifts != 0 {
		t.Errorf("left behind: %+v", left)
	}
}

func TestMatchOnTheMostKeys(t *testing.T) {
	all := tags{}
	for i := range MaxKeys {
		all[fmt.Sprint("key", i)] = []string{"v"}
	}
	set := mustSet(t, all)
	var index Index[int]
	index.Add(1, Keys{"*"}, set)
	dst := make([]int, 0, 1)
	allocations := testing.AllocsPerRun(5, func() { dst = index.Match(dst[:0], set) })
	if len(dst) != 1 || allocations != 0 {
		t.Errorf("matched %v with %v allocations", dst, allocations)
	}
}

// layouts give subscriber i its tags, and the tags of a publisher that only it matches.
var layouts = []struct {
	name string
	keys Keys
	tags func(i int) (subscriber, publisher tags)
}{
	{"literal", Keys{"region"}, func(i int) (tags, tags) {
		both := tags{"region": {fmt.Sprint("region-", i)}}
		return both, both
	}},
	{"range", Keys{"serial"}, func(i int) (tags, tags) {
		return tags{"serial": {fmt.Sprintf("%d..%d", i*100, i*100+99)}}, tags{"serial": {strconv.Itoa(i*100 + 50)}}
	}},
	{"two keys", Keys{"line", "region"}, func(i int) (tags, tags) {
		both := tags{"line": {strconv.Itoa(i % 4)}, "region": {fmt.Sprint("region-", i/4)}}
		return both, both
	}},
	{"two keys in a square", Keys{"line", "region"}, func(i int) (tags, tags) {
		both := tags{"line": {strconv.Itoa(i % 32)}, "region": {fmt.Sprint("region-", i/32)}}
		return both, both
	}},
	{"any beside a literal", Keys{"*"}, func(i int) (tags, tags) {
		line := []string{strconv.Itoa(i)}
		return tags{"line": line, "region": {"*"}}, tags{"line": line, "region": {"north", "south"}}
	}},
}

func fill(t testing.TB, count int, keys Keys, tagsOf func(int) (tags, tags)) (*Index[int], []Set) {
	index := new(Index[int])
	publishers := make([]Set, count)
	for i := range count {
		subscriber, publisher := tagsOf(i)
		index.Add(i, keys, mustSet(t, subscriber))
		publishers[i] = mustSet(t, publisher)
	}
	return index, publishers
}

func TestMatchAllocatesNothingAndRunsConcurrently(t *testing.T) {
	for _, layout := range layouts {
		index, publishers := fill(t, 200, layout.keys, layout.tags)
		dst := make([]int, 0, 1)
		if allocations := testing.AllocsPerRun(20, func() { index.Match(dst, publishers[77]) }); allocations != 0 {
			t.Errorf("%s: %v allocations", layout.name, allocations)
		}
		var readers sync.WaitGroup
		for range 4 {
			readers.Go(func() {
				for i, publisher := range publishers {
					if got := index.Match(nil, publisher); !slices.Equal(got, []int{i}) {
						t.Errorf("%s: publisher %d matched %v", layout.name, i, got)
					}
				}
			})
		}
		readers.Wait()
	}
}

func BenchmarkMatch(b *testing.B) {
	for _, layout := range layouts {
		for _, count := range []int{1, 1000} {
			b.Run(fmt.Sprintf("%s/subscribers=%d", layout.name, count), func(b *testing.B) {
				index, publishers := fill(b, count, layout.keys, layout.tags)
				var dst []int
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					if dst = index.Match(dst[:0], publishers[i%count]); len(dst) != 1 {
						b.Fatalf("matched %v", dst)
					}
				}
			})
		}
	}
}
