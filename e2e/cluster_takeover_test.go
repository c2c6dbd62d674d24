package e2e

import (
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestClusterTakeoverPublishesEachWillOnce(t *testing.T) {
	cluster := serveBackedUp(t, 3)
	lost, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	mourner := b.Connect(v5, "mourner").Subscribe(2, "wills/+")
	lost.Connect(v5, "polite", mqtttest.Will("wills/polite", "gone", 1)).Disconnect()
	lost.Connect(v5, "lasting", mqtttest.Persistent, mqtttest.Will("wills/lasting", "gone", 2))
	lost.Connect(v5, "delayed", mqtttest.Persistent, mqtttest.Will("wills/delayed", "gone", 1), mqtttest.WillDelay(1))
	lost.Connect(v311, "clean", mqtttest.Will("wills/clean", "gone", 0))
	cluster.Destroy(lost)

	seen := map[string]int{}
	for range 3 {
		m := mourner.Receive()
		mourner.Ack(m)
		seen[m.Topic]++
	}
	expectSame(t, "the wills", seen, map[string]int{"wills/lasting": 1, "wills/delayed": 1, "wills/clean": 1})
	awaitRetired(t, c, "a")
	cluster.Running().Settle()
	mourner.ExpectNothing()
}

func TestClusterTakeoverPublishesAWillBeforeItsClientIsBack(t *testing.T) {
	cluster := serveBackedUp(t, 2)
	lost, survivor := cluster.Nodes[0], cluster.Nodes[1]
	watcher := survivor.Connect(v5, "watcher").Subscribe(1, "state")
	lost.Connect(v5, "device", mqtttest.Will("state", "offline", 1))
	cluster.Destroy(lost)
	survivor.Connect(v5, "device").Publish("state", "online", 1)
	watcher.Take("state", "offline")
	watcher.Take("state", "online")
}

func TestClusterTakeoverRepeatsNoWillOfAClientThatHasLeft(t *testing.T) {
	cluster := serveBackedUp(t, 2)
	lost, survivor := cluster.Nodes[0], cluster.Nodes[1]
	watcher := survivor.Connect(v5, "watcher").Subscribe(1, "state")
	lost.Connect(v5, "device", mqtttest.Will("state", "offline", 0))
	survivor.Connect(v5, "device")
	watcher.Take("state", "offline")
	cluster.Destroy(lost)
	awaitRetired(t, survivor, "a")
	watcher.ExpectNothing()
}

func TestClusterTakeoverKeepsCollectingAndResumesAnywhere(t *testing.T) {
	cluster := serveBackedUp(t, 3, "--backups", "1")
	lost, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	callAPI(t, &lost.Endpoints, http.MethodPost, "tags", twoRegions)
	ids := map[string]*mqtttest.Server{"to-b": b, "to-c": c}
	for id := range ids {
		lost.Connect(v5, id, mqtttest.Persistent).Subscribe(2, "t")
	}
	lost.Connect(v5, "").Retain("kept", "v2", 1)
	sender := lost.Connect(v5, "sender", mqtttest.Persistent)
	first := &packets.Publish{Topic: "t", Payload: []byte(numbered(0, 2)), QoS: 2, PacketID: 9}
	sender.Send(first)
	mqtttest.Expect[*packets.Pubrec](sender)
	publisher := b.Connect(v5, "publisher")
	cluster.Destroy(lost)

	// The promoted replica knows the packet id, so the repeat is not routed.
	sender, first.Duplicate = expectSessionPresent(t, c.Connect(v5, "sender", mqtttest.Persistent), true), true
	sender.Send(first)
	mqtttest.Expect[*packets.Pubrec](sender)
	const count = 40
	for i := 1; i < count; i++ {
		if i == count/2 {
			awaitRetired(t, b, "a")
		}
		publisher.Publish("t", numbered(i, 2), byte(1+i%2))
	}
	for id, node := range ids {
		subscriber := expectSessionPresent(t, node.Connect(v5, id, mqtttest.Persistent), true)
		takeNumbered(subscriber, "t", 0, count, 2)
		subscriber.Subscribe(1, "kept").Take("kept", "v2")
	}
	awaitStored(t, &c.Endpoints, "/api/v1/clients/w1/tags", "north")
}

func TestClusterTakeoverHandsALostNodesClientsToTheirSuccessors(t *testing.T) {
	cluster := serveBackedUp(t, 3)
	lost, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	lost.Connect(v5, "neighbour").Subscribe(1, "$heir/standby", "jobs")
	spare := c.Connect(v5, "spare").Subscribe(1, "$heir/standby", "jobs")
	worker := lost.Connect(v5, "worker").Subscribe(1, "$heir/successor/neighbour,spare", "jobs")
	publisher := b.Connect(v5, "publisher")
	publisher.Publish("jobs", "unacknowledged", 1)
	worker.ExpectMessage("jobs", "unacknowledged")
	cluster.Destroy(lost)
	publisher.Publish("jobs", "meanwhile", 1)
	for _, payload := range []string{"unacknowledged", "meanwhile"} {
		expectSame(t, "heir-for", spare.Take("jobs", payload).User("heir-for"), "worker")
	}
	awaitRetired(t, b, "a")
	publisher.Publish("jobs", "after", 1)
	spare.Take("jobs", "after")
}

func TestClusterTakeoverCountsWhatItDrops(t *testing.T) {
	cluster := serveBackedUp(t, 2)
	lost, survivor := cluster.Nodes[0], cluster.Nodes[1]
	lost.Connect(v5, "clean").Subscribe(1, "t")
	publisher := survivor.Connect(v5, "publisher")
	cluster.Destroy(lost)
	fill(publisher, "t", 3, 1)
	awaitRetired(t, survivor, "a")
	awaitStored(t, &survivor.Endpoints, "/metrics", `heirmq_messages_dropped_total{reason="session_ended"} 3`)
}

func TestClusterTakeoverLetsTheOldNodeComeBack(t *testing.T) {
	t.Parallel()
	for name, lose := range map[string]func(*mqtttest.Cluster, *mqtttest.Server, string){
		"with its folder":   func(c *mqtttest.Cluster, node *mqtttest.Server, _ string) { c.Kill(node) },
		"with an older one": func(c *mqtttest.Cluster, node *mqtttest.Server, older string) { c.Kill(node); node.Data = older },
		"with none":         func(c *mqtttest.Cluster, node *mqtttest.Server, _ string) { c.Destroy(node) },
	} {
		t.Run(name, func(t *testing.T) {
			cluster, _ := serveNodes(t, 1, withShortLease()...)
			a, older := cluster.Nodes[0], t.TempDir()
			a.Connect(v5, "ended", mqtttest.Persistent).Disconnect()
			cluster.Stop(a)
			mqtttest.Check(t, os.CopyFS(older, os.DirFS(a.Data)))
			cluster.Restart(a)
			b := cluster.Join()
			cluster.AwaitBackups()
			a.Connect(v5, "ended").Disconnect()
			leaveQueue(a, "away", 20)
			a.Connect(v5, "").Retain("kept", "v", 1)

			lose(cluster, a, older)
			cluster.Restart(a) // before its lease has ended
			expectRouting(callers(a, b))
			takeQueue(t, a, "away", 20)
			expectSessionPresent(t, a.Connect(v5, "ended", mqtttest.Persistent), false).Subscribe(1, "kept").Take("kept", "v")
			cluster.AwaitBackups()
		})
	}
}

func TestClusterTakeoverOutlivesThePromotedReplica(t *testing.T) {
	for name, restarted := range map[string]int{"that was running": 0, "that was down too": 2} {
		t.Run(name, func(t *testing.T) {
			cluster := serveBackedUp(t, 3, "--min-copies", "1")
			joinVoters(cluster, 2)
			lost := cluster.Nodes[0]
			const sessions, each = 8, 500
			for i := range sessions {
				leaveQueue(lost, fmt.Sprint("away-", i), each)
			}
			lost.Connect(v5, "last", mqtttest.Persistent) // so that both copies have every commit
			cluster.Destroy(lost)
			cluster.Restart(cluster.Nodes[1 : 1+restarted]...)
			promoted, last := cluster.Nodes[1], cluster.Nodes[2]
			mqtttest.Eventually(t, "a takeover", func() bool {
				promoted, last = last, promoted
				return len(promoted.Stderr.Lines("serving the sessions of a node that is down")) > 0
			})
			cluster.Destroy(promoted)
			awaitRetired(t, last, "a")
			for i := range sessions {
				takeQueue(t, last, fmt.Sprint("away-", i), each)
			}
		})
	}
}

func TestClusterTakeoverEndsWithoutANodeThatNeverKnewTheLostOne(t *testing.T) {
	cluster, _ := serveNodes(t, 1, append(withShortLease(), "--min-copies", "1")...)
	joinVoters(cluster, 2)
	cluster.Stop(cluster.Join(localMode))
	survivor, lost := cluster.Nodes[0], cluster.Join()
	cluster.AwaitBackups()
	leaveQueue(lost, "away", 10)
	cluster.Destroy(lost)
	awaitRetired(t, survivor, lost.Name)
	takeQueue(t, survivor, "away", 10)
}
