package e2e

import (
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/heirmq/heirmq/internal/mqtttest"
	"github.com/heirmq/heirmq/internal/redistest"
)

// Each folder in testdata/clusters holds the data of two nodes and of their Redis,
// as a released version left them. They are never rewritten: a new format adds a folder.
var writeClusterFixture = flag.String("write-cluster-fixture", "", "add a folder of this `name` to testdata/clusters")

const clusterFixtures = "testdata/clusters"

// serveFixture starts a Redis in a folder, and returns the way to start a node there.
func serveFixture(t *testing.T, folder string) (*redistest.Server, func(name string) *mqtttest.Server) {
	t.Helper()
	redis := redistest.Start(t, "--dir", folder)
	return redis, func(name string) *mqtttest.Server {
		node := mqtttest.Serve(t, "--cluster", redis.URL(), "--node", name, "--data", filepath.Join(folder, name))
		node.AwaitReady()
		return node
	}
}

func TestClusterOpensReleasedFoldersAndRedisData(t *testing.T) {
	t.Parallel()
	if *writeClusterFixture != "" {
		mqtttest.Check(t, os.CopyFS(filepath.Join(clusterFixtures, *writeClusterFixture), os.DirFS(makeClusterFixture(t))))
	}
	folders, err := os.ReadDir(clusterFixtures)
	if err != nil || len(folders) == 0 {
		t.Fatalf("no folders to open: %v", err)
	}
	for _, folder := range folders {
		t.Run(folder.Name(), func(t *testing.T) {
			own := t.TempDir()
			mqtttest.Check(t, os.CopyFS(own, os.DirFS(filepath.Join(clusterFixtures, folder.Name()))))
			_, serve := serveFixture(t, own)

			// Only Redis can tell a new node of the session.
			c := serve("c")
			c.Connect(v5, "other").Publish("jobs", "by the roster", 1)
			b := serve("b")
			away := expectSessionPresent(t, serve("a").Connect(v5, "away", mqtttest.Persistent), true)
			away.Take("jobs", "by the roster")
			takeNumbered(away, "jobs", 0, fixtureBacklog, 20)
			b.Connect(v5, "late").Subscribe(1, "kept").Take("kept", "while b was down")
			awaitStored(t, &b.Endpoints, "/api/v1/clients/w1/tags", "north")
		})
	}
}

// makeClusterFixture leaves a session that has moved to b, and on a what b has missed.
func makeClusterFixture(t *testing.T) (folder string) {
	t.Helper()
	folder = t.TempDir()
	redis, serve := serveFixture(t, folder)
	a, b := serve("a"), serve("b")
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
