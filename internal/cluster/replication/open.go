package replication

import "iter"

// Open lists the whole copies that are open.
func (r *Replica[C]) Open() iter.Seq[C] {
	return func(yield func(C) bool) {
		for _, c := range r.copies {
			if c.open && !yield(c.store) {
				return
			}
		}
	}
}
