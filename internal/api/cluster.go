package api

// A Cluster is the nodes that act as one broker. A broker that runs alone is a
// cluster of one.
type Cluster struct {
	// Name is empty for a broker that runs alone.
	Name string `json:"name"`
	// Problem says why the node that answers is out of touch with the cluster, so
	// that the rest may be out of date; empty if it is in touch.
	Problem string `json:"problem,omitempty"`
	// Coordinator is the longest-standing node that is up.
	Coordinator string  `json:"coordinator"`
	Groups      []Group `json:"groups"`
	Nodes       []Node  `json:"nodes"`
}

// A Group is the nodes on one network.
type Group struct {
	Name string `json:"name"`
	// Representative is its longest-standing live node; empty if all are down.
	Representative string `json:"representative"`
}

// A Node is one member of a Cluster.
type Node struct {
	Name  string `json:"name"`
	Group string `json:"group"`
	// Address is where its clients connect.
	Address string `json:"address"`
	// State is joining, up, draining or down.
	State string `json:"state"`
	// Mode is local if only its own disk holds its sessions, and otherwise global.
	Mode string `json:"mode"`
	// Capacity is the bytes that it offers for other nodes' copies.
	Capacity int64 `json:"capacity"`
	// Backups hold copies of its sessions, and BacksUp are those whose copies it holds.
	Backups []string `json:"backups"`
	BacksUp []string `json:"backs_up"`

	Sessions    int `json:"sessions"`
	Connections int `json:"connections"`
	// Backlog counts the messages that other nodes hold for it, until it has stored them.
	Backlog      int   `json:"backlog"`
	BacklogBytes int64 `json:"backlog_bytes"`
}
