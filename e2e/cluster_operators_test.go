package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestTokensAndTheAuditTrailOutlastNodes(t *testing.T) {
	cluster, nodes, local := serveOperated(t, withShortLease()...)
	a, b, c := nodes[0], nodes[1], nodes[2]
	secret, brief := local[2].makeToken("ann", "admin"), local[1].makeToken("brief", "viewer")
	local[0].refused(http.StatusConflict, "POST tokens", `{"name":"ann","role":"viewer"}`, "already")
	holding(t, &c.Endpoints, brief).expect(http.StatusOK, "GET status", "")
	local[0].do("DELETE tokens/brief", "")
	holding(t, &c.Endpoints, brief).expect(http.StatusUnauthorized, "GET status", "")
	holding(t, &c.Endpoints, secret).ban(`{"user":"bob"}`)

	const banned = `{"items":[{"node":"c","token":"ann","status":201,"detail":{"ban":{"user":"bob"}}}]}`
	cluster.Destroy(c)
	ann := holding(t, &a.Endpoints, secret)
	ann.awaits("GET cluster", `{"nodes":[{"state":"up"},{"state":"up"},{"retired":true}]}`)
	ann.sees("GET audit?kind=change", "", banned)

	restored := mqtttest.Serve(t, "--data", restoreBackup(t, ann.expect(http.StatusOK, "GET backup", "")))
	holding(t, &restored.Endpoints, secret).sees("GET audit?kind=change", "", banned)

	// With no majority the node stores nothing, and its operator must still get in and leave a trace.
	cluster.Destroy(b)
	mqtttest.Eventually(t, "the node to stop being ready", func() bool { return statusWithToken(t, "GET", a.HTTP+"/readyz", "") != http.StatusOK })
	ann.expect(http.StatusServiceUnavailable, "DELETE clients/x", "")
	a.Restart()
	holding(t, &a.Endpoints, brief).expect(http.StatusUnauthorized, "GET cluster", "")
	const failed = `{"items":[{"node":"a","token":"ann","status":503}]}`
	ann.sees("GET audit?search=clients/x", "", failed)
	if ann.holds(ann.expect(http.StatusOK, "GET audit", ""), `{"problem":null}`) {
		t.Error("a node that is not ready does not say that it may lack entries")
	}

	mqtttest.Eventually(t, "a recovery to begin", func() bool { return ann.open("POST cluster/recover", `{"yes":true}`).status == http.StatusOK })
	a.AwaitReady()
	mqtttest.Eventually(t, "the entries to leave their file", func() bool {
		_, err := os.Stat(filepath.Join(a.Data, "audit-waiting.json"))
		return os.IsNotExist(err)
	})
	newcomer := holding(t, &cluster.Join().Endpoints, secret)
	newcomer.sees("GET audit?search=clients/x", "", failed)
	newcomer.sees("GET audit?search=bob", "", banned)
	newcomer.sees("GET audit?search=recover&limit=1", "", `{"items":[{"status":200,"detail":{"recovery":{"survivors":["a"]}}}]}`)
}

func TestANodeThatOnlyVotesIsMonitoredWithoutTheAdminToken(t *testing.T) {
	cluster, _ := serveNodes(t, 1, "--admin-token-file", mqtttest.WriteFile(t, "token", "root-hush"))
	file := mqtttest.WriteFile(t, "metrics-token", "first-hush")
	voter := cluster.Join("--listen=off", "--backup-capacity=0", "--metrics-token-file", file)
	root := holding(t, &cluster.Nodes[0].Endpoints, "root-hush")
	named := root.makeToken("prometheus", "metrics")

	expectSame(t, "the status of the metrics", statusWithToken(t, "GET", voter.HTTP+"/metrics", "first-hush"), http.StatusOK)
	holding(t, &voter.Endpoints, "first-hush").refused(http.StatusForbidden, "GET status", "", `"metrics-token" has the role metrics`)
	holding(t, &voter.Endpoints, named).refused(http.StatusUnauthorized, "GET status", "", "metrics-token-file")
	status := mqtttest.Command(t, "status", "--server", voter.HTTP, "--token-file", mqtttest.WriteFile(t, "named", named))
	mqtttest.RunCommand(t, status).Stderr.Await("only votes", "ask another node")

	holding(t, &voter.Endpoints, "root-hush").sees("GET audit?search=metrics-token", "", `{"items":[{"node":"b","status":403}]}`)
	root.awaits("GET audit", `{"problem":"the entries of b are not here, since a node that only votes lists them only at its own address"}`)

	mqtttest.Check(t, os.Rename(mqtttest.WriteFile(t, "next", "second-hush\n"), file))
	mqtttest.Eventually(t, "the new token to hold", func() bool { return statusWithToken(t, "GET", voter.HTTP+"/metrics", "second-hush") == http.StatusOK })
	expectSame(t, "the old token's status", statusWithToken(t, "GET", voter.HTTP+"/metrics", "first-hush"), http.StatusUnauthorized)
	mqtttest.Check(t, os.WriteFile(file, []byte("root-hush\n"), 0o600))
	reload := holding(t, &voter.Endpoints, "root-hush").expect(http.StatusOK, "POST reload", "")
	expectSame(t, "the admin token is refused as the metrics token", strings.Contains(string(reload), "holds the admin token"), true)
}
