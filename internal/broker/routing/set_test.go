package routing

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/broker/succession"
)

func TestASubscriptionSetAgreesWithAMapAtEverySize(t *testing.T) {
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		var set Set[*client]
		model, bytes := map[string]*Subscription[*client]{}, 0
		for range 1000 {
			filter := fmt.Sprint([]string{"#/", succession.Prefix, "a/"}[random.IntN(3)], random.IntN(2<<seed))
			s := set.Get(filter)
			switch {
			case s != model[filter]:
				t.Fatalf("seed %d: %s gives %v; want %v", seed, filter, s, model[filter])
			case s == nil:
				model[filter], bytes = &Subscription[*client]{Subscription: session.Subscription{Filter: filter}}, bytes+len(filter)
				if strings.HasPrefix(filter, succession.Prefix) {
					model[filter].Request = new(succession.Request)
				}
				set.Add(model[filter])
			default:
				set.Remove(s)
				delete(model, filter)
				bytes -= len(filter)
			}
			want := slices.SortedFunc(maps.Values(model), func(a, b *Subscription[*client]) int { return strings.Compare(a.Filter, b.Filter) })
			if !slices.Equal(set.Sorted(), want) || set.Len() != len(want) || set.bytes != bytes {
				t.Fatalf("seed %d: after %s the set has %d of %d bytes; want %d of %d, in order", seed, filter, set.Len(), set.bytes, len(want), bytes)
			}
			want = slices.DeleteFunc(want, func(s *Subscription[*client]) bool { return s.Request == nil })
			if got := set.Requests(); !slices.Equal(got, want) {
				t.Fatalf("seed %d: got %d requests; want %d", seed, len(got), len(want))
			}
		}
	}
}
