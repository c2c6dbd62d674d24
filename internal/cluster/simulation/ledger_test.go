package simulation

import (
	"iter"
	"math/bits"
)

const maxRecords = 512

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
	// lost counts the disks that have been lost since the cluster was last whole.
	lost   int
	shards uint32
}

func (w *world) freshShard() uint32 {
	w.ledger.shards++
	return w.ledger.shards
}

func (l *ledger) promise(record int, shard uint32, copies int) {
	l.promised, l.owned[shard] = l.promised.plus(only(record)), l.owned[shard].plus(only(record))
	l.waited[record], l.placed[record] = copies, copies
}

func (l *ledger) move(moved records, from, to uint32, copies int) {
	moved = moved.within(l.owned[from])
	l.owned[from], l.owned[to] = l.owned[from].minus(moved), l.owned[to].plus(moved)
	for record := range moved.all() {
		l.placed[record] = min(l.waited[record], copies)
	}
}

func (l *ledger) loseDisk() {
	l.lost++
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
