package topology

import (
	"math"
	"slices"
	"testing"
)

const gib = 1 << 30

// A fleet feeds each choice back, as a coordinator does. In the scenarios a
// node's shard is the letter of its name.
type fleet []Node

func usual(shard uint32, group string) Node {
	return Node{Shard: shard, Group: group, Wanted: 2, Capacity: 10 * gib}
}

func holder(shard uint32, group string, capacity int64) Node {
	return Node{Shard: shard, Group: group, Capacity: capacity}
}

// choose returns how many new copies have to be made.
func (f fleet) choose() (made int) {
	choice := Choose(f)
	for i, node := range f {
		for _, shard := range choice[node.Shard] {
			if !slices.Contains(node.Backups, shard) {
				made++
			}
		}
		f[i].Backups = choice[node.Shard]
	}
	return made
}

func (f *fleet) join(node Node) (made int) {
	*f = append(*f, node)
	return f.choose()
}

func (f *fleet) lose(shard uint32) (made int) {
	*f = slices.DeleteFunc(*f, func(node Node) bool { return node.Shard == shard })
	return f.choose()
}

func (f fleet) node(shard uint32) *Node {
	return &f[slices.IndexFunc(f, func(node Node) bool { return node.Shard == shard })]
}

func (f fleet) load(shard uint32) (copies int, bytes int64) {
	for _, node := range f {
		if slices.Contains(node.Backups, shard) {
			copies, bytes = copies+1, bytes+node.Bytes
		}
	}
	return copies, bytes
}

func (f fleet) expect(t *testing.T, shard uint32, want string) {
	t.Helper()
	f.choose()
	var got []rune
	for _, backup := range f.node(shard).Backups {
		got = append(got, rune(backup))
	}
	if string(got) != want {
		t.Errorf("%c is backed up by %q, want %q", shard, string(got), want)
	}
}

func eachOrder(nodes []Node, from int, try func()) {
	if from == len(nodes) {
		try()
	}
	for i := from; i < len(nodes); i++ {
		nodes[from], nodes[i] = nodes[i], nodes[from]
		eachOrder(nodes, from+1, try)
		nodes[from], nodes[i] = nodes[i], nodes[from]
	}
}

func TestFirstBackupIsInsideTheGroupAndSecondOutsideInAnyJoinOrder(t *testing.T) {
	nodes := []Node{usual('A', "x"), usual('B', "x"), usual('C', "x"), usual('D', "y"), usual('E', "y")}
	eachOrder(nodes, 0, func() {
		var f fleet
		for _, node := range nodes {
			f.join(node)
		}
		for _, node := range f {
			if len(node.Backups) != 2 || f.node(node.Backups[0]).Group != node.Group || f.node(node.Backups[1]).Group == node.Group {
				t.Fatalf("%c is backed up by %c in %v", node.Shard, node.Backups, f)
			}
			if copies, _ := f.load(node.Shard); copies < 1 || copies > 3 {
				t.Fatalf("%c holds %d copies in %v", node.Shard, copies, f)
			}
		}
	})
}

func TestTooFewBackupsAreMendedAsNodesJoin(t *testing.T) {
	f := fleet{usual('A', "x")}
	f.expect(t, 'A', "")
	f.join(usual('B', "y"))
	f.expect(t, 'A', "B")
	f.join(usual('C', "x"))
	f.expect(t, 'A', "CB")
	f.lose('C')
	f.expect(t, 'A', "B")
}

func TestOnlyBackupIsAtHomeIfItCanBe(t *testing.T) {
	f := fleet{{Shard: 'A', Group: "x", Wanted: 1}, holder('B', "y", 100*gib)}
	f.expect(t, 'A', "B")
	f.join(holder('C', "x", gib))
	f.expect(t, 'A', "C")
}

func TestFurtherBackupsGoByFreeCapacity(t *testing.T) {
	f := fleet{
		{Shard: 'A', Group: "x", Wanted: 3},
		holder('B', "x", 1*gib), holder('C', "x", 2*gib), holder('D', "y", 5*gib), holder('E', "y", 4*gib),
	}
	f.expect(t, 'A', "CDE")

	f = fleet{
		{Shard: 'A', Wanted: 1},
		{Shard: 'B', Wanted: 1, Bytes: 8 * gib, Backups: []uint32{'X'}},
		{Shard: 'C', Wanted: 1, Backups: []uint32{'Y'}},
		{Shard: 'D', Wanted: 1, Backups: []uint32{'Y'}},
		holder('X', "", 10*gib), holder('Y', "", 10*gib),
	}
	f.expect(t, 'A', "Y")
}

