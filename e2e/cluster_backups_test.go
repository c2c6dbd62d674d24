package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// serveBackedUp is serveNodes with a short lease, and returns once the copies are made.
func serveBackedUp(t *testing.T, count int, flags ...string) *mqtttest.Cluster {
	t.Helper()
	cluster, _ := serveNodes(t, count, append(withShortLease(), flags...)...)
	cluster.AwaitBackups()
	return cluster
}

// awaitNode waits until a row of the observer's topology table passes a test.
func awaitNode(t *testing.T, observer *mqtttest.Server, name, what string, passes func(api.Node) bool) (row api.Node) {
	t.Helper()
	mqtttest.Eventually(t, fmt.Sprintf("node %s %s", name, what), func() bool {
		var shown api.Cluster
		_, answer := observer.Request(http.MethodGet, "/api/v1/cluster", "")
		mqtttest.Check(t, json.Unmarshal([]byte(answer), &shown))
		return slices.ContainsFunc(shown.Nodes, func(node api.Node) bool { row = node; return node.Name == name && passes(node) })
	})
	return row
}

func awaitRetired(t *testing.T, observer *mqtttest.Server, name string) api.Node {
	t.Helper()
	return awaitNode(t, observer, name, "to retire", func(node api.Node) bool { return node.Retired })
}

func awaitBackupsOf(t *testing.T, node *mqtttest.Server, backups ...string) {
	t.Helper()
	awaitNode(t, node, node.Name, fmt.Sprint("to have the backups ", backups), func(row api.Node) bool {
		return slices.Equal(slices.Sorted(slices.Values(row.Backups)), backups)
	})
}

// leaveQueue leaves on a node a session whose id is its filter, with so many messages.
func leaveQueue(node *mqtttest.Server, id string, count int) {
	node.Connect(v5, id, mqtttest.Persistent).Subscribe(1, id).Disconnect()
	publisher := node.Connect(v5, "")
	fill(publisher, id, count, queuedBytes)
	publisher.Disconnect()
}

const queuedBytes = 1000

func takeQueue(t *testing.T, node *mqtttest.Server, id string, count int) {
	t.Helper()
	c := expectSessionPresent(t, node.Connect(v5, id, mqtttest.Persistent), true)
	takeNumbered(c, id, 0, count, queuedBytes)
	c.ExpectNothing()
}

func TestClusterKeepsOneBackupInItsGroupAndOneOutside(t *testing.T) {
	cluster, _ := serveNodes(t, 0, withShortLease()...)
	groups := map[string]string{"a": "east", "b": "east", "c": "east", "d": "west", "e": "west"}
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		cluster.Add("--group", groups[name])
	}
	cluster.Restart(cluster.Nodes...)
	a, b, d, e := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[3], cluster.Nodes[4]
	awaitSpread := func(nodes ...*mqtttest.Server) {
		t.Helper()
		for _, node := range nodes {
			awaitNode(t, b, node.Name, "to have a backup in its group and one outside", func(row api.Node) bool {
				return len(row.Backups) == 2 && groups[row.Backups[0]] == row.Group && groups[row.Backups[1]] != row.Group
			})
		}
		cluster.AwaitBackups()
	}
	awaitSpread(cluster.Nodes...)
	joinVoters(cluster, 1) // It gets the vote of the first node that is lost.
	for _, node := range []*mqtttest.Server{a, d, e} {
		leaveQueue(node, "of-"+node.Name, 50)
	}
	expectTakenOverInTheEast := func(lost *mqtttest.Server) {
		t.Helper()
		expectSame(t, "the group of the promoted replica of "+lost.Name, groups[awaitRetired(t, b, lost.Name).Heir], "east")
		var session api.Client
		mqtttest.Check(t, json.Unmarshal([]byte(callAPI(t, &b.Endpoints, http.MethodGet, "clients/of-"+lost.Name, "")), &session))
		expectSame(t, "the group that has its session", groups[session.Node], "east")
		takeQueue(t, b, "of-"+lost.Name, 50)
	}

	cluster.Destroy(a)
	expectTakenOverInTheEast(a)
	awaitSpread(cluster.Nodes[1:5]...)
	cluster.Destroy(d, e)
	expectTakenOverInTheEast(d)
	expectTakenOverInTheEast(e)
	awaitBackupsOf(t, b, "c")
}

func TestClusterMakesANewBackupWithoutStoppingTraffic(t *testing.T) {
	cluster, _ := serveNodes(t, 1, append(withShortLease(), "--min-copies", "1")...)
	first := cluster.Nodes[0]
	cluster.Join("--backup-capacity", "0")
	awaitLog(t, first, "level=WARN", "too few backups")
	leaveQueue(first, "away", 5000)
	load := roam(t, cluster, 1)
	replicaHost := cluster.Join()
	awaitBackupsOf(t, first, "c")
	cluster.Destroy(first)
	load.flow(2)
	load.finish()
	takeQueue(t, replicaHost, "away", 5000)
}

func TestClusterPutsNoCopyPastANodesCapacity(t *testing.T) {
	cluster, _ := serveNodes(t, 1, append(withShortLease(), "--min-copies", "1")...)
	large := cluster.Nodes[0]
	leaveQueue(large, "away", 3000)
	awaitNode(t, large, "a", "to be weighed", func(row api.Node) bool { return row.Bytes > 1<<20 })
	cluster.Join("--backup-capacity", "64KiB")
	cluster.Join("--backup-capacity", "0")
	awaitBackupsOf(t, cluster.Nodes[1], "a")
	cluster.Join()
	awaitBackupsOf(t, large, "d")
}

func TestClusterMixesLocalAndGlobalNodes(t *testing.T) {
	cluster, _ := serveNodes(t, 1, withShortLease()...)
	global, local, observer := cluster.Nodes[0], cluster.Join(localMode), cluster.Join("--backup-capacity", "0", "--min-copies", "1")
	joinVoters(cluster, 2)
	awaitBackupsOf(t, global, "b")
	awaitBackupsOf(t, local)
	leaveQueue(global, "copied", 10)
	leaveQueue(local, "kept", 10)

	cluster.Destroy(global)
	awaitRetired(t, observer, "a")
	cluster.Kill(local)
	takeQueue(t, observer, "copied", 10)
	expectConnack(t, observer.Dial(v311), 3, "kept", mqtttest.Persistent)
	cluster.Restart(local)
	takeQueue(t, observer, "kept", 10)
}
