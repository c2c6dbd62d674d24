package api

import "time"

// A RebalanceRequest says how to even out the nodes' connections.
type RebalanceRequest struct {
	// Rate is the most connections that are closed in a second, over all nodes.
	Rate int `json:"rate"`
	// Tolerance is how far a node may stay from its share, in percent.
	Tolerance int `json:"tolerance"`
	// Patience is how long it goes on without progress.
	Patience Duration `json:"patience"`
	// Group, unless empty, has the only nodes that take part.
	Group string `json:"group,omitempty"`
	// Wills and Lossy also move the clients whose will is then published, and those that may miss messages.
	Wills bool `json:"wills,omitempty"`
	Lossy bool `json:"lossy,omitempty"`
	// DryRun asks only for the plan.
	DryRun bool `json:"dry_run,omitempty"`
}

// DefaultRebalance has the values of what a request leaves out.
func DefaultRebalance() RebalanceRequest {
	return RebalanceRequest{Rate: 100, Tolerance: 5, Patience: Duration(30 * time.Second)}
}

// The states of a Rebalance. Each but the first two is its end.
const (
	RebalancePlanned   = "planned"
	RebalanceRunning   = "running"
	RebalanceBalanced  = "balanced"
	RebalanceExhausted = "exhausted"
	RebalanceStalled   = "stalled"
	RebalanceFailed    = "failed"
)

// A Rebalance is one report of its progress.
type Rebalance struct {
	State string `json:"state"`
	// Problem says why it has failed.
	Problem string `json:"problem,omitempty"`
	// Share is the connections that each node should have.
	Share int `json:"share"`
	// Remaining is about how many more are to be closed.
	Remaining int             `json:"remaining"`
	Closed    int             `json:"closed"`
	Nodes     []RebalanceNode `json:"nodes"`
}

// A RebalanceNode is one node's part in a Rebalance.
type RebalanceNode struct {
	Name        string `json:"name"`
	Connections int    `json:"connections"`
	Closed      int    `json:"closed"`
	// Movable may yet be closed.
	Movable int `json:"movable"`
	// Wills and Lossy were left alone at the start, for want of those fields of the request. One client can be in both.
	Wills int `json:"wills"`
	Lossy int `json:"lossy"`
}
