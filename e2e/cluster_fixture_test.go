package e2e

import (
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// Each folder in testdata/clusters holds the data of two nodes and of their Redis,
// as a released version left them. They are never rewritten: a new format adds a folder.
var (
	writeClusterFixture  = flag.String("write-cluster-fixture", "", "add a folder of this `name` to testdata/clusters")
	writeTakeoverFixture = flag.String("write-takeover-fixture", "", "add a folder of this `name` to testdata/heirs")
)

// forEachFixture tests a copy of each folder, after adding one if it is given a name.
func forEachFixture(t *testing.T, parent, added string, create func(*testing.T) string, test func(*testing.T, string)) {
	t.Parallel()
	if added != "" {
		mqtttest.Check(t, os.CopyFS(filepath.Join(parent, added), os.DirFS(create(t))))
	}
	folders, err := os.ReadDir(parent)
	if err != nil || len(folders) == 0 {
		t.Fatalf("no folders to open: %v", err)
	}
	for _, folder := range folders {
		t.Run(folder.Name(), func(t *testing.T) {
			test(t, copyOfFolder(t, filepath.Join(parent, folder.Name())))
		})
	}
}

func copyOfFolder(t *testing.T, folder string) string {
	t.Helper()
	own := t.TempDir()
	mqtttest.Check(t, os.CopyFS(own, os.DirFS(folder)))
	return own
}

// fixtureCluster returns so many nodes, not yet started, whose data is in a folder under their names.
func fixtureCluster(t *testing.T, redis *redistest.Server, folder string, nodes int, flags ...string) *mqtttest.Cluster {
	t.Helper()
	cluster := mqtttest.ServeCluster(t, redis.URL(), 0, append([]string{"--cluster-name", heirmq.DefaultConfig().ClusterName}, flags...)...)
	for range nodes {
		node := cluster.Add()
		node.Data = filepath.Join(folder, node.Name)
	}
	return cluster
}

func TestClusterOpensReleasedFoldersAndRedisData(t *testing.T) {
	forEachFixture(t, "testdata/clusters", *writeClusterFixture, makeClusterFixture, func(t *testing.T, folder string) {
		cluster := fixtureCluster(t, redistest.Start(t, "--dir", folder), folder, 3)
		a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
		cluster.Restart(b, a)
		cluster.Restart(c)

		c.Connect(v5, "other").Publish("jobs", "from a new node", 1)
		away := expectSessionPresent(t, a.Connect(v5, "away", mqtttest.Persistent), true)
		// No order holds between two publishers, so the new message may come anywhere in the backlog.
		old, fresh := 0, 0
		for range fixtureBacklog + 1 {
			m := away.Receive()
			if away.Ack(m); m.Text() == "from a new node" {
				fresh++
				continue
			}
			expectSame(t, "the next of the backlog", m.Text(), numbered(old, 20))
			old++
		}
		expectSame(t, "the messages from the new node", fresh, 1)
		away.ExpectNothing()
		b.Connect(v5, "late").Subscribe(1, "kept").Take("kept", "while b was down")
		awaitStored(t, &b.Endpoints, "/api/v1/clients/w1/tags", "north")
	})
}

// The folders in testdata/heirs have the one node that was left, with a copy of the other.
func TestClusterTakesOverFromAReleasedCopy(t *testing.T) {
	forEachFixture(t, "testdata/heirs", *writeTakeoverFixture, makeTakeoverFixture, func(t *testing.T, folder string) {
		cluster := fixtureCluster(t, redistest.Start(t, "--dir", folder), folder, 2, withShortLease()...)
		b := cluster.Nodes[1]
		cluster.LaunchInTurn(b)
		giveUpNode(t, b, "a")
		cluster.Admit(b)
		takeQueue(t, b, "away", fixtureQueue)
	})
}

const fixtureQueue = 5

func makeTakeoverFixture(t *testing.T) (folder string) {
	t.Helper()
	folder = t.TempDir()
	redis := redistest.Start(t, "--dir", folder)
	cluster := fixtureCluster(t, redis, folder, 2, withShortLease()...)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	cluster.Restart(a, b)
	awaitBackupsOf(t, a, "b")
	leaveQueue(a, "away", fixtureQueue)
	redis.Do("SAVE")
	redis.Kill()
	a.Kill()
	b.Terminate()
	mqtttest.Check(t, os.RemoveAll(filepath.Join(folder, "a")))
	return folder
}

// makeClusterFixture leaves a session that has moved to b, and on a what b has missed.
func makeClusterFixture(t *testing.T) (folder string) {
	t.Helper()
	folder = t.TempDir()
	redis := redistest.Start(t, "--dir", folder)
	cluster := fixtureCluster(t, redis, folder, 2, localMode)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	cluster.Restart(a, b)
	a.Connect(v5, "away", mqtttest.Persistent).Subscribe(1, "jobs").Disconnect()
	b.Connect(v5, "away", mqtttest.Persistent).Disconnect()
	b.Terminate()
	callAPI(t, &a.Endpoints, http.MethodPost, "tags", twoRegions)
	publisher := a.Connect(v5, "publisher")
	publisher.Retain("kept", "while b was down", 1)
	fill(publisher, "jobs", fixtureBacklog, 20)
	a.Terminate()
	redis.Do("SAVE")
	return folder
}
