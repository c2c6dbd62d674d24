package cluster

import (
	"cmp"
	"math"
	"slices"
)

// A priority is the first criterion by which candidates are compared. The lowest wins.
type priority int

const (
	serving priority = iota
	leaving
	arriving
)

// elect fills in the senior and the representatives, given the entry at which each shard
// came up. It returns this node's rank: how many nodes are ahead of it in line to be the senior.
func (v *View) elect(since map[uint32]uint64) (rank int) {
	priorityOf := func(m Member) priority {
		switch {
		case m.State == Joining:
			return arriving
		case m.Notice.Draining:
			return leaving
		}
		return serving
	}
	candidates := slices.DeleteFunc(append([]Member{v.Self}, v.Members...), func(m Member) bool { return !m.Live() || m.Promoted() })
	slices.SortFunc(candidates, func(a, b Member) int {
		if a.State == Joining && b.State == Joining {
			return cmp.Compare(a.Name, b.Name)
		}
		return cmp.Or(cmp.Compare(priorityOf(a), priorityOf(b)), cmp.Compare(since[a.Shard], since[b.Shard]), cmp.Compare(a.Shard, b.Shard))
	})
	v.Representatives = make(map[string]string)
	for _, m := range slices.Backward(candidates) {
		v.Representatives[m.Group] = m.Name
	}

	up := slices.DeleteFunc(candidates, func(m Member) bool { return m.State != Up })
	if len(up) > 0 {
		v.Senior = up[0].Name
	}
	if v.Self.Promoted() {
		return math.MaxInt
	}
	if rank = slices.IndexFunc(up, func(m Member) bool { return m.Shard == v.Self.Shard }); rank < 0 {
		return len(up)
	}
	return rank
}
