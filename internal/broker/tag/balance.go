package tag

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// The limits on one call of Balance.
const (
	MaxBalanceWorkers = 256
	MaxBalanceValues  = 100_000
)

// Load is what the publishers that have one value of a key have sent.
type Load struct {
	Value      string `json:"value"`
	Messages   uint64 `json:"messages"`
	Publishers int    `json:"publishers"`
}

// Worker is a subscriber that shares a key's values with others.
type Worker struct {
	ID   string `json:"id"`
	Tags Set    `json:"tags"`
}

// Plan is what Balance changes, and how the load lies before and after.
type Plan struct {
	Moves   []Step  `json:"moves"`
	Workers []Share `json:"workers"`
	// Others are subscribers that match on the same key and filters as the workers, but were
	// not named, so they may get the same messages. The caller of Balance fills it in.
	Others []string `json:"others,omitempty"`
}

// Step is a value that changes hands. From is empty for a value that nobody had.
// To is empty only for a "*" that is taken away.
type Step struct {
	Value string `json:"value"`
	From  string `json:"from"`
	To    string `json:"to"`
}

// Share is one worker's part: its values for the key afterwards, and the
// fraction of the load that it accepts before and after.
type Share struct {
	ID     string   `json:"id"`
	Values []string `json:"values"`
	Before float64  `json:"before"`
	After  float64  `json:"after"`
}

// Balance spreads the values of key over the workers, by messages or, if none
// have been measured, by publishers. Afterwards each value in loads, and each
// literal that a worker had, has exactly one worker, and no other value has two.
// The map has the new tags of each worker that changes.
//
// Values stay where they are unless moving them helps; see spread. The result
// does not depend on the order of loads or workers, and a second run on it with
// the same loads changes nothing.
//
// A range stays with its worker, cut around the numbers that go to others, so
// numbers that no publisher has yet still reach somebody. Where ranges overlap,
// the worker with the first id keeps those numbers. A "*" cannot be cut, and
// would double every other worker's messages, so unless its worker is alone it
// is replaced by the values that the worker keeps: a value first seen later
// reaches nobody until the next Balance. Loads for "*" or a range are ignored,
// since no literal could accept them.
func Balance(key string, loads []Load, workers []Worker) (Plan, map[string]Set, error) {
	workers = slices.SortedFunc(slices.Values(workers), func(a, b Worker) int { return cmp.Compare(a.ID, b.ID) })
	if err := cmp.Or(CheckKey(key), checkWorkers(workers)); err != nil {
		return Plan{}, nil, err
	}
	held := make([]field, len(workers))
	for i, worker := range workers {
		held[i], _ = worker.Tags.find(key)
	}
	items, err := weigh(key, loads, held)
	if err != nil {
		return Plan{}, nil, err
	}
	spread(items, held)

	plan := Plan{Moves: listSteps(items, workers, held)}
	changed := map[string]Set{}
	var claimed []span
	for i, worker := range workers {
		tags, err := worker.Tags.With(key, valuesAfter(i, held, items, claimed))
		if err != nil {
			return Plan{}, nil, fmt.Errorf("worker %q: %w", worker.ID, err)
		}
		if !tags.Equal(worker.Tags) {
			changed[worker.ID] = tags
		}
		after, _ := tags.find(key)
		claimed = mergeSpans(append(claimed, after.spans()...))
		plan.Workers = append(plan.Workers, Share{
			ID:     worker.ID,
			Values: after.values(),
			Before: fractionAccepted(held[i], items),
			After:  fractionAccepted(after, items),
		})
	}
	return plan, changed, nil
}

func checkWorkers(sorted []Worker) error {
	switch {
	case len(sorted) == 0:
		return errors.New("there are no workers to balance")
	case len(sorted) > MaxBalanceWorkers:
		return fmt.Errorf("%d workers are more than the limit of %d", len(sorted), MaxBalanceWorkers)
	case sorted[0].ID == "":
		return errors.New("a worker's client id is empty")
	}
	for i, worker := range sorted[1:] {
		if worker.ID == sorted[i].ID {
			return fmt.Errorf("worker %q is named twice", worker.ID)
		}
	}
	return nil
}

