package e2e

import (
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"testing"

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
			own := t.TempDir()
			mqtttest.Check(t, os.CopyFS(own, os.DirFS(filepath.Join(parent, folder.Name()))))
			test(t, own)
		})
	}
}

// serveFixture starts a Redis in a folder, and returns the way to start a node there.
func serveFixture(t *testing.T, folder string, flags ...string) (*redistest.Server, func(name string) *mqtttest.Server) {
	t.Helper()
	redis := redistest.Start(t, "--dir", folder)
	return redis, func(name string) *mqtttest.Server {
		node := mqtttest.Serve(t, append([]string{"--cluster", redis.URL(), "--node", name, "--data", filepath.Join(folder, name)}, flags...)...)
		node.Name = name
		node.AwaitReady()
		return node
	}
}

func TestClusterOpensReleasedFoldersAndRedisData(t *testing.T) {
	forEachFixture(t, "testdata/clusters", *writeClusterFixture, makeClusterFixture, func(t *testing.T, folder string) {
		_, serve := serveFixture(t, folder)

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

// The folders in testdata/heirs have the one node that was left, with a copy of the other.
func TestClusterTakesOverFromAReleasedCopy(t *testing.T) {
	forEachFixture(t, "testdata/heirs", *writeTakeoverFixture, makeTakeoverFixture, func(t *testing.T, folder string) {
		redis, serve := serveFixture(t, folder, withShortLease()...)
		// With the pulse of its earlier run removed, Redis looks as if it had never stopped.
		// Otherwise b would wait for a to come back, instead of taking it over.
		expectSame(t, "marks removed", redis.Do("EVAL", "return redis.call('HDEL', redis.call('KEYS', '*:members')[1], 'pulse')", "0"), "1")
		b := serve("b")
		awaitRetired(t, b, "a")
		takeQueue(t, b, "away", fixtureQueue)
	})
}

const fixtureQueue = 5

func makeTakeoverFixture(t *testing.T) (folder string) {
	t.Helper()
	folder = t.TempDir()
	redis, serve := serveFixture(t, folder, withShortLease()...)
	a, b := serve("a"), serve("b")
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
	redis, serve := serveFixture(t, folder, localMode)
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
