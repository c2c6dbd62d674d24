package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// openUpgrade starts a parallel test with a Redis and three nodes, not yet started, on a copy of a fixture.
func openUpgrade(t *testing.T, fixture string, emptyRedis bool) *mqtttest.Cluster {
	t.Helper()
	t.Parallel()
	folder := copyOfFolder(t, fixture)
	if emptyRedis {
		mqtttest.Check(t, os.Remove(filepath.Join(folder, "dump.rdb")))
	}
	return fixtureCluster(t, redistest.Start(t, "--dir", folder), folder, 3, withShortLease()...)
}

// expectUpgraded finds the shared tables on every running node, and takes the queues that the
// named old nodes had.
func expectUpgraded(t *testing.T, cluster *mqtttest.Cluster, oldNodes ...string) {
	t.Helper()
	expectOldData(t, cluster.Running(), oldNodes...)
}

func expectOldData(t *testing.T, running *mqtttest.Endpoints, oldNodes ...string) {
	t.Helper()
	for _, node := range running.Nodes() {
		expectConnack(t, node.Dial(v5), packets.ConnackBanned, "outlaw")
		expectWords(t, callAPI(t, node, http.MethodGet, "clients/w1/tags", ""), "north")
		reader := node.Connect(v5, "")
		for _, name := range []string{"a", "b", "c"} {
			reader.Subscribe(1, "kept/"+name).Take("kept/"+name, name)
		}
	}
	publisher := running.Connect(v5, "")
	for _, name := range oldNodes {
		for _, qos := range []byte{1, 2} {
			// A new message shows that the subscription is there, and that nothing comes twice before it.
			id := upgradeSession(name, qos)
			c := expectSessionPresent(t, running.Connect(v5, id, mqtttest.Persistent), true)
			publisher.Publish(id, numbered(upgradeQueue, upgradePayload), qos)
			for number := range upgradeQueue + 1 {
				expectSame(t, "the QoS", c.Take(id, numbered(number, upgradePayload)).QoS, qos)
			}
			c.ExpectNothing()
		}
	}
}

func TestClusterUpgradeFindsEverythingOnce(t *testing.T) {
	addUpgradeFixture(t)
	// Between them, the two kinds of Redis see the nodes start in every order.
	starts := []struct {
		order      string
		emptyRedis bool
	}{{"abc", false}, {"bca", false}, {"cab", false}, {"acb", true}, {"bac", true}, {"cba", true}}
	forEachRelease(t, func(t *testing.T, release string) {
		starts := starts
		if release != firstRelease { // Its control log has the shards, so none depends on who comes first.
			starts = starts[2:4]
		}
		for i, ending := range slices.Sorted(maps.Keys(upgradeEndings)) {
			starts := starts
			if release == presentRedisRelease { // To Redis this is a restart, so each ending has one kind, in turn.
				starts = starts[i%2:][:1]
			}
			for _, start := range starts {
				t.Run(fmt.Sprintf("%s,%s,empty-redis=%t", ending, start.order, start.emptyRedis), func(t *testing.T) {
					cluster := openUpgrade(t, filepath.Join(release, ending), start.emptyRedis)
					for _, name := range start.order {
						cluster.LaunchInTurn(cluster.Nodes[name-'a'])
					}
					cluster.Admit(cluster.Nodes...)
					expectUpgraded(t, cluster, "a", "b", "c")
					cluster.AwaitBackups()
				})
			}
		}
	})
}

func TestClusterUpgradeWaitsForEveryOldNodeOrItsRemoval(t *testing.T) {
	cluster := openUpgrade(t, filepath.Join(firstRelease, "killed"), true)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	cluster.LaunchInTurn(a, b)
	expectUnready(t, 3*shortLease, a, b)
	giveUpNode(t, a, "c")
	cluster.Admit(a, b)
	expectUpgraded(t, cluster, "a", "b", "c")
}

