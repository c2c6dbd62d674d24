package directory

// A sweep walks the partitions, for what shards have left in them that can no longer remove it.
type sweep struct {
	// wanted is nil while none is under way.
	wanted    *Sweep
	partition int
}

// Sweep takes the shard's earlier incarnations, and the shards that have been removed, off every
// list. All that those had published must have arrived. It replaces a sweep that is under way.
func (d *Directory) Sweep(removed []uint32) { d.sweep = sweep{wanted: &Sweep{Removed: removed}} }

func (s *sweep) request(all []exchange) { all[s.partition].Sweep = s.wanted }

func (s *sweep) restart() {
	if s.wanted != nil {
		*s = sweep{wanted: &Sweep{Removed: s.wanted.Removed}}
	}
}

func (s *sweep) advance(done *Sweep, cursor string, partitions int) {
	if done != s.wanted {
		return
	}
	if s.wanted = (&Sweep{Cursor: cursor, Removed: done.Removed}); cursor == "" {
		s.partition++
	}
	if s.partition == partitions {
		*s = sweep{}
	}
}
