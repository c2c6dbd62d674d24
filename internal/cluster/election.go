package cluster

import (
	"cmp"
	"math"
	"slices"
)

// A standing is the first thing that decides between candidates. The lowest wins.
type standing int

const (
	serving standing = iota
	leaving
	arriving
)

// elect fills in the coordinator, its plan and the representatives, given when each
// shard came up. It returns how many nodes would be the coordinator before this one.
func (v *View) elect(since map[uint32]int64) (seniors int) {
	standingOf := func(m Member) standing {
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
		return cmp.Or(cmp.Compare(standingOf(a), standingOf(b)), cmp.Compare(since[a.Shard], since[b.Shard]), cmp.Compare(a.Shard, b.Shard))
	})
	v.Representatives = make(map[string]string)
	for _, m := range slices.Backward(candidates) {
		v.Representatives[m.Group] = m.Name
	}

	up := slices.DeleteFunc(candidates, func(m Member) bool { return m.State != Up })
	if len(up) > 0 {
		v.Coordinator, v.Plan = up[0].Name, up[0].Notice.Plan
	}
	if v.Self.Promoted() {
		return math.MaxInt
	}
	if seniors = slices.IndexFunc(up, func(m Member) bool { return m.Shard == v.Self.Shard }); seniors < 0 {
		return len(up)
	}
	return seniors
}
