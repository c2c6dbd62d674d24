package api

// A Cluster is the nodes that act as one broker. A broker that runs alone is a
// cluster of one.
type Cluster struct {
	// Name is empty for a broker that runs alone.
	Name string `json:"name"`
	// Node is the one that answers.
	Node string `json:"node"`
	// Problem says why the node that answers is out of touch with the cluster, so
	// that the rest may be out of date; empty if it is in touch.
	Problem string `json:"problem,omitempty"`
	// GroupProblem says why it cannot use its group's own Redis, and uses the cluster's.
	GroupProblem string `json:"group_problem,omitempty"`
	// Notices say what else an operator should know or do, such as which nodes others wait for.
	Notices []string `json:"notices,omitempty"`
	// AccessDifferences are the access files on which the running nodes do not agree.
	AccessDifferences []AccessDifference `json:"access_differences,omitempty"`
	// Coordinator is the leader of the control log; empty while there is none.
	Coordinator string  `json:"coordinator"`
	Groups      []Group `json:"groups"`
	Nodes       []Node  `json:"nodes"`
	// Takeovers are those under way, also of nodes that have since come back.
	Takeovers []Takeover `json:"takeovers"`
}

// The states of a Node.
const (
	NodeJoining  = "joining"
	NodeUp       = "up"
	NodeDraining = "draining"
	NodeDown     = "down"
)

// The modes of a Node.
const (
	ModeGlobal = "global"
	ModeLocal  = "local"
)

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
	// Voter says that it has a vote in the control log, and VoteOnly that it takes no clients and holds no data.
	Voter    bool `json:"voter,omitempty"`
	VoteOnly bool `json:"vote_only,omitempty"`
	// Capacity is the bytes that it offers for other nodes' copies.
	Capacity int64 `json:"capacity"`
	// Bytes is about the size of a copy of it.
	Bytes         int64 `json:"bytes"`
	BackupsWanted int   `json:"backups_wanted"`
	// Backups have caught up with its sessions, best first, and BacksUp are those whose backup it is.
	Backups []string `json:"backups"`
	BacksUp []string `json:"backs_up"`
	// Neighbours are the same two lists, with groups and addresses.
	Neighbours Neighbours `json:"neighbours"`
	// Heir has taken it over, or is still TakingOver.
	Heir       string `json:"heir,omitempty"`
	TakingOver bool   `json:"taking_over,omitempty"`
	// Retired is set once a drain, or its Heir, has moved all its sessions to other nodes.
	Retired bool `json:"retired,omitempty"`

	// Sessions include those that it is taking over.
	Sessions    int `json:"sessions"`
	Connections int `json:"connections"`
	// Backlog counts the messages that other nodes hold for it, until it has stored them.
	Backlog      int   `json:"backlog"`
	BacklogBytes int64 `json:"backlog_bytes"`
}

// ShortOfBackups reports whether the node runs with fewer backups than it wants.
func (n Node) ShortOfBackups() bool { return n.State != NodeDown && len(n.Backups) < n.BackupsWanted }

// A Takeover is an heir's work on the sessions of a node that went down.
type Takeover struct {
	Node string `json:"node"`
	Heir string `json:"heir"`
	// Sessions have yet to move to a live node.
	Sessions int `json:"sessions"`
	// WaitingFor names the other nodes that must be up, or removed, for it to end.
	WaitingFor []string `json:"waiting_for"`
}

// Neighbours are a node's backups, best first, and the nodes that it backs up.
type Neighbours struct {
	Backups []Neighbour `json:"backups"`
	BacksUp []Neighbour `json:"backs_up"`
}

// A Neighbour is a node at the other end of a backup.
type Neighbour struct {
	Name    string `json:"name"`
	Group   string `json:"group"`
	Address string `json:"address"`
}

// A RecoveryRequest asks what a recovery would do or, with Yes, for the recovery.
type RecoveryRequest struct {
	Yes bool `json:"yes"`
}

// A Recovery makes the running nodes the cluster, after a majority is gone for good.
type Recovery struct {
	// Done is false if nothing has been changed.
	Done bool `json:"done"`
	// Survivors are the running nodes, and GivenUp the others.
	Survivors []string `json:"survivors"`
	GivenUp   []string `json:"given_up"`
	// Behind are the nodes whose sessions go on from a copy that may lack the latest messages,
	// and Lost those of which the survivors know no copy.
	Behind []string `json:"behind"`
	Lost   []string `json:"lost"`
}