// weigh returns the values to spread, sorted by their text.
func weigh(key string, loads []Load, held []field) ([]item, error) {
	// The sum of MaxBalanceValues weights of this size can be doubled in an int64.
	const maxWeight = 1 << 45

	measured := slices.ContainsFunc(loads, func(load Load) bool { return load.Messages > 0 && !isPattern(load.Value) })
	weights := map[string]int64{}
	for _, load := range loads {
		if isPattern(load.Value) {
			continue
		}
		weight := load.Messages
		if !measured {
			weight = uint64(max(load.Publishers, 0))
		}
		weights[load.Value] = min(weights[load.Value]+int64(min(weight, maxWeight)), maxWeight)
	}
	if len(weights) == 0 {
		return nil, fmt.Errorf("no publisher has a value for tag %q, so there is nothing to balance", key)
	}
	for _, f := range held {
		for _, value := range f.values() {
			if _, known := weights[value]; !known && !isPattern(value) {
				weights[value] = 0
			}
		}
	}
	if len(weights) > MaxBalanceValues {
		return nil, fmt.Errorf("tag %q has %d values, more than the limit of %d that can be balanced; use ranges",
			key, len(weights), MaxBalanceValues)
	}
	items := make([]item, 0, len(weights))
	for _, value := range slices.Sorted(maps.Keys(weights)) {
		items = append(items, item{value: value, weight: weights[value]})
	}
	return items, nil
}

func listSteps(items []item, workers []Worker, held []field) []Step {
	steps := []Step{}
	for i, f := range held {
		if f.hasAny() && len(held) > 1 {
			steps = append(steps, Step{Value: Any, From: workers[i].ID})
		}
	}
	for _, p := range items {
		to, wasHeld := workers[p.owner].ID, false
		for i, f := range held {
			if !f.accepts(p.value) {
				continue
			}
			if wasHeld = true; i != p.owner {
				steps = append(steps, Step{Value: p.value, From: workers[i].ID, To: to})
			}
		}
		if !wasHeld {
			steps = append(steps, Step{Value: p.value, To: to})
		}
	}
	return steps
}

// valuesAfter returns values that accept a worker's items and nobody else's,
// and none of the numbers that earlier workers' ranges have claimed.
func valuesAfter(worker int, held []field, items []item, claimed []span) []string {
	before := held[worker]
	if before.hasAny() && len(held) == 1 {
		return before.values()
	}
	holes := slices.Clone(claimed)
	for _, p := range items {
		if p.owner != worker && before.covers(p.value) {
			number, _ := parseNumber(p.value)
			holes = append(holes, span{number, number})
		}
	}
	holes = mergeSpans(holes)

	var values []string
	spans := subtractSpans(before.spans(), holes)
	if slices.Equal(spans, before.spans()) {
		// Ranges that lose nothing keep the operator's spelling.
		values = slices.DeleteFunc(before.values(), func(value string) bool { return !looksLikeRange(value) })
	} else {
		for _, numbers := range spans {
			values = append(values, numbers.String())
		}
	}
	for _, p := range items {
		if p.owner == worker && (before.has(p.value) || !spansHold(spans, p.value)) {
			values = append(values, p.value)
		}
	}
	return values
}

func spansHold(merged []span, value string) bool {
	number, isNumber := parseNumber(value)
	i, _ := slices.BinarySearchFunc(merged, number, func(s span, number int64) int { return cmp.Compare(s.high, number) })
	return isNumber && i < len(merged) && merged[i].low <= number
}

func fractionAccepted(f field, items []item) float64 {
	var accepted, total int64
	for _, p := range items {
		if total += p.weight; f.accepts(p.value) {
			accepted += p.weight
		}
	}
	return float64(accepted) / float64(max(total, 1))
}
