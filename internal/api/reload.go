package api

// A Reload is what came of reloading every node.
type Reload struct {
	Nodes []NodeReload `json:"nodes"`
}

// A NodeReload is one node's result.
type NodeReload struct {
	Node   string       `json:"node"`
	Result ReloadResult `json:"result"`
	// Cause says why the node has not reloaded, or may not have.
	Cause string `json:"cause,omitempty"`
}

// A ReloadResult says whether a node has reloaded.
type ReloadResult string

// The results.
const (
	Reloaded ReloadResult = "reloaded"
	// ReloadFailed: it has changed nothing.
	ReloadFailed ReloadResult = "failed"
	// ReloadSilent: it may be running, and has not answered.
	ReloadSilent ReloadResult = "silent"
	// ReloadDown: it reads its settings before it serves again.
	ReloadDown ReloadResult = "down"
	// ReloadSkipped: it only votes, and takes no requests from other nodes.
	ReloadSkipped ReloadResult = "skipped"
)

// Failed reports whether the node may be serving clients under its old settings.
func (n NodeReload) Failed() bool { return n.Result == ReloadFailed || n.Result == ReloadSilent }

// An AccessDifference is a file on which the running nodes do not agree.
type AccessDifference struct {
	// Setting names the file, such as acl-file.
	Setting string `json:"setting"`
	// Listener is a port, as in mqtts:8884, or the option that names the file. It is empty for the global setting.
	Listener string `json:"listener,omitempty"`
	// Groups has the names of the nodes that have the same file, the largest group first.
	Groups [][]string `json:"groups"`
}