func restoreOldArchive(t *testing.T, cluster *mqtttest.Cluster) {
	t.Helper()
	a := cluster.Nodes[0]
	a.Data = filepath.Join(t.TempDir(), "restored")
	mqtttest.RunCommand(t, mqtttest.Command(t, "restore", filepath.Join(firstRelease, "killed", upgradeArchive), "--data", a.Data)).Succeed()
}

func TestClusterUpgradeOpensANodesArchiveBesideTheOtherFolders(t *testing.T) {
	t.Parallel()
	for _, emptyRedis := range []bool{false, true} {
		t.Run(fmt.Sprint("empty-redis=", emptyRedis), func(t *testing.T) {
			cluster := openUpgrade(t, filepath.Join(firstRelease, "killed"), emptyRedis)
			restoreOldArchive(t, cluster)
			cluster.Restart(cluster.Nodes...)
			expectUpgraded(t, cluster, "a", "b", "c")
		})
	}
}

func TestClusterUpgradeOpensANodesArchiveWhenAllElseIsLost(t *testing.T) {
	cluster := openUpgrade(t, filepath.Join(firstRelease, "killed"), true)
	restoreOldArchive(t, cluster)
	a := cluster.Nodes[0]
	cluster.LaunchInTurn(a)
	giveUpNode(t, a, "b")
	giveUpNode(t, a, "c")
	cluster.Admit(a)
	expectUpgraded(t, cluster, "a")
}

func TestClusterUpgradeRestoresAClustersArchive(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release string) {
		if release != firstRelease { // Its archive is of one node.
			alone := serveArchive(t, filepath.Join(release, "killed", upgradeArchive))
			expectOldData(t, &alone.Endpoints, "a", "b", "c")
		}
	})
}

func TestClusterUpgradeLetsNoNewNodeFoundAClusterAndLeavesNoOldStream(t *testing.T) {
	t.Parallel()
	folder := copyOfFolder(t, filepath.Join(upgradeFixtures, "format-2", "killed"))
	redis := redistest.Start(t, "--dir", folder)
	oldStreams := func() string { return redis.Do("KEYS", "*:v2:control:*") + redis.Do("KEYS", "*:v2:inbox:*") }
	expectWords(t, oldStreams(), "control", "inbox")
	cluster := fixtureCluster(t, redis, folder, 4, withShortLease()...)
	cluster.LaunchInTurn(cluster.Nodes[3])
	expectUnready(t, 2*shortLease, cluster.Nodes[3])
	cluster.LaunchInTurn(cluster.Nodes[:3]...)
	cluster.Admit(cluster.Nodes...)
	expectUpgraded(t, cluster, "a", "b", "c")
	mqtttest.Eventually(t, "the old streams to be deleted", func() bool { return !strings.Contains(oldStreams(), "heirmq") })
}

func TestClusterRefusesToStartBesideARunningOldNode(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	// This is how a node of the first format tells all other formats that it is running.
	const renew = `local time = redis.call('TIME')
		local note = { format = 1, name = 'veteran', renewed = time[1] * 1000 + math.floor(time[2] / 1000), lease = 3000 }
		return redis.call('SET', KEYS[1], cjson.encode(note), 'PX', note.lease)`
	renewal := []string{"EVAL", renew, "1", "heirmq:{plant}:format"}
	redis.Do(renewal...)
	var renewing sync.WaitGroup
	t.Cleanup(renewing.Wait)
	renewing.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(shortLease / 10) {
			if _, err := redis.Try(renewal...); err != nil {
				t.Error(err)
			}
		}
	})

	refusal := mqtttest.Refuse(t, append(withShortLease(), "--cluster", redis.URL(), "--cluster-name", "plant", "--node", "novice")...)
	expectWords(t, strings.ToLower(refusal), "veteran", "stop")
	expectWords(t, redis.Do("GET", "heirmq:{plant}:format"), "veteran")
}
