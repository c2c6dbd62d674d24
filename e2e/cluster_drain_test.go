package e2e

import (
	"net/http"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestClusterDrainSendsClientsAndSessionsElsewhere(t *testing.T) {
	t.Parallel()
	for name, mode := range map[string]string{"global": "--backup-mode=global", "local": localMode, "memory": "--durability=memory"} {
		t.Run(name, func(t *testing.T) {
			cluster, _ := serveNodes(t, 2, mode)
			cluster.AwaitBackups()
			drained, other := cluster.Nodes[0], cluster.Nodes[1]
			leaveQueue(drained, "away", 300)
			spare := other.Connect(v5, "spare").Subscribe(1, "$heir/standby", "jobs")
			worker := drained.Connect(v5, "worker", mqtttest.Persistent).Subscribe(1, "$heir/successor/spare", "jobs")

			succeed(t, drained, "cluster", "drain", "a")
			worker.ExpectDisconnect(packets.DisconnectUseAnotherServer)
			status, answer := drained.Request(http.MethodGet, "/readyz", "")
			expectSame(t, "the status of /readyz", status, http.StatusServiceUnavailable)
			expectWords(t, answer, "drained")
			cluster.Stop(drained)

			other.Connect(v5, "publisher").Publish("jobs", "kept for its return", 1)
			other.Connect(v5, "worker", mqtttest.Persistent).Take("jobs", "kept for its return")
			spare.ExpectNothing()
			takeQueue(t, other, "away", 300)
			cluster.Restart(drained)
			expectRouting(callers(drained, other))
		})
	}
}

func TestClusterDrainEndsOnlyOnceEveryNodeIsUp(t *testing.T) {
	cluster, _ := serveNodes(t, 3, localMode)
	drained, other, absent := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	leaveQueue(drained, "away", 10)
	cluster.Stop(absent)
	succeed(t, other, "cluster", "drain", "a", "--no-wait")
	expectConnack(t, drained.Dial(v5), packets.ConnackUseAnotherServer, "late")
	expectConnack(t, drained.Dial(v311), 3, "late")
	awaitNode(t, other, "a", "to be empty", func(row api.Node) bool { return row.State == "draining" && row.Sessions == 0 })
	takeQueue(t, other, "away", 10)
	cluster.Restart(absent)
	awaitRetired(t, other, "a")
}

func TestClusterRollingRestartLosesNothing(t *testing.T) {
	forEachSeed(t, func(t *testing.T, seed uint64) {
		cluster, _ := serveNodes(t, 3)
		cluster.AwaitBackups()
		load := roam(t, cluster, seed)
		for i, node := range cluster.Nodes {
			if (i+int(seed))%2 == 0 {
				succeed(t, node, "cluster", "drain", node.Name)
			}
			cluster.Stop(node)
			cluster.Restart(node)
			load.flow(2)
		}
		load.finish()
	})
}

func TestClusterDrainedFolderStartsAfreshOnAnEmptyRedis(t *testing.T) {
	cluster, redis := serveNodes(t, 2, append(withShortLease(), localMode)...)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	succeed(t, b, "cluster", "drain", "a")
	cluster.Stop(a)
	cluster.Stop(b)
	redis.Restart()
	cluster.Restart(a, b)
	leaveQueue(a, "away", 10)
	cluster.Restart(a, b)
	takeQueue(t, a, "away", 10)
}
