package cluster

import (
	"math"
	"testing"
)

func TestElection(t *testing.T) {
	t.Parallel()
	var (
		draining = func(m *Member) { m.Notice.Draining = true }
		joining  = func(m *Member) { m.State = Joining }
		down     = func(m *Member) { m.State = Down }
		promoted = func(m *Member) { m.Epoch = 1 }
	)
	type changes map[string]func(*Member)
	// The order in which they came up is b, d, a, c. Only d is in the west, and the view is a's.
	for name, test := range map[string]struct {
		changes      changes
		senior, east string
		rank         int
	}{
		"the longest-standing":           {nil, "b", "b", 2},
		"none that is down":              {changes{"b": down}, "d", "a", 1},
		"no promoted replica":            {changes{"b": promoted, "a": promoted}, "d", "c", math.MaxInt},
		"one that drains gives way":      {changes{"b": draining, "d": draining}, "a", "a", 0},
		"but not to one that is joining": {changes{"b": draining, "a": joining, "c": joining}, "d", "b", 2},
		"all drain":                      {changes{"a": draining, "b": draining, "c": draining, "d": draining}, "b", "b", 2},
		"those that join go by name":     {changes{"a": joining, "b": joining, "c": joining}, "d", "a", 1},
	} {
		var members []Member
		for i, group := range []string{"east", "east", "east", "west"} {
			m := Member{Record: Record{Shard: uint32(i), Name: string(rune('a' + i)), Group: group, State: Up}}
			if change := test.changes[m.Name]; change != nil {
				change(&m)
			}
			members = append(members, m)
		}
		v := View{Self: members[0], Members: members[1:]}
		rank := v.elect(map[uint32]uint64{1: 10, 3: 20, 0: 30, 2: 40})
		if v.Senior != test.senior || v.Representatives["east"] != test.east || v.Representatives["west"] != "d" || rank != test.rank {
			t.Errorf("%s: senior %q, representatives %v, rank %d", name, v.Senior, v.Representatives, rank)
		}
	}
}