func TestNodeWithNoCapacityTakesNotEvenAnEmptyCopy(t *testing.T) {
	f := fleet{usual('A', "x"), usual('B', "x"), holder('C', "x", math.MaxInt64)}
	f.expect(t, 'A', "CB")
	f.node('B').Capacity = 0
	f.expect(t, 'A', "C")
	f.expect(t, 'C', "")
}

func TestCopyAtTheEdgeOfACapacityDoesNotFlap(t *testing.T) {
	f := fleet{usual('A', "x"), holder('B', "x", 1000)}
	for _, step := range []struct {
		bytes int64
		want  string
	}{{900, "B"}, {1000, "B"}, {1001, ""}, {1000, ""}, {901, ""}, {900, "B"}, {950, "B"}} {
		f.node('A').Bytes = step.bytes
		f.expect(t, 'A', step.want)
	}
}

func TestHolderThatOverflowsLosesItsLargestCopy(t *testing.T) {
	f := fleet{{Shard: 'A', Wanted: 1, Bytes: 100}, {Shard: 'B', Wanted: 1, Bytes: 100}, {Shard: 'C', Wanted: 1, Bytes: 100}, holder('X', "", 1000)}
	f.expect(t, 'A', "X")
	f.node('A').Bytes = 950
	f.expect(t, 'A', "")
	f.expect(t, 'B', "X")
	f.expect(t, 'C', "X")
}

func TestScarceRoomGoesToFirstCopies(t *testing.T) {
	f := fleet{{Shard: 'A', Wanted: 2, Bytes: 600}, {Shard: 'B', Wanted: 2, Bytes: 600}, holder('X', "", 1000), holder('Y', "", 1000)}
	f.expect(t, 'A', "X")
	f.expect(t, 'B', "Y")
}

func TestHostedNodeKeepsItsCopiesButNoneOnItsHost(t *testing.T) {
	f := fleet{
		{Shard: 'A', Group: "x", Wanted: 2, Capacity: gib, Host: 'B', Backups: []uint32{'B', 'Z', 'E', 'D'}},
		usual('B', "x"), usual('C', "x"), usual('D', "y"), usual('E', "y"),
	}
	f.expect(t, 'A', "ED")
	if copies, _ := f.load('A'); copies != 0 {
		t.Errorf("the hosted node holds %d copies", copies)
	}
	f.lose('E')
	f.expect(t, 'A', "DC")
}

func TestLoadIsSpreadAndAJoinOrALossMovesFewCopies(t *testing.T) {
	for _, groups := range []string{"x", "xyz"} {
		var f fleet
		checkSpread := func() {
			t.Helper()
			for _, node := range f {
				if copies, _ := f.load(node.Shard); copies < 1 || copies > 3 {
					t.Fatalf("of %d nodes in the groups %q, %d holds %d copies", len(f), groups, node.Shard, copies)
				}
			}
		}
		for shard := uint32(1); shard <= 256; shard++ {
			node := usual(shard, string(groups[int(shard)%len(groups)]))
			node.Bytes = int64(shard % 7 * 1000)
			// It needs two copies, and relieves the others of as many.
			if made := f.join(node); shard > 8 && made > 5 {
				t.Fatalf("the join of node %d in the groups %q made %d copies", shard, groups, made)
			}
			if shard > 8 {
				checkSpread()
			}
		}
		for shard := uint32(1); shard <= 240; shard++ {
			held, _ := f.load(shard)
			if made := f.lose(shard); made > held+2 {
				t.Fatalf("the loss of node %d, with %d copies, in the groups %q made %d", shard, held, groups, made)
			}
			checkSpread()
		}
	}
}

func TestQueuesThatSwellAndShrinkMoveNothing(t *testing.T) {
	var f fleet
	for shard := range uint32(8) {
		f.join(usual(shard+1, "x"))
	}
	for i := range f {
		for _, bytes := range []int64{9 * gib, 0} {
			f[i].Bytes = bytes
			if made := f.choose(); made != 0 {
				t.Fatalf("%d bytes on node %d made %d copies", bytes, f[i].Shard, made)
			}
		}
	}
}

func BenchmarkChooseAmong256(b *testing.B) {
	var f fleet
	for shard := range uint32(256) {
		f = append(f, Node{Shard: shard + 1, Group: string(rune('a' + shard*shard%7)), Wanted: 8, Capacity: int64(1+shard%5) * gib})
	}
	b.Run("afresh", func(b *testing.B) {
		for b.Loop() {
			Choose(f)
		}
	})
	f.choose()
	b.Run("settled", func(b *testing.B) {
		for b.Loop() {
			Choose(f)
		}
	})
}
