package mqtttest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/api"
)

// surveyInterval is long, since a node asks all the others for each answer.
const surveyInterval = 25 * time.Millisecond

// AwaitBackups waits until the running nodes all say that each of them in global
// mode has as many backups as it can have, and that no takeover is under way
// that could end. A node that has been drained must be stopped first.
func (c *Cluster) AwaitBackups() {
	c.t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(surveyInterval) {
		err := c.Unsettled()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("timed out waiting for backups: %v", err)
		}
	}
}

// Unsettled says what [Cluster.AwaitBackups] would still wait for, or returns nil.
func (c *Cluster) Unsettled() error {
	c.t.Helper()
	running := slices.DeleteFunc(slices.Clone(c.Nodes), func(node *Server) bool { return node.Process == nil || node.Exited() })
	var names []string
	for _, node := range running {
		names = append(names, node.Name)
	}
	for _, node := range running {
		status, answer := node.Request(http.MethodGet, "/api/v1/cluster", "")
		var shown api.Cluster
		if status != http.StatusOK || json.Unmarshal([]byte(answer), &shown) != nil {
			return fmt.Errorf("%s answers %d %s", node.Name, status, answer)
		}
		if err := unsettled(shown, names); err != nil {
			return fmt.Errorf("%s says that %w: %s", node.Name, err, answer)
		}
	}
	return nil
}

func unsettled(shown api.Cluster, running []string) error {
	if shown.Problem != "" {
		return fmt.Errorf("it is out of touch (%s)", shown.Problem)
	}
	isRunning := func(name string) bool { return slices.Contains(running, name) }
	for _, takeover := range shown.Takeovers {
		if !slices.ContainsFunc(takeover.WaitingFor, func(name string) bool { return !isRunning(name) }) {
			return fmt.Errorf("%s is taking over %s", takeover.Heir, takeover.Node)
		}
	}
	live := make(map[string]api.Node)
	for _, node := range shown.Nodes {
		runs := isRunning(node.Name)
		_, twice := live[node.Name]
		switch {
		case runs && !twice && (node.State == api.NodeUp || node.State == api.NodeDraining):
			live[node.Name] = node
		case runs || node.State != api.NodeDown:
			return fmt.Errorf("%s is %s", node.Name, node.State)
		case slices.ContainsFunc(node.Backups, isRunning):
			return fmt.Errorf("%s is still to be taken over", node.Name)
		}
	}
	for _, name := range running {
		node, listed := live[name]
		if !listed {
			return fmt.Errorf("%s has not joined", name)
		}
		offered, held := 0, 0
		for _, other := range live {
			if other.Name != name && other.Capacity > 0 && other.State == api.NodeUp {
				offered++
				if slices.Contains(node.Backups, other.Name) {
					held++
				}
			}
		}
		if want := min(node.BackupsWanted, offered); node.Mode == api.ModeGlobal && held < want {
			return fmt.Errorf("%s has %d of %d backups", name, held, want)
		}
	}
	return nil
}
