package replication

import "iter"

// Open lists the whole copies that are open, by name.
func (r *Replica[C]) Open() iter.Seq2[string, C] {
	return func(yield func(string, C) bool) {
		for _, c := range r.copies {
			if c.open && !yield(c.name, c.store) {
				return
			}
		}
	}
}
