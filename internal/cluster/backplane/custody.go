package backplane

// Replicas says where a shard's data is, beside the folder that it began in.
type Replicas struct {
	// Backups have all that the shard has acknowledged, best first. Version grows
	// with each change to them.
	Backups []Backup `json:"backups,omitempty"`
	Version uint32   `json:"version,omitempty"`
	// Unsure is set if the list came from a disk, a node's or Redis's own, that may
	// have missed a change. The word of a running node clears it.
	Unsure bool `json:"unsure,omitempty"`

	// Epoch counts the shard's takeovers, and Heir made the last.
	Epoch uint32 `json:"epoch,omitempty"`
	Host  Host   `json:"heir,omitzero"`
	// Basis is the Version by which the first was made.
	Basis uint32 `json:"basis,omitempty"`
	// Retired is set from when the heir has emptied the shard until an operator
	// removes its node, or another takes the name.
	Retired bool `json:"retired,omitempty"`
}

// A Backup is one copy of a shard, and the node that was keeping it.
type Backup struct {
	// Copy is a random name, which lasts as long as the copy does.
	Copy string `json:"copy"`
	Name string `json:"name"`
	Run
}

// A Host is the node that runs a shard from its copy.
type Host struct {
	Shard uint32 `json:"shard"`
	Name  string `json:"name"`
	Group string `json:"group"`
}
