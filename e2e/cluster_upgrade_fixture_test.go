package e2e

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// Each folder in testdata/upgrades was written by a released version, named in
// HEIRMQ_TEST_COMMAND. It has a folder for each of the upgradeEndings, with the data of three
// nodes in global mode and of their Redis. They are never rewritten: a new format adds a folder.
var writeUpgradeFixture = flag.String("write-upgrade-fixture", "", "add a folder of this `name` to testdata/upgrades")

const (
	upgradeFixtures = "testdata/upgrades"
	// firstRelease had no control log.
	firstRelease = "testdata/upgrades/format-1"
	// presentRedisRelease had the Redis format that this version has.
	presentRedisRelease = "testdata/upgrades/format-3"
	// upgradeArchive is in the folder of the nodes that were killed. In the first release it is node
	// a's, and in later ones the whole cluster's.
	upgradeArchive = "a.backup"
	// Each session has so many messages queued, of so many bytes.
	upgradeQueue, upgradePayload = 5, 20
)

// upgradeEndings are the ways in which the old nodes were ended.
var upgradeEndings = map[string]func(*testing.T, *mqtttest.Cluster){
	"stopped-in-turn": func(t *testing.T, cluster *mqtttest.Cluster) {
		a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
		cluster.Stop(a)
		awaitRetired(t, c, a.Name)
		cluster.AwaitBackups()
		// One node is no majority, so nobody takes over from the second.
		cluster.Stop(b)
		cluster.Stop(c)
	},
	"stopped-in-a-takeover": func(t *testing.T, cluster *mqtttest.Cluster) {
		a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
		cluster.BeginStop(a)
		mqtttest.Eventually(t, "a takeover to begin", func() bool {
			return len(b.Stderr.Lines("taking over"))+len(c.Stderr.Lines("taking over")) > 0
		})
		cluster.BeginStop(b)
		cluster.BeginStop(c)
		for _, node := range cluster.Nodes {
			node.Succeed()
		}
	},
	"killed": func(t *testing.T, cluster *mqtttest.Cluster) {
		a := cluster.Nodes[0]
		expectCommand(t, a, "backup "+filepath.Join(filepath.Dir(a.Data), upgradeArchive), 0)
		cluster.Kill(cluster.Nodes...)
	},
}

func makeUpgradeFixture(t *testing.T, end func(*testing.T, *mqtttest.Cluster)) (folder string) {
	t.Helper()
	folder = t.TempDir()
	redis := redistest.Start(t, "--dir", folder)
	cluster := fixtureCluster(t, redis, folder, 3, withShortLease()...)
	cluster.LaunchInTurn(cluster.Nodes...)
	cluster.Admit(cluster.Nodes...)
	cluster.AwaitBackups()
	for i, node := range cluster.Nodes {
		publisher := cluster.Nodes[(i+1)%len(cluster.Nodes)].Connect(v5, "")
		for _, qos := range []byte{1, 2} {
			id := upgradeSession(node.Name, qos)
			node.Connect(v5, id, mqtttest.Persistent).Subscribe(qos, id).Disconnect()
			for number := range upgradeQueue {
				publisher.Publish(id, numbered(number, upgradePayload), qos)
			}
		}
		publisher.Retain("kept/"+node.Name, node.Name, 1)
		publisher.Disconnect()
	}
	callAPI(t, &cluster.Nodes[1].Endpoints, http.MethodPost, "tags", twoRegions)
	callAPI(t, &cluster.Nodes[2].Endpoints, http.MethodPost, "bans", `{"client":"outlaw"}`)
	cluster.Running().Settle()
	end(t, cluster)
	redis.Do("SAVE")
	return folder
}

func upgradeSession(node string, qos byte) string { return fmt.Sprintf("qos%d-%s", qos, node) }

// forEachRelease runs a test on each folder of testdata/upgrades, which it must not change.
func forEachRelease(t *testing.T, test func(t *testing.T, release string)) {
	t.Parallel()
	releases, err := os.ReadDir(upgradeFixtures)
	if err != nil || len(releases) == 0 {
		t.Fatalf("no folders to open: %v", err)
	}
	for _, release := range releases {
		t.Run(release.Name(), func(t *testing.T) { test(t, filepath.Join(upgradeFixtures, release.Name())) })
	}
}

// addUpgradeFixture does what -write-upgrade-fixture asks for.
func addUpgradeFixture(t *testing.T) {
	t.Helper()
	if *writeUpgradeFixture == "" {
		return
	}
	for name, end := range upgradeEndings {
		mqtttest.Check(t, os.CopyFS(filepath.Join(upgradeFixtures, *writeUpgradeFixture, name), os.DirFS(makeUpgradeFixture(t, end))))
	}
}
