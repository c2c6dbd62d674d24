package routes

import (
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

func randomTopic(random *rand.Rand, levels ...string) string {
	var parts []string
	for range 1 + random.IntN(4) {
		if parts = append(parts, levels[random.IntN(len(levels))]); parts[len(parts)-1] == "#" {
			break
		}
	}
	return strings.Join(parts, "/")
}

func randomFilter(random *rand.Rand) string { return randomTopic(random, "a", "b", "$c", "+", "#") }

func apply(routes, changes Changes) {
	maps.Copy(routes, changes)
	maps.DeleteFunc(routes, func(_ string, d Demands) bool { return d == 0 })
}

func TestOwnTellsExactlyWhatHasChanged(t *testing.T) {
	random := rand.New(rand.NewPCG(20, 1))
	var own Own
	var subscriptions [12]Demands
	filters, heard := []string{"a", "a/+", "b", "#"}, Changes{}
	for step := range 20_000 {
		at := random.IntN(len(subscriptions))
		after := []Demands{0, 0, 0, Delivery, Delivery | Acknowledgement, Delivery | Durability, Delivery | Acknowledgement | Durability}[random.IntN(7)]
		own.Replace(filters[at%len(filters)], subscriptions[at], after)
		subscriptions[at] = after
		want := Changes{}
		for at, demands := range subscriptions {
			if demands != 0 {
				want[filters[at%len(filters)]] |= demands
			}
		}
		if !own.Changed() && !maps.Equal(heard, want) {
			t.Fatalf("step %d: no change is due from %v to %v", step, heard, want)
		}
		if random.IntN(4) > 0 {
			continue
		}
		changes := own.Take()
		for filter, demands := range changes {
			if heard[filter] == demands {
				t.Fatalf("step %d: %q is told again", step, filter)
			}
		}
		apply(heard, changes)
		if own.Changed() || !maps.Equal(heard, want) || !maps.Equal(own.Present(filters), want) || len(own.Filters()) != len(want) {
			t.Fatalf("step %d: the others have heard %v, and %v are present of %v; want %v", step, heard, own.Present(filters), own.Filters(), want)
		}
	}
}

// A modelSource is a peer's connection, with its routes in a map.
type modelSource struct {
	*Source[int]
	routes Changes
	counts bool
}

func storedRoutes(table *Table[int]) (count int) {
	for cursor := table.tree.Cursor(); ; {
		_, list, found := cursor.Next()
		if !found {
			return count
		}
		count += len(*list)
	}
}

func TestTableAgreesWithModel(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(20, seed))
		var table Table[int]
		var lookup Lookup[int]
		sources := make([]modelSource, 4)
		for step := range 2000 {
			peer := random.IntN(len(sources))
			switch s, draw := &sources[peer], random.IntN(40); {
			case s.Source == nil || draw == 0:
				table.Retire(s.Source)
				table.Retire(s.Source)
				*s = modelSource{Source: NewSource(peer), routes: Changes{}}
			case draw < 5:
				s.Activate()
				s.counts = true
			case draw < 15:
				table.Purge(random.IntN(6))
			default:
				changes := Changes{}
				for range 3 {
					changes[randomFilter(random)] = Demands(random.IntN(2) * random.IntN(1<<kinds))
				}
				table.Apply(s.Source, changes)
				apply(s.routes, changes)
			}

			name, want, got := randomTopic(random, "a", "b", "$c"), map[int]Demands{}, map[int]Demands{}
			for peer, s := range sources {
				for filter, demands := range s.routes {
					if s.counts && topic.Match(filter, name) {
						want[peer] |= demands
					}
				}
			}
			table.Match(&lookup, name)
			for _, m := range lookup.Matches {
				got[m.Peer] = m.Demands
			}
			if len(lookup.Matches) != len(want) || !maps.Equal(got, want) {
				t.Fatalf("seed %d, step %d: %q matches %v, want %v", seed, step, name, lookup.Matches, want)
			}
		}

		// A walk that is under way may have missed some, which the next one finds.
		table.Retire(sources[0].Source)
		for left := 3 * storedRoutes(&table); table.Purge(1); left-- {
			if left < 0 {
				t.Fatalf("seed %d: the purge does not end, with %d stale routes", seed, table.stale)
			}
		}
		live := 0
		for _, s := range sources[1:] {
			live += len(s.routes)
		}
		if stored := storedRoutes(&table); stored != live || table.stale != 0 || table.purge != nil {
			t.Errorf("seed %d: the purge has left %d routes for %d, and counts %d as stale", seed, stored, live, table.stale)
		}
	}
}
