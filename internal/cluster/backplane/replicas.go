package backplane

// Replicas lists a shard's in-sync replicas, and records its takeovers.
type Replicas struct {
	// Backups are the in-sync replicas, best first: each has all that the shard has
	// acknowledged. Version grows with each change to the list.
	Backups []Backup `json:"backups,omitempty"`
	Version uint32   `json:"version,omitempty"`
	// Unsure is set if the list was restored from a node's disk or from Redis's snapshot,
	// and so may be out of date. It is cleared when a running node confirms the list.
	Unsure bool `json:"unsure,omitempty"`

	// Epoch counts the shard's takeovers. Host is the node that made the last one.
	Epoch uint32 `json:"epoch,omitempty"`
	Host  Host   `json:"heir,omitzero"`
	// Basis is the Version of the list on which the first takeover relied.
	Basis uint32 `json:"basis,omitempty"`
	// Retired is set once the shard has moved all its sessions away. It is cleared when an
	// operator removes the node, or another node takes its name.
	Retired bool `json:"retired,omitempty"`
}

// A Backup is one in-sync replica. Its Name and Run are those of the node that was hosting
// it when it was listed.
type Backup struct {
	// Copy is the replica's random name. It survives restarts of the host.
	Copy string `json:"copy"`
	Name string `json:"name"`
	Run
}

// A Host is the node that runs a promoted replica.
type Host struct {
	Shard uint32 `json:"shard"`
	Name  string `json:"name"`
	Group string `json:"group"`
}
