package e2e

import (
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestClusterMinCopiesLetsANodeGoOnWithEnough(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		nodes int
		flags []string
	}{
		"two of three by default": {3, nil},
		"one of two by default":   {2, nil},
		"one of two if asked":     {2, []string{"--min-copies", "1"}},
		"three of four":           {4, []string{"--min-copies", "3"}},
	} {
		t.Run(name, func(t *testing.T) {
			cluster := serveBackedUp(t, test.nodes, test.flags...)
			a, b := cluster.Nodes[0], cluster.Nodes[1]
			cluster.Kill(b)
			awaitRetired(t, a, "b")
			cluster.AwaitBackups()
			leaveQueues(a)
			takeQueues(t, a, a)
		})
	}
}

func TestClusterMinCopiesRefusesPublishesWithTooFew(t *testing.T) {
	t.Parallel()
	for copies, nodes := range map[string]int{"2": 2, "3": 3} {
		t.Run(copies, func(t *testing.T) {
			cluster := serveBackedUp(t, nodes, "--min-copies", copies)
			a, b := cluster.Nodes[0], cluster.Nodes[1]
			leaveQueues(a, b)
			a.Connect(v5, "witness", mqtttest.Persistent).Subscribe(1, "witness").Disconnect()
			publisher := a.Connect(v5, "")
			cluster.Kill(b)

			// The refusal must come, by a reason code or by the end of the connection.
			publisher.Send(&packets.Publish{Topic: "witness", QoS: 1, PacketID: publisher.NextID()})
			switch answer := publisher.Next().(type) {
			case nil, *packets.Disconnect:
			case *packets.Puback:
				expectSame(t, "the reason code", answer.ReasonCode, packets.PubackQuotaExceeded)
			default:
				t.Fatalf("got %v; want a refusal", answer)
			}

			cluster.Restart(b)
			cluster.AwaitBackups()
			a.Connect(v5, "").Publish("witness", "with enough again", 1)
			takeAmongOthers(t, b, "witness", []string{"with enough again"})
			takeQueues(t, a, a, b)
		})
	}
}

func TestClusterWithTooFewCopiesAnswersEveryClient(t *testing.T) {
	cluster := serveBackedUp(t, 3, "--min-copies", "3")
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	b.Connect(v5, "away", mqtttest.Persistent).Subscribe(1, "jobs").Disconnect()
	publisher := a.Connect(v5, "")
	c.Freeze()
	// The message for b now waits for a commit, and every barrier behind it.
	publisher.Send(&packets.Publish{Topic: "jobs", QoS: 1, PacketID: publisher.NextID()})
	awaitLog(t, a, "refusing the messages that need storing")
	expectConnack(t, a.Dial(v5), packets.ConnackServerUnavailable, "away", mqtttest.Persistent)
	awaitLog(t, a, "refusing connection", "client=away", "min-copies")
	late := a.Connect(v5, "late")
	late.Send(&packets.Subscribe{PacketID: late.NextID(), Subscriptions: []packets.SubOptions{{Topic: "jobs"}}})
	late.ExpectClose()
	awaitLog(t, a, "closing connection", "client=late", "min-copies")
	expectCommand(t, a, "cluster remove c", 0)
}

func TestClusterRefusesTheClientsOfANodeWhileEveryCopyOfItIsDown(t *testing.T) {
	cluster, redis := serveNodes(t, 2, withShortLease()...)
	cluster.AwaitBackups()
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	leaveQueues(a)
	a.Connect(v5, "publisher")
	observer := cluster.Join(localMode, "--backup-capacity", "0")
	joinVoters(cluster, 2)
	cluster.Kill(a, b)
	awaitDown(t, observer, "a")
	awaitDown(t, observer, "b")
	expectConnack(t, observer.Dial(v5), packets.ConnackServerUnavailable, "publisher")
	expectConnack(t, observer.Dial(v5), packets.ConnackServerUnavailable, "of-a", mqtttest.Persistent)
	observer.Connect(v5, "stranger").Publish("of-a", numbered(fieldQueue, queuedBytes), 1)

	// Now nobody can tell whose a client id is.
	redis.Do("FLUSHALL")
	awaitUnready(t, observer)
	expectConnack(t, observer.Dial(v5), packets.ConnackServerUnavailable, "of-a", mqtttest.Persistent)
	expectCommand(t, observer, "cluster status", 1, "waiting for nodes a and b")

	cluster.Restart(a, b)
	awaitSessionServed(t, observer, "of-a")
	takeQueue(t, observer, "of-a", fieldQueue+1)
}

func TestClusterRecoveryOfEmptyFoldersSaysThatAllIsLost(t *testing.T) {
	cluster := serveBackedUp(t, 3)
	cluster.Destroy(cluster.Nodes...)
	cluster.LaunchInTurn(cluster.Nodes...)
	a := cluster.Nodes[0]
	awaitLog(t, a, "level=WARN", "heirmq cluster recover")
	expectCommand(t, a, "cluster recover", 0, "All sessions are lost of:", "its old folder is given up")
}

func TestClusterMinCopiesOfThreeSurviveTwoLostDisks(t *testing.T) {
	cluster := serveBackedUp(t, 5, "--min-copies", "3")
	leaveQueues(cluster.Nodes...)
	cluster.Destroy(cluster.Nodes[:2]...)
	takeQueues(t, cluster.Nodes[2], cluster.Nodes...)
}
