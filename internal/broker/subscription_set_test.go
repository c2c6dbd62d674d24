package broker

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
		var set subscriptionSet
		model, bytes := map[string]*subscription{}, 0
		for range 1000 {
			filter := fmt.Sprint([]string{"#/", succession.Prefix, "a/"}[random.IntN(3)], random.IntN(2<<seed))
			s := set.get(filter)
			switch {
			case s != model[filter]:
				t.Fatalf("seed %d: %s gives %v; want %v", seed, filter, s, model[filter])
			case s == nil:
				model[filter], bytes = &subscription{Subscription: session.Subscription{Filter: filter}}, bytes+len(filter)
				if strings.HasPrefix(filter, succession.Prefix) {
					model[filter].request = new(succession.Request)
				}
				set.add(model[filter])
			default:
				set.remove(s)
				delete(model, filter)
				bytes -= len(filter)
			}
			want := slices.SortedFunc(maps.Values(model), func(a, b *subscription) int { return strings.Compare(a.Filter, b.Filter) })
			if !slices.Equal(set.sorted(), want) || set.len() != len(want) || set.bytes != bytes {
				t.Fatalf("seed %d: after %s the set has %d of %d bytes; want %d of %d, in order", seed, filter, set.len(), set.bytes, len(want), bytes)
			}
			want = slices.DeleteFunc(want, func(s *subscription) bool { return s.request == nil })
			if got := set.requests(); !slices.Equal(got, want) {
				t.Fatalf("seed %d: got %d requests; want %d", seed, len(got), len(want))
			}
		}
	}
}
