package topic

import (
	"maps"
	"math/rand/v2"
	"testing"
)

func TestCursorGivesEachFilterOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(20, 1))
	var tree Tree[int]
	var model map[string]int
	change := func() {
		if filter := randomFilter(random); random.IntN(2) == 0 {
			model[filter] = 1 + random.IntN(1000)
			tree.Set(filter, model[filter])
		} else {
			delete(model, filter)
			tree.Delete(filter)
		}
	}
	for range 100 {
		tree, model = Tree[int]{}, map[string]int{}
		for range random.IntN(300) {
			change()
		}
		got := map[string]int{}
		for cursor := tree.Cursor(); ; {
			filter, value, found := cursor.Next()
			if !found {
				break
			}
			if got[filter] != 0 {
				t.Fatalf("%q comes twice", filter)
			}
			got[filter] = value
		}
		if !maps.Equal(got, model) {
			t.Fatalf("got %v, want %v", got, model)
		}

		// Of a walk through a tree that changes, only the end is promised.
		for cursor, steps := tree.Cursor(), 0; ; steps++ {
			if change(); steps == 2*len(got)+100 {
				t.Fatalf("a walk of %d filters has not ended in %d steps", len(got), steps)
			}
			if _, _, found := cursor.Next(); !found {
				break
			}
		}
	}
}
