package topology

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

func TestRulesHoldThroughRandomHistories(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var f fleet
		for step := range uint32(60) {
			f.disturb(random, step+1)
			shuffled := slices.Clone(f)
			random.Shuffle(len(f), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
			choice := Choose(shuffled)
			if len(choice) != len(f) || !reflect.DeepEqual(choice, Choose(f)) {
				t.Fatalf("seed %d, step %d: the choice depends on the order of %+v", seed, step, f)
			}
			f.choose()
			if again := Choose(f); !reflect.DeepEqual(again, choice) {
				t.Fatalf("seed %d, step %d: %+v was changed to %v", seed, step, f, again)
			}
			for _, node := range f {
				if fault := f.faultOf(node); fault != "" {
					t.Fatalf("seed %d, step %d: node %d %s in %+v", seed, step, node.Shard, fault, f)
				}
			}
		}
	}
}

func (f *fleet) disturb(random *rand.Rand, newShard uint32) {
	capacity := []int64{0, 1, 500, 1000, 1000, 5000}[random.IntN(6)]
	bytes := []int64{0, 1, random.Int64N(200), random.Int64N(1200)}[random.IntN(4)]
	event := random.IntN(10)
	if len(*f) == 0 || event < 3 {
		*f = append(*f, Node{Shard: newShard, Group: string("xxxyyz"[random.IntN(6)]), Wanted: random.IntN(5), Bytes: bytes, Capacity: capacity})
		return
	}
	at := random.IntN(len(*f))
	switch node := &(*f)[at]; event {
	case 3:
		*f = slices.Delete(*f, at, at+1)
	case 4:
		node.Capacity = capacity
	case 5:
		node.Wanted = random.IntN(5)
	case 6:
		node.Backups = append(node.Backups, random.Uint32N(newShard), random.Uint32N(newShard))
	case 7:
		if len(node.Backups) > 0 && random.IntN(2) == 0 {
			node.Host = node.Backups[0]
		}
	default:
		node.Bytes = bytes
	}
}

// faultOf states the rules the slow way, and names the first that is broken.
func (f fleet) faultOf(node Node) string {
	if copies, bytes := f.load(node.Shard); bytes > node.Capacity || copies > 0 && (node.Capacity == 0 || node.Host != 0) {
		return fmt.Sprintf("holds %d copies of %d bytes", copies, bytes)
	}
	chosen, open := map[bool]int{}, map[bool]bool{}
	for _, other := range f {
		_, bytes := f.load(other.Shard)
		switch ownGroup := other.Group == node.Group; {
		case other.Shard == node.Shard || other.Shard == node.Host:
		case slices.Contains(node.Backups, other.Shard):
			chosen[ownGroup]++
		case other.Capacity > 0 && other.Host == 0 && bytes+node.Bytes <= other.Capacity-other.Capacity/10:
			open[ownGroup] = true
		}
	}
	const inside, outside = true, false
	switch count := len(node.Backups); {
	case chosen[inside]+chosen[outside] != count:
		return "has a backup that is gone, doubled, itself or its host"
	case count > node.Wanted:
		return "has too many backups"
	case count < node.Wanted && len(open) > 0:
		return "has too few backups"
	case count == 0 || node.Host != 0:
	case (chosen[inside] > 0 || open[inside]) && f.node(node.Backups[0]).Group != node.Group:
		return "has its first backup in another group"
	case count > 1 && (chosen[outside] > 0 || open[outside]) && f.node(node.Backups[1]).Group == node.Group:
		return "has its second backup in its own group"
	}
	return ""
}
