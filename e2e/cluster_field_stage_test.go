package e2e

import (
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
	"github.com/heirmq/heirmq/internal/testkit/workload"
)

// A proxiedCluster has a short lease, and a proxy between each node and Redis.
type proxiedCluster struct {
	*mqtttest.Cluster
	redis   *redistest.Server
	proxies map[*mqtttest.Server]*redistest.Proxy
}

// serveProxied starts a parallel test, and returns once every backup is in place.
func serveProxied(t *testing.T, count int) proxiedCluster {
	t.Helper()
	cluster, redis := serveNodes(t, 0, append(withShortLease(), "--expect-nodes", strconv.Itoa(count))...)
	proxies := make(map[*mqtttest.Server]*redistest.Proxy)
	for range count {
		proxy := redis.Proxy()
		proxies[cluster.Add("--cluster", proxy.URL())] = proxy
	}
	cluster.Restart(cluster.Nodes...)
	cluster.AwaitBackups()
	return proxiedCluster{cluster, redis, proxies}
}

// lead sends a node to another Redis server.
func (c proxiedCluster) lead(node *mqtttest.Server, to *redistest.Server) {
	c.proxies[node].Redirect(to)
	c.proxies[node].Cut()
}

const fieldQueue = 20

// leaveQueues leaves a session with a queue on each node, and takeQueues finds them all through one.
func leaveQueues(nodes ...*mqtttest.Server) {
	for _, node := range nodes {
		leaveQueue(node, "of-"+node.Name, fieldQueue)
	}
}

func takeQueues(t *testing.T, through *mqtttest.Server, nodes ...*mqtttest.Server) {
	t.Helper()
	for _, node := range nodes {
		awaitSessionServed(t, through, "of-"+node.Name)
		takeQueue(t, through, "of-"+node.Name, fieldQueue)
	}
}

// answerTo sends a packet to a node that may be in trouble, and returns the first that comes
// back in time, or nil. The client is of no further use.
func answerTo(c *mqtttest.Client, p packets.Packet, patience time.Duration) packets.Packet {
	defer c.Close()
	_ = c.Conn.SetDeadline(time.Now().Add(patience))
	_, _ = c.Conn.Write(v5.Encode(p)) // The node may have closed the connection.
	answer, err := packets.ReadPacket(c.Conn)
	if err != nil {
		return nil
	}
	return answer.Content
}

// isServed reports whether a node accepts a persistent client within two leases. If it does, it must
// have the client's session.
func isServed(t *testing.T, node *mqtttest.Server, id string) bool {
	t.Helper()
	connack, answered := answerTo(node.Dial(v5), v5.Hello(id, mqtttest.Persistent), 2*shortLease).(*packets.Connack)
	if !answered || connack.ReasonCode != packets.ConnackSuccess {
		return false
	}
	expectSame(t, "Session Present of "+id+" at "+node.Name, connack.SessionPresent, true)
	return true
}

func awaitSessionServed(t *testing.T, node *mqtttest.Server, id string) {
	t.Helper()
	defer func() {
		if t.Failed() {
			for _, route := range []string{"cluster", "clients/" + id} {
				_, answer := node.Request(http.MethodGet, "/api/v1/"+route, "")
				t.Logf("%s: %s", route, answer)
			}
		}
	}()
	mqtttest.Eventually(t, node.Name+" to serve "+id, func() bool { return isServed(t, node, id) })
}

// isAcknowledged reports whether a message to "witness" at QoS 1 is accepted within two leases. It
// closes the publisher.
func isAcknowledged(publisher *mqtttest.Client, payload string) bool {
	message := &packets.Publish{Topic: "witness", Payload: []byte(payload), QoS: 1, PacketID: publisher.NextID()}
	puback, answered := answerTo(publisher, message, 2*shortLease).(*packets.Puback)
	return answered && puback.ReasonCode < packets.PubackUnspecifiedError
}

// takeAmongOthers expects a session to get the acknowledged payloads. Those that were refused may come too.
func takeAmongOthers(t *testing.T, node *mqtttest.Server, id string, acknowledged []string) {
	t.Helper()
	awaitSessionServed(t, node, id)
	c := node.Connect(v5, id, mqtttest.Persistent)
	for owed := slices.Clone(acknowledged); len(owed) > 0; {
		m := c.Receive()
		c.Ack(m)
		owed = slices.DeleteFunc(owed, func(payload string) bool { return payload == m.Text() })
	}
}

// recoverUnlessReady runs "cluster recover --yes" if a node does not get ready by itself. It is for
// tests in which the timing decides whether the majority is gone.
func recoverUnlessReady(t *testing.T, node *mqtttest.Server) {
	t.Helper()
	due := time.Now().Add(3 * shortLease)
	mqtttest.Eventually(t, node.Name+" to be ready", func() bool {
		status, _ := node.Request(http.MethodGet, "/readyz", "")
		if status != http.StatusOK && time.Now().After(due) {
			expectCommand(t, node, "cluster recover --yes", 0)
			due = time.Now().Add(mqtttest.Patience)
		}
		return status == http.StatusOK
	})
}

// roamThroughRefusals is roam for a cluster that will have too few copies for a while.
func roamThroughRefusals(t *testing.T, cluster *mqtttest.Cluster) *roamingLoad {
	t.Helper()
	options := workload.Options{Refusals: true, Pause: 5 * time.Millisecond, Patience: 2 * shortLease}
	return roamWith(t, cluster, options.New(0))
}

// expectNobodyAccepted has a node turn away even a clean client, or keep it waiting for a lease.
func expectNobodyAccepted(t *testing.T, node *mqtttest.Server, id string) {
	t.Helper()
	connack, answered := answerTo(node.Dial(v5), v5.Hello(id), shortLease).(*packets.Connack)
	if answered && connack.ReasonCode == packets.ConnackSuccess {
		t.Fatalf("%s has accepted %s", node.Name, id)
	}
}
