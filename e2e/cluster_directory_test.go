//go:build unix

package e2e

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// listedIDs returns the client ids in the directory.
func listedIDs(redis *redistest.Server) (ids []string) {
	for _, key := range redis.List("KEYS", "*:directory:*") {
		for _, field := range redis.List("HKEYS", key) {
			if id, found := strings.CutPrefix(field, "c"); found {
				ids = append(ids, id)
			}
		}
	}
	slices.Sort(ids)
	return ids
}

func awaitListed(t *testing.T, redis *redistest.Server, ids ...string) {
	t.Helper()
	mqtttest.Eventually(t, fmt.Sprint("the directory to have only ", ids), func() bool { return slices.Equal(listedIDs(redis), ids) })
}

func awaitNoNames(t *testing.T, nodes ...*mqtttest.Server) {
	t.Helper()
	for _, node := range nodes {
		expectMetrics(t, node, map[string]int{"remote_sessions": 0})
	}
}

func TestClusterNodesHoldRoutesAndOnlyTheSessionsThatNeedNames(t *testing.T) {
	cluster, redis := serveNodes(t, 3)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	clean := a.Connect(v5, "clean").Subscribe(1, "all", "own/clean")
	a.Connect(v5, "kept", mqtttest.Persistent).Subscribe(2, "all").Disconnect()
	expectMetrics(t, a, map[string]int{"routes": 2})
	awaitNoNames(t, b, c)

	clean.Subscribe(1, "$share/g/jobs")
	expectMetrics(t, b, map[string]int{"remote_sessions": 1})
	publisher := c.Connect(v5, "publisher")
	publisher.Publish("all", "while named", 2)
	clean.Take("all", "while named")
	clean.Unsubscribe("$share/g/jobs")
	kept := b.Connect(v5, "kept", mqtttest.Persistent)
	kept.Take("all", "while named")

	awaitNoNames(t, a, b, c)
	publisher.Publish("all", "plain again", 2)
	for _, client := range []*mqtttest.Client{clean, kept} {
		client.Take("all", "plain again")
		client.ExpectNothing()
		client.Disconnect()
	}
	publisher.Disconnect()
	expectMetrics(t, a, map[string]int{"routes": 0})
	awaitListed(t, redis, "kept")
}

func TestClusterRefillsTheDirectoryBeforeItAnswersAConnect(t *testing.T) {
	cluster, redis := serveNodes(t, 3)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	online := a.Connect(v5, "online")
	for round, to := range []*mqtttest.Server{b, c} {
		leaveQueue(a, fmt.Sprint("away", round), 3)
		redis.Do("UNLINK", redis.List("KEYS", "*:directory:*")[0])
		takeQueue(t, to, fmt.Sprint("away", round), 3)
		next := to.Connect(v5, "online")
		online.ExpectDisconnect(packets.DisconnectSessionTakenOver)
		online = next
	}
}

func TestClusterClearsALostNodeOutOfTheDirectory(t *testing.T) {
	cluster, redis := serveNodes(t, 3, withShortLease()...)
	cluster.AwaitBackups()
	a, c := cluster.Nodes[0], cluster.Nodes[2]
	c.Connect(v5, "clean")
	c.Connect(v5, "kept", mqtttest.Persistent).Subscribe(1, "t")
	cluster.Destroy(c)
	awaitRetired(t, a, "c")
	awaitListed(t, redis, "kept")
	awaitNoNames(t, a, cluster.Nodes[1])
}

// With so long a lease, whatever waits for the frozen node does not end within the test.
func TestClusterServesOtherClientsWhileANodeIsFrozen(t *testing.T) {
	cluster, _ := serveNodes(t, 4, "--lease", "1m")
	cluster.AwaitBackups()
	a, b, frozen := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[3]
	behind := frozen.Connect(v5, "behind", mqtttest.Persistent).Subscribe(2, "order")
	stale := frozen.Connect(v5, "stale")
	frozen.Freeze()

	clean := a.Connect(v5, "clean").Subscribe(1, "news")
	kept := b.Connect(v5, "kept", mqtttest.Persistent).Subscribe(1, "news")
	const hops = 6
	for hop := range hops {
		cluster.Nodes[hop%3].Connect(v5, "roamer").Publish("order", numbered(hop, 1), byte(1+hop%2))
	}

	// The node has not heard of the subscriptions when it reads this.
	stale.Send(&packets.Publish{Topic: "news", Payload: []byte("after the SUBACKs"), QoS: 1, PacketID: stale.NextID()})
	frozen.Thaw()
	clean.Take("news", "after the SUBACKs")
	kept.Take("news", "after the SUBACKs")
	for hop := range hops {
		behind.Take("order", numbered(hop, 1))
	}
}

func TestClusterIgnoresAConnectThatItsClientGaveUpOnAFrozenNode(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only the event loops can tell that a client has hung up")
	}
	cluster, _ := serveNodes(t, 3, "--lease", "1m")
	cluster.AwaitBackups()
	a, frozen := cluster.Nodes[0], cluster.Nodes[2]
	frozen.Freeze()
	impatient := frozen.Dial(v5)
	impatient.Send(v5.Hello("meter"))
	impatient.Close()
	leaveQueue(a, "meter", 3)

	frozen.Thaw()
	frozen.Connect(v5, "behind it").Subscribe(1, "t")
	takeQueue(t, a, "meter", 3)
}

func TestClusterGivesASubscriberTheRetainedMessageThatItsReplayHasMissed(t *testing.T) {
	cluster, redis := serveNodes(t, 3, "--lease", "1m")
	cluster.AwaitBackups()
	link := redis.Proxy()
	cutOff := cluster.Join("--cluster", link.URL(), localMode, "--backup-capacity", "0")
	publisher := cutOff.Connect(v5, "publisher")
	publisher.Retain("state", "old", 1)
	a := cluster.Nodes[0]
	a.Connect(v5, "first").Subscribe(0, "state").Take("state", "old")

	link.Block()
	publisher.Retain("state", "new", 0)
	publisher.Ping()
	late := a.Connect(v5, "late").Subscribe(0, "state")
	late.Take("state", "old")
	link.Unblock()
	late.Take("state", "new")
	late.ExpectNothing()
}
