package topic

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"unsafe"
)

func TestTreeAgreesWithModel(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		filters := make([]string, 60)
		for i := range filters {
			filters[i] = randomFilter(random)
		}
		var tree Tree[int]
		model := map[string]int{}
		for step := 1; step <= 300; step++ {
			if filter := filters[random.IntN(len(filters))]; random.IntN(3) == 0 {
				tree.Delete(filter)
				delete(model, filter)
			} else {
				tree.Set(filter, step)
				model[filter] = step
			}

			if filter := filters[random.IntN(len(filters))]; tree.Get(filter) != model[filter] {
				t.Fatalf("seed %d: Get(%q) = %d, want %d", seed, filter, tree.Get(filter), model[filter])
			}
			const alreadyFound = -1
			name, want := randomName(random), []int{alreadyFound}
			for filter, value := range model {
				if modelMatch(filter, name) {
					want = append(want, value)
				}
			}
			got := tree.Match([]int{alreadyFound}, name)
			slices.Sort(got)
			if slices.Sort(want); !slices.Equal(got, want) {
				t.Fatalf("seed %d: Match(%q) = %v, want %v of %v", seed, name, got, want, model)
			}
		}
		var fresh Tree[int]
		for filter, value := range model {
			fresh.Set(filter, value)
		}
		if !reflect.DeepEqual(tree, fresh) {
			t.Fatalf("seed %d: the tree's shape depends on its history", seed)
		}
		for _, filter := range slices.Sorted(maps.Keys(model)) {
			tree.Delete(filter)
		}
		if !reflect.DeepEqual(tree, Tree[int]{}) {
			t.Fatalf("seed %d: deleting everything left %+v", seed, tree)
		}
	}
}

func TestTreeKeepsNoPartOfAFilter(t *testing.T) {
	var tree Tree[int]
	buffer := []byte("a/b")
	tree.Set(unsafe.String(&buffer[0], len(buffer)), 1)
	clear(buffer)
	if tree.Get("a/b") != 1 {
		t.Error("the tree points into the filter that it was given")
	}
}

// fleet has a filter for each device, and three that match them all.
func fleet(devices int) (tree *Tree[int], names []string) {
	tree = new(Tree[int])
	for i := range devices {
		names = append(names, fmt.Sprintf("site/%d/device/%d/state", i%100, i))
		tree.Set(names[i], i+1)
	}
	for _, filter := range []string{"#", "site/#", "site/+/device/+/state"} {
		tree.Set(filter, -1)
	}
	return tree, names
}

func TestTreeMatchAllocatesNothing(t *testing.T) {
	tree, names := fleet(100)
	var found []int
	allocations := testing.AllocsPerRun(10, func() { found = tree.Match(found[:0], names[7]) })
	if allocations != 0 || len(found) != 4 {
		t.Errorf("%v allocations to find %v", allocations, found)
	}
}

func BenchmarkTreeMatch(b *testing.B) {
	for _, devices := range []int{10, 100_000} {
		b.Run(fmt.Sprint(devices, " filters"), func(b *testing.B) {
			tree, names := fleet(devices)
			var found []int
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				found = tree.Match(found[:0], names[i%devices])
			}
		})
	}
}
