package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// awaitUnready waits until each node fails /readyz.
func awaitUnready(t *testing.T, nodes ...*mqtttest.Server) {
	t.Helper()
	for _, node := range nodes {
		mqtttest.Eventually(t, node.Name+" to fail /readyz", func() bool {
			status, _ := node.Request(http.MethodGet, "/readyz", "")
			return status == http.StatusServiceUnavailable
		})
	}
}

// expectUnready has the nodes fail /readyz, with a reason, for all of a time in which they
// might have gone on by themselves.
func expectUnready(t *testing.T, lasting time.Duration, nodes ...*mqtttest.Server) {
	t.Helper()
	for end := time.Now().Add(lasting); time.Now().Before(end); time.Sleep(shortLease / 20) {
		for _, node := range nodes {
			status, reason := node.Request(http.MethodGet, "/readyz", "")
			if status != http.StatusServiceUnavailable || strings.TrimSpace(reason) == "" {
				t.Fatalf("/readyz of %s answers %d %q; want 503 and a reason", node.Name, status, reason)
			}
		}
	}
}

// giveUpNode runs "cluster remove" until it succeeds, since a node that has just started, or
// is in a takeover, may ask for another try.
func giveUpNode(t *testing.T, through *mqtttest.Server, name string) {
	t.Helper()
	mqtttest.Eventually(t, "node "+name+" to be removed", func() bool {
		removed := mqtttest.RunCommand(t, mqtttest.Command(t, "cluster", "remove", name, "--server", through.HTTP)).Wait() == 0
		if !removed {
			time.Sleep(shortLease / 4)
		}
		return removed
	})
}
