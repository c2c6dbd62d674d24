package tag

import (
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// crew makes workers w1, w2 and so on, each from its values for "k" joined by spaces.
func crew(t testing.TB, holdings ...string) []Worker {
	workers := make([]Worker, len(holdings))
	for i, holding := range holdings {
		set, err := mustSet(t, tags{"other": {"kept"}}).With("k", strings.Fields(holding))
		if err != nil {
			t.Fatal(err)
		}
		workers[i] = Worker{ID: fmt.Sprint("w", i+1), Tags: set}
	}
	return workers
}

// traffic reads "a=5 b=0".
func traffic(text string) []Load {
	var loads []Load
	for _, pair := range strings.Fields(text) {
		value, count, _ := strings.Cut(pair, "=")
		messages, _ := strconv.ParseUint(count, 10, 64)
		loads = append(loads, Load{Value: value, Messages: messages, Publishers: 1})
	}
	return loads
}

func TestBalanceExamples(t *testing.T) {
	for _, c := range []struct {
		name          string
		loads         []Load
		before, after []string
		moves         []Step
	}{
		{"a new worker", traffic("a=1 b=1 c=1 d=1 e=1 f=1"), []string{"a b c", "d e f", ""},
			[]string{"a b", "d e", "c f"}, []Step{{"c", "w1", "w3"}, {"f", "w2", "w3"}}},
		{"one large move, not many small", traffic("a=30 b=10 c=10 d=10"), []string{"a b c d", ""},
			[]string{"b c d", "a"}, []Step{{"a", "w1", "w2"}}},
		{"near enough", traffic("a=100 b=1 c=98"), []string{"a b", "c"}, []string{"a b", "c"}, nil},
		{"a swap", traffic("a=30 b=30 c=20 d=20"), []string{"a b", "c d"},
			[]string{"a c", "b d"}, []Step{{"b", "w1", "w2"}, {"c", "w2", "w1"}}},
		{"past a value too hot to move", traffic("a=100 b=5 c=5"), []string{"a", "b c", ""},
			[]string{"a", "b", "c"}, []Step{{"c", "w2", "w3"}}},
		{"by publishers", []Load{{"a", 0, 2}, {"b", 0, 1}, {"c", 0, 1}}, []string{"", ""},
			[]string{"a", "b c"}, []Step{{"a", "", "w1"}, {"b", "", "w2"}, {"c", "", "w2"}}},
		{"silent and doubled", traffic("a=5 b=0"), []string{"a unused", "a"},
			[]string{"b unused", "a"}, []Step{{"a", "w1", "w2"}, {"b", "", "w1"}}},
		{"any is spelled out", traffic("a=1 b=1 *=9"), []string{"*", ""},
			[]string{"a", "b"}, []Step{{"*", "w1", ""}, {"b", "w1", "w2"}}},
		{"any stays on a lone worker", traffic("a=1"), []string{"*"}, []string{"*"}, nil},
		{"a range is cut", traffic("110=1 150=1"), []string{"100..199", ""},
			[]string{"100..149 151..199", "150"}, []Step{{"150", "w1", "w2"}}},
		{"even ranges stay", traffic("5=1 15=1"), []string{"00..04 05..09", "10..19"}, []string{"00..04 05..09", "10..19"}, nil},
	} {
		t.Run(c.name, func(t *testing.T) {
			plan, _, err := Balance("k", c.loads, crew(t, c.before...))
			var after []string
			for _, share := range plan.Workers {
				after = append(after, strings.Join(share.Values, " "))
			}
			if err != nil || !slices.Equal(after, c.after) || !slices.Equal(plan.Moves, c.moves) {
				t.Errorf("got %q by %v, %v", after, plan.Moves, err)
			}
		})
	}
}

func TestBalanceRefuses(t *testing.T) {
	one := crew(t, "*")
	var tooMany []Load
	for _, value := range numbered(MaxBalanceValues + 1) {
		tooMany = append(tooMany, Load{Value: value, Publishers: 1})
	}
	for cause, c := range map[string]struct {
		loads   []Load
		workers []Worker
	}{
		"no workers":         {traffic("a=1"), nil},
		"named twice":        {traffic("a=1"), slices.Repeat(one, 2)},
		"workers are more":   {traffic("a=1"), slices.Repeat(one, MaxBalanceWorkers+1)},
		"id is empty":        {traffic("a=1"), []Worker{{}}},
		"nothing to balance": {nil, one},
		"can be balanced":    {tooMany, one},
		`worker "w1"`:        {tooMany[:MaxValues+1], crew(t, "")},
	} {
		_, _, err := Balance("k", c.loads, c.workers)
		expectError(t, err, cause)
	}
}

func takers(workers []Worker, value string) (ids []string) {
	for _, worker := range workers {
		if naiveMatches([]string{"k"}, worker.Tags.Map(), tags{"k": {value}}) {
			ids = append(ids, worker.ID)
		}
	}
	return ids
}

func TestBalanceProperties(t *testing.T) {
	for seed := range uint64(1000) {
		random := rand.New(rand.NewPCG(seed, 2))
		loads := []Load{{Value: "first", Messages: random.Uint64N(2), Publishers: 1}}
		for range random.IntN(30) {
			if value := randomValue(random); !isPattern(value) {
				loads = append(loads, Load{value, random.Uint64N(pick[uint64](random, 1, 10, 1000)) * (seed % 3), 1 + random.IntN(5)})
			}
		}
		holdings := make([]string, 1+random.IntN(5))
		for i := range holdings {
			for range random.IntN(5) {
				holdings[i] += " " + randomValue(random)
			}
		}
		t.Run(fmt.Sprint(seed), func(t *testing.T) { checkBalance(t, loads, crew(t, holdings...)) })
	}
}

func checkBalance(t *testing.T, loads []Load, before []Worker) {
	plan, changed, err := Balance("k", loads, before)
	if err != nil {
		t.Fatal(err)
	}
	after := slices.Clone(before)
	for i, worker := range before {
		if set, found := changed[worker.ID]; found {
			after[i].Tags = set
			if set == worker.Tags || set.Values("other") == nil {
				t.Errorf("%v was changed to %v", worker, set)
			}
		}
		if !slices.Equal(plan.Workers[i].Values, after[i].Tags.Values("k")) {
			t.Errorf("the plan has %v for %v", plan.Workers[i], after[i])
		}
	}

	weights, total := map[string]float64{}, 0.0
	measured := slices.ContainsFunc(loads, func(load Load) bool { return load.Messages > 0 })
	for _, load := range loads {
		weight := float64(load.Publishers)
		if measured {
			weight = float64(load.Messages)
		}
		weights[load.Value] += weight
		total += weight
	}
	shares := map[string]float64{}
	for value, weight := range weights {
		old, now := takers(before, value), takers(after, value)
		if len(now) != 1 {
			t.Fatalf("%q is with %v", value, now)
		}
		shares[now[0]] += weight / total
		listed := slices.ContainsFunc(plan.Moves, func(step Step) bool { return step.Value == value && step.To == now[0] })
		if listed == slices.Equal(old, now) {
			t.Errorf("%q went from %v to %v, and the moves are %v", value, old, now, plan.Moves)
		}
	}
	for number := -12; number < 32; number++ {
		value := strconv.Itoa(number)
		if now := takers(after, value); len(now) > 1 {
			t.Errorf("%q is with %v", value, now)
		}
	}

	lightest := 1.0
	for _, share := range plan.Workers {
		lightest = min(lightest, share.After)
		if math.Abs(share.After-shares[share.ID]) > 1e-9 {
			t.Errorf("%v really has %v", share, shares[share.ID])
		}
	}
	for value, weight := range weights {
		if gap := shares[takers(after, value)[0]] - lightest; weight > 0 && gap > weight/total+0.05/float64(len(after))+1e-9 {
			t.Errorf("moving %q would still help: %v", value, plan.Workers)
		}
	}

	if again, changedAgain, err := Balance("k", loads, after); err != nil || len(again.Moves)+len(changedAgain) > 0 {
		t.Errorf("a second run on %v gave %v, %v, %v", after, again.Moves, changedAgain, err)
	}
	slices.Reverse(loads)
	slices.Reverse(before)
	if reversed, _, _ := Balance("k", loads, before); !reflect.DeepEqual(reversed, plan) {
		t.Errorf("in another order the plan is %v, not %v", reversed, plan)
	}
}

func TestBalanceLeavesNoHoleInARange(t *testing.T) {
	workers := crew(t, "0..50", "40..99", "")
	_, changed, err := Balance("k", traffic("0=1 007=1 7=1 45=1 50=1 99=1"), workers)
	if err != nil || len(changed) != 3 {
		t.Fatal(changed, err)
	}
	for i := range workers {
		workers[i].Tags = changed[workers[i].ID]
	}
	for number := range 100 {
		if now := takers(workers, strconv.Itoa(number)); len(now) != 1 {
			t.Errorf("%d is with %v", number, now)
		}
	}
}

func BenchmarkBalanceMostValues(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 3))
	var loads []Load
	for _, value := range numbered(MaxBalanceValues) {
		loads = append(loads, Load{Value: value, Messages: 1000 + random.Uint64N(1000)})
	}
	workers := crew(b, append(make([]string, 15), "*")...)
	for b.Loop() {
		if _, _, err := Balance("k", loads, workers); err != nil {
			b.Fatal(err)
		}
	}
}
