package simulation

import (
	"iter"
	"math/bits"
)

const maxRecords = 1024

// records is a set of the numbers that clients have written.
type records [maxRecords / 64]uint64

func only(record int) (r records) {
	r[record/64] = 1 << (record % 64)
	return r
}

func (r records) plus(other records) records {
	for i := range r {
		r[i] |= other[i]
	}
	return r
}

func (r records) minus(other records) records {
	for i := range r {
		r[i] &^= other[i]
	}
	return r
}

func (r records) within(other records) records { return r.minus(r.minus(other)) }
func (r records) has(record int) bool          { return r[record/64]>>(record%64)&1 == 1 }
func (r records) empty() bool                  { return r == records{} }

func (r records) count() (count int) {
	for _, word := range r {
		count += bits.OnesCount64(word)
	}
	return count
}

func (r records) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for record := range maxRecords {
			if r.has(record) && !yield(record) {
				return
			}
		}
	}
}

// A ledger is what the clients have been promised.
type ledger struct {
	written int
	// promised are the acknowledged records, but for those that have lost as many disks as
	// their acknowledgement waited for. waited has that number.
	promised records
	waited   [maxRecords]int
	// owned has the records that each shard must have. A record that has moved into a shard with
	// fewer copies than it was promised has their number in placed. If that many disks are lost,
	// it is owed by the cluster and no longer by that shard, and must come back from an earlier one.
	owned  map[uint32]records
	placed [maxRecords]int
	// lost counts the disks that have been lost since the cluster was last whole, and losses all of them.
	lost, losses int
	moves        []move
	shards       uint32
}

func (w *world) freshShard() uint32 {
	w.ledger.shards++
	return w.ledger.shards
}

// A move is records that a shard has confirmed, with so many copies, for another.
type move struct {
	records  records
	from, to uint32
	copies   int
}

// A mark is the time of a commit, in the ledger's terms. The commit may be confirmed so late
// that its shard has been taken over, and its records have moved on.
type mark struct{ moves, losses int }

func (l *ledger) mark() mark { return mark{len(l.moves), l.losses} }

func (l *ledger) promise(record int, shard uint32, copies int, since mark) {
	if l.waited[record], l.placed[record] = copies, copies; l.losses-since.losses < copies {
		l.promised = l.promised.plus(only(record))
		l.place(only(record), shard, copies, since)
	}
}

func (l *ledger) move(m move, since mark) {
	owed := m.records.within(l.owned[m.from])
	l.owned[m.from] = l.owned[m.from].minus(owed)
	l.place(owed, m.to, m.copies, since)
	l.moves = append(l.moves, m)
}

// place makes a shard owe records, or whichever they have moved into since.
func (l *ledger) place(owed records, shard uint32, copies int, since mark) {
	for record := range owed.all() {
		at, placed := shard, min(l.waited[record], copies)
		for _, m := range l.moves[since.moves:] {
			if m.from == at && m.records.has(record) {
				at, placed = m.to, min(placed, m.copies)
			}
		}
		if l.placed[record] = placed; l.losses-since.losses < placed {
			l.owned[at] = l.owned[at].plus(only(record))
		}
	}
}

// reclaim makes a shard owe those of its records that the loss of a disk had left with no shard.
func (l *ledger) reclaim(shard uint32, held records) {
	for _, owned := range l.owned {
		held = held.minus(owned)
	}
	l.owned[shard] = l.owned[shard].plus(held)
}

// settleForOne lowers the promise for a shard's records, when an operator has drained the node
// that could have held their second copy.
func (l *ledger) settleForOne(shard uint32) {
	for record := range l.owned[shard].all() {
		l.waited[record], l.placed[record] = 1, 1
	}
}

func (l *ledger) loseDisk() {
	l.lost, l.losses = l.lost+1, l.losses+1
	var displaced records
	for record := range l.promised.all() {
		if l.waited[record] <= l.lost {
			l.promised = l.promised.minus(only(record))
		}
		if l.placed[record] <= l.lost {
			displaced = displaced.plus(only(record))
		}
	}
	for shard, owned := range l.owned {
		l.owned[shard] = owned.minus(displaced)
	}
}
