package mqtttest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/api"
)

const (
	defaultBackups = 2
	// surveyInterval is long, since a node asks all the others for each answer.
	surveyInterval = 25 * time.Millisecond
)

// AwaitBackups waits until the running nodes all say that each of them in global
// mode has as many backups as it can have, and that no takeover is under way.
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

// Unsettled says what [Cluster.AwaitBackups] would wait for, or is nil.
func (c *Cluster) Unsettled() error {
	c.t.Helper()
	running := slices.DeleteFunc(slices.Clone(c.Nodes), (*Server).Exited)
	wanted := make(map[string]int)
	for _, node := range running {
		wanted[node.Name] = node.wantedBackups()
	}
	for _, node := range running {
		status, answer := node.Request(http.MethodGet, "/api/v1/cluster", "")
		var shown api.Cluster
		if status != http.StatusOK || json.Unmarshal([]byte(answer), &shown) != nil {
			return fmt.Errorf("%s answers %d %s", node.Name, status, answer)
		}
		if err := unsettled(shown, wanted); err != nil {
			return fmt.Errorf("%s says that %w: %s", node.Name, err, answer)
		}
	}
	return nil
}

// unsettled is given how many backups each running node wants.
func unsettled(shown api.Cluster, wanted map[string]int) error {
	if shown.Problem != "" {
		return fmt.Errorf("it is out of touch (%s)", shown.Problem)
	}
	live := make(map[string]api.Node)
	for _, node := range shown.Nodes {
		_, runs := wanted[node.Name]
		_, twice := live[node.Name]
		switch {
		case runs && !twice && (node.State == "up" || node.State == "draining"):
			live[node.Name] = node
		case runs || node.State != "down":
			return fmt.Errorf("%s is %s", node.Name, node.State)
		case slices.ContainsFunc(node.Backups, func(name string) bool { _, runs := wanted[name]; return runs }):
			return fmt.Errorf("%s is still to be taken over", node.Name)
		}
	}
	for name, want := range wanted {
		node, listed := live[name]
		if !listed {
			return fmt.Errorf("%s has not joined", name)
		}
		offered, held := 0, 0
		for _, other := range live {
			if other.Name != name && other.Capacity > 0 && other.State == "up" {
				offered++
				if slices.Contains(node.Backups, other.Name) {
					held++
				}
			}
		}
		if want = min(want, offered); node.Mode == "global" && held < want {
			return fmt.Errorf("%s has %d of %d backups", name, held, want)
		}
	}
	return nil
}

func (s *Server) wantedBackups() int {
	wanted := defaultBackups
	for i, flag := range s.flags {
		value, joined := strings.CutPrefix(flag, "--backups=")
		if joined || i > 0 && s.flags[i-1] == "--backups" {
			wanted, _ = strconv.Atoi(value) // The node would not have started.
		}
	}
	return wanted
}
