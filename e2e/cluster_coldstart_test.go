package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestClusterTakeoverWaitsForABackupThatWasDownToo(t *testing.T) {
	cluster := serveBackedUp(t, 2)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	leaveQueue(a, "away", 10)
	cluster.Kill(a, b)
	cluster.Destroy(a)
	cluster.Restart(b)
	awaitRetired(t, b, "a")
	takeQueue(t, b, "away", 10)
}

func TestClusterStartsAgainFromItsDisksAndAnEmptyRedis(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*mqtttest.Cluster, *mqtttest.Server){
		"killed":          func(c *mqtttest.Cluster, node *mqtttest.Server) { c.Kill(node) },
		"stopped in turn": (*mqtttest.Cluster).Stop,
	} {
		t.Run(name, func(t *testing.T) {
			cluster, redis := serveNodes(t, 3, withShortLease()...)
			cluster.AwaitBackups()
			for _, node := range cluster.Nodes {
				leaveQueue(node, "of-"+node.Name, 20)
			}
			for _, node := range cluster.Nodes {
				end(cluster, node)
			}
			redis.Kill()
			redis.Restart()

			first := cluster.Nodes[0]
			cluster.Launch(first)
			awaitLog(t, first, "level=WARN", "waiting for a majority")
			cluster.Launch(cluster.Nodes[1:]...)
			cluster.Admit(cluster.Nodes...)
			cluster.AwaitBackups()
			for _, node := range cluster.Nodes {
				takeQueue(t, first, "of-"+node.Name, 20)
			}
		})
	}
}

func TestClusterPublishesALostNodesWillFirstAfterAnOutage(t *testing.T) {
	cluster, _ := serveNodes(t, 2) // The default lease makes for a long wait for the node's return.
	cluster.AwaitBackups()
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	b.Connect(v5, "watcher", mqtttest.Persistent).Subscribe(1, "state").Disconnect()
	a.Connect(v5, "device", mqtttest.Will("state", "offline", 1))
	cluster.Kill(a, b)
	cluster.Restart(b)
	b.Connect(v5, "device").Publish("state", "online", 1)
	watcher := b.Connect(v5, "watcher", mqtttest.Persistent)
	watcher.Take("state", "offline")
	watcher.Take("state", "online")
}

func TestClusterStartsAgainFromItsDisksAndAnOldRedis(t *testing.T) {
	cluster, redis := serveNodes(t, 2, withShortLease()...)
	cluster.AwaitBackups()
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	leaveQueue(b, "served", 3)
	redis.Do("SAVE")
	cluster.Stop(b)
	awaitRetired(t, a, "b")
	takeQueue(t, a, "served", 3)
	leaveQueue(a, "away", 10)
	cluster.Kill(a)
	redis.Recover()

	// By the snapshot, b has its own sessions still, and a whole copy of a.
	cluster.Launch(b)
	awaitLog(t, b, "level=WARN", "waiting for node a", "has the only vote")
	cluster.Restart(a)
	cluster.Admit(b)
	cluster.AwaitBackups()
	takeQueue(t, b, "away", 10)
	b.Connect(v5, "served", mqtttest.Persistent).ExpectNothing()
}

func TestClusterDoubtsAnOldFolderWhileABackupIsOutOfTouch(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	proxy := redis.Proxy()
	cluster := mqtttest.ServeCluster(t, redis.URL(), 1, "--lease", "2s")
	a, older := cluster.Nodes[0], t.TempDir()
	cluster.Stop(a)
	mqtttest.Check(t, os.CopyFS(older, os.DirFS(a.Data)))
	cluster.Restart(a)
	cluster.Join("--cluster", proxy.URL())
	cluster.AwaitBackups()
	leaveQueue(a, "away", 10)

	proxy.Block()
	cluster.Kill(a)
	mqtttest.Eventually(t, "a whole lease with no renewal", func() bool {
		return !strings.Contains(redis.Do("KEYS", "*:format"), "format")
	})
	a.Data = older
	cluster.Launch(a)
	awaitLog(t, a, "its data folder has gone back")
	proxy.Unblock()
	cluster.Admit(a)
	takeQueue(t, a, "away", 10)
}
