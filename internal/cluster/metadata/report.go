package metadata

// A Report is all that a node tells the leader: what it is, what it has, and what it wants.
// It is sent again and again, so losing or repeating one does no harm.
type Report struct {
	Settings Settings `json:"settings"`
	// Home is the shard in the node's own folder, or 0. Returning says that the log has listed it before.
	Home      uint32 `json:"home,omitempty"`
	Returning bool   `json:"returning,omitempty"`
	// Stopped is the node's last run that ended with all its data on the disk.
	Stopped uint64 `json:"stopped,omitempty"`
	// Witnessed is its last run, if that was killed but Redis has shown that the copies are as far as they were.
	Witnessed uint64 `json:"witnessed,omitempty"`
	// Marks say how far each copy is on the disk. They go into the node's presence, not to the leader.
	Marks []Mark `json:"-"`

	// Copies are the complete ones that it has, its own folder's too. They are as they were when
	// it had acted on the state at index Seen, and so had fenced the shards that are down there.
	Copies []HeldCopy `json:"copies,omitempty"`
	Seen   uint64     `json:"seen,omitempty"`
	// Shards are the incarnations that the log has given it to run.
	Shards []ShardReport `json:"shards,omitempty"`

	// Imports are the shards that it knows from another cluster or an older format.
	Imports []Shard `json:"imports,omitempty"`
	// Remove names the nodes that an operator wants given up.
	Remove []string `json:"remove,omitempty"`
	// Stopping says that the node is about to leave, and takes over no shard. Leaving ends its run.
	Stopping bool `json:"stopping,omitempty"`
	Leaving  bool `json:"leaving,omitempty"`
}

// A HeldCopy is a copy as its node describes it.
type HeldCopy struct {
	Shard uint32 `json:"shard"`
	Name  string `json:"name"`
	// Progress is given only while the shard is not live.
	Progress Progress `json:"progress,omitzero"`
	// Broken says that it is on the disk, but does not open.
	Broken bool `json:"broken,omitempty"`
}

// A Mark is the position of the last commit that a copy has stored.
type Mark struct {
	Shard    uint32 `json:"shard"`
	Name     string `json:"name"`
	Position uint64 `json:"position"`
}

// A ShardReport is what a running incarnation asks of the log.
type ShardReport struct {
	Shard       uint32 `json:"shard"`
	Incarnation uint64 `json:"incarnation"`
	// Phase is the one that it wants. Removed retires it.
	Phase Phase `json:"phase"`
	// InSync are the backups that it waits for, best first. Version grows with each new list.
	InSync  []Copy `json:"in_sync,omitempty"`
	Version uint32 `json:"version,omitempty"`
	// Bytes is roughly the size of one copy.
	Bytes int64 `json:"bytes,omitempty"`
}

// Held finds a copy among those of the report.
func (r *Report) Held(shard uint32, name string) (held HeldCopy, found bool) {
	for _, c := range r.Copies {
		if c.Shard == shard && c.Name == name {
			return c, true
		}
	}
	return held, false
}

// Of finds what the report says of a shard's present incarnation.
func (r *Report) Of(shard *Shard) (report ShardReport, found bool) {
	for _, s := range r.Shards {
		if s.Shard == shard.ID && s.Incarnation == shard.Incarnation {
			return s, true
		}
	}
	return report, false
}
