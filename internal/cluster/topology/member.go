package topology

import (
	"cmp"
	"slices"
)

// A new copy must leave 1/headroom of its holder's capacity free, and may then
// grow into it. So one that is dropped for its size does not return at once.
const headroom = 10

// A member is a node with its place in the plan: as the owner of backups, and
// as the holder of others' copies.
type member struct {
	Node
	backups []*member
	copies  []*member
	used    int64
	// groupSize counts the members of its group, itself too.
	groupSize int
}

func (m *member) promoted() bool { return m.Host != 0 }

func (m *member) sameGroup(other *member) bool { return m.Group == other.Group }

func (m *member) free() int64 { return m.Capacity - m.used }

func (m *member) mayHold(owner *member) bool {
	return m.Capacity > 0 && !m.promoted() && m != owner && (!owner.promoted() || m.Shard != owner.Host)
}

func (m *member) admits(owner *member) bool {
	return m.free()-m.Capacity/headroom >= owner.Bytes && m.mayHold(owner) && !slices.Contains(owner.backups, m)
}

// share is the holder's capacity for each copy, if it held so many more.
func (m *member) share(more int) float64 { return float64(m.Capacity) / float64(len(m.copies)+more) }

// freeShareWith is the room that each copy would have to grow, beside one of the
// owner. Free bytes alone would send all small copies to one holder.
func (m *member) freeShareWith(owner *member) float64 {
	return float64(m.free()-owner.Bytes) / float64(len(m.copies)+1)
}

func (m *member) backupsAt(ownGroup bool) (count int) {
	for _, holder := range m.backups {
		if m.sameGroup(holder) == ownGroup {
			count++
		}
	}
	return count
}

func (m *member) add(holder *member) {
	m.backups = append(m.backups, holder)
	holder.copies = append(holder.copies, m)
	holder.used += m.Bytes
}

func (m *member) move(from, to *member) {
	m.backups = slices.DeleteFunc(m.backups, func(holder *member) bool { return holder == from })
	from.copies = slices.DeleteFunc(from.copies, func(owner *member) bool { return owner == m })
	from.used -= m.Bytes
	m.add(to)
}

// ranked puts one holder from the member's own group first, and one from another group
// second.
func (m *member) ranked(holders []*member) []*member {
	if m.promoted() {
		return holders
	}
	var first []*member
	rest := slices.Clone(holders)
	for _, ownGroup := range []bool{true, false} {
		if at := slices.IndexFunc(rest, func(holder *member) bool { return m.sameGroup(holder) == ownGroup }); at >= 0 {
			first = append(first, rest[at])
			rest = slices.Delete(rest, at, at+1)
		}
	}
	return append(first, rest...)
}

// cheapestToMove lists the owners whose copies may leave: first the copies that
// have yet to be made, then those whose owners are not making another, then by size.
func (m *member) cheapestToMove() []*member {
	owners := slices.DeleteFunc(slices.Clone(m.copies), (*member).promoted)
	slices.SortStableFunc(owners, func(a, b *member) int {
		return cmp.Or(trueFirst(a.newTo(m), b.newTo(m)), trueFirst(a.settled(), b.settled()), cmp.Compare(a.Bytes, b.Bytes))
	})
	return owners
}

func (m *member) newTo(holder *member) bool { return !slices.Contains(m.Backups, holder.Shard) }

func (m *member) settled() bool { return !slices.ContainsFunc(m.backups, m.newTo) }
