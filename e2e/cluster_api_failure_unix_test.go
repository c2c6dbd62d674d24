//go:build unix

package e2e

import (
	"net/http"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestASessionOnANodeThatIsDownIsShownUntilTheNodeIsRemoved(t *testing.T) {
	cluster, nodes, operators := serveOperated(t, "--backup-mode", "local")
	nodes[2].Connect(v5, "pump", mqtttest.Persistent).Subscribe(1, "$heir/successor/spare", "a")
	u := operators[0]
	u.refused(http.StatusConflict, "DELETE cluster/nodes/c", "", `node "c" is running`)
	u.refused(http.StatusNotFound, "DELETE cluster/nodes/z", "", `no node "z"`)
	cluster.Kill(nodes[2])
	awaitDown(t, nodes[0], "c")
	awaitDown(t, nodes[1], "c")
	for _, node := range nodes[:2] {
		node.Connect(v5, "").Publish("a", "", 1)
	}

	u.sees("GET clients/pump", "", `{"online":false,"node":"c","node_down":true,"persistent":true,"subscriptions":[{"filter":"$heir/successor/spare"},{"filter":"a"}]}`)
	u.sees("GET successions", "", `{"items":[{"client":"pump","node":"c","node_down":true,"state":"away","uncovered":true}]}`)
	u.sees("POST explain", `{"topic":"a"}`, `{"subscribers":[{"code":"queued","reason":"the client's node \"c\" is down, so the message waits for it"}]}`)
	u.explains(`{"topic":"a","qos":0}`, "pump offline")
	u.sees("GET status", "", `{"missing":["c"],"online":2}`)
	u.sees("GET cluster", "", `{"nodes":[{"name":"a"},{"name":"b"},{"state":"down","sessions":1,"connections":0,"backlog":2}]}`)
	u.sees("PUT clients/pump/tags", `{"site":["x"]}`, `{"site":["x"]}`)
	for _, call := range []string{
		"GET clients/pump/queue", "DELETE clients/pump/queue", "DELETE clients/pump", "DELETE clients/pump/connection",
		"POST clients/pump/hand-over", "DELETE clients/pump/hand-over",
	} {
		u.refused(http.StatusServiceUnavailable, call, "", `node "c", which is down`)
	}

	succeed(t, nodes[0], "cluster", "remove", "c")
	operators[1].sees("GET cluster", "", `{"nodes":[{"name":"a"},{"name":"b"}]}`)
	operators[1].refused(http.StatusNotFound, "GET clients/pump", "", "no session")
	nodes[1].Connect(v5, "pump", mqtttest.Persistent).ExpectNothing()
}

func TestARequestNamesTheNodeThatDoesNotAnswer(t *testing.T) {
	_, nodes, operators := serveOperated(t, "--lease", "60s")
	nodes[1].Connect(v5, "pump", mqtttest.Persistent)
	u := operators[0]
	await := u.trace("pump")
	nodes[1].Freeze()
	u.refused(http.StatusServiceUnavailable, "GET clients/pump", "", `node "b" has not answered`)
	await(`{"kind":"missed","detail":"node \"b\" has not answered within 6s"}`)
	u.sees("GET status", "", `{"missing":["b"]}`)
	u.sees("GET cluster", "", `{"nodes":[{"name":"a"},{"name":"b","sessions":1},{"name":"c"}]}`)

	nodes[1].Thaw()
	u.sees("GET clients/pump", "", `{"online":true,"node":"b"}`)
}

func TestACallEndsWhenItsNodeDies(t *testing.T) {
	cluster, nodes, operators := serveOperated(t)
	await := operators[0].trace("pump")
	cluster.Kill(nodes[1])
	await(`{"kind":"missed","detail":"node \"b\" went down before it answered"}`)
	nodes[2].Connect(v5, "pump")
	await(`{"packet":"CONNACK","node":"c"}`)
}

func TestWithoutRedisOnlyTheNodesOwnReportsAnswer(t *testing.T) {
	cluster, redis := serveNodes(t, 2)
	u := newAPIUser(t, &cluster.Nodes[0].Endpoints)
	redis.Kill()
	mqtttest.Eventually(t, "the node to notice", func() bool { return u.open("GET /readyz", "").status != http.StatusOK })
	u.expect(http.StatusServiceUnavailable, "GET clients", "")
	u.expect(http.StatusServiceUnavailable, "DELETE clients/pump/tags", "")
	u.sees("GET status", "", `{"node":"a","missing":["b"]}`)
	u.sees("GET cluster", "", `{"nodes":[{"name":"a"},{"name":"b"}]}`)
}
