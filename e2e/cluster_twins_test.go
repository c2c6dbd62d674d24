package e2e

import (
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const (
	twinID       = "twin"
	mergeLogged  = "merging two sessions"
	sessionCount = "heirmq_sessions"
)

// leaveTwin leaves a session with a backlog on a topic of its own. Every such session is
// also subscribed to "both".
func leaveTwin(node *mqtttest.Server, topic string, count int, options ...mqtttest.Option) {
	node.Connect(v5, twinID, append(options, mqtttest.Persistent)...).Subscribe(2, topic, "both").Disconnect()
	publisher := node.Connect(v5, "")
	fill(publisher, topic, count, queuedBytes)
	publisher.Disconnect()
}

// addFolder returns a node that has not been started, with the folder of a standalone broker.
func addFolder(t *testing.T, cluster *mqtttest.Cluster, use func(alone *mqtttest.Server)) *mqtttest.Server {
	t.Helper()
	node := cluster.Add()
	alone := mqtttest.Serve(t, "--data", node.Data)
	use(alone)
	alone.Terminate()
	return node
}

func resumeTwin(t *testing.T, node *mqtttest.Server, options ...mqtttest.Option) *mqtttest.Client {
	t.Helper()
	return expectSessionPresent(t, node.Connect(v5, twinID, append(options, mqtttest.Persistent)...), true)
}

// expectSubscribed has a message on each topic come once.
func expectSubscribed(c *mqtttest.Client, node *mqtttest.Server, topics ...string) {
	publisher := node.Connect(v5, "")
	for _, topic := range topics {
		publisher.Publish(topic, "new", 2)
		c.Take(topic, "new")
	}
	publisher.Disconnect()
	c.ExpectNothing()
}

func awaitAnyLog(t *testing.T, cluster *mqtttest.Cluster, words ...string) {
	t.Helper()
	mqtttest.Eventually(t, fmt.Sprintf("a log to say %q", words), func() bool {
		for _, node := range cluster.Nodes {
			if len(node.Stderr.Lines(words...)) > 0 {
				return true
			}
		}
		return false
	})
}

// sumMetric adds up a metric of the nodes.
func sumMetric(t *testing.T, cluster *mqtttest.Cluster, name string) (sum int) {
	t.Helper()
	for _, node := range cluster.Nodes {
		sum += metricOf(t, &node.Endpoints, name)
	}
	return sum
}

func TestClusterMergesSessionsOfOneClientID(t *testing.T) {
	for resumesAt := range 3 {
		t.Run(fmt.Sprint("resumed at node ", resumesAt), func(t *testing.T) {
			cluster, _ := serveNodes(t, 2)
			leaveTwin(cluster.Nodes[0], "cluster", 700)
			cluster.Restart(addFolder(t, cluster, func(alone *mqtttest.Server) { leaveTwin(alone, "folder", 900) }))

			publisher := cluster.Nodes[1].Connect(v5, "")
			publisher.Publish("both", "meanwhile", 2)
			publisher.Disconnect()
			c := resumeTwin(t, cluster.Nodes[resumesAt])
			takeNumbered(c, "cluster", 0, 700, queuedBytes)
			takeNumbered(c, "folder", 0, 900, queuedBytes)
			c.Take("both", "meanwhile")
			expectSubscribed(c, cluster.Nodes[1], "cluster", "folder", "both")
			mqtttest.Eventually(t, "one session to be left", func() bool { return sumMetric(t, cluster, sessionCount) == 1 })
		})
	}
}

// The merge must last until the node is killed. Under the race detector, a few pages are enough for that.
func TestClusterMergesSessionsWhicheverNodeDies(t *testing.T) { killDuringMerges(t, 1000) }

func TestClusterMergesLongQueuesWhicheverNodeDies(t *testing.T) { killDuringMerges(t, 4000) }

func killDuringMerges(t *testing.T, count int) {
	for _, mode := range []string{"local", "global"} {
		for _, step := range []string{"joined the cluster", mergeLogged} {
			for _, victim := range []int{0, 2} {
				t.Run(fmt.Sprintf("%s, node %d after %s", mode, victim, step), func(t *testing.T) {
					cluster, _ := serveNodes(t, 2, append(withShortLease(), "--backup-mode", mode)...)
					leaveTwin(cluster.Nodes[0], "cluster", count)
					joiner := addFolder(t, cluster, func(alone *mqtttest.Server) { leaveTwin(alone, "folder", count) })
					cluster.Launch(joiner)
					joiner.Stderr.Await(step)
					cluster.Launch(cluster.Nodes[victim])
					if victim == 0 {
						cluster.Admit(cluster.Nodes[0])
					}
					cluster.Admit(joiner)

					var c *mqtttest.Client
					mqtttest.Eventually(t, "the client to be accepted", func() bool {
						c = cluster.Nodes[1].Dial(v5)
						return c.TryConnect(twinID, mqtttest.Persistent) == 0
					})
					takeInterleaved(t, c, count, "cluster", "folder")
					expectSubscribed(c, cluster.Nodes[0], "cluster", "folder", "both")
				})
			}
		}
	}
}

// takeInterleaved expects what fill has published on each topic, in that topic's order.
func takeInterleaved(t *testing.T, c *mqtttest.Client, count int, topics ...string) {
	t.Helper()
	taken := make(map[string]int)
	for range count * len(topics) {
		m := c.Receive()
		if m.Text() != numbered(taken[m.Topic], queuedBytes) {
			t.Fatalf("got %.20q on %s; want message %d", m.Text(), m.Topic, taken[m.Topic])
		}
		taken[m.Topic]++
		c.Ack(m)
	}
}

func TestClusterMergesIntoTheSessionOfAConnectedClient(t *testing.T) {
	cluster, _ := serveNodes(t, 2)
	c := cluster.Nodes[0].Connect(v5, twinID, mqtttest.Persistent).Subscribe(2, "cluster", "both")
	cluster.Restart(addFolder(t, cluster, func(alone *mqtttest.Server) { leaveTwin(alone, "folder", 50) }))
	takeNumbered(c, "folder", 0, 50, queuedBytes)
	expectSubscribed(c, cluster.Nodes[2], "cluster", "folder", "both")
}

func TestClusterMergeKeepsThePacketIDsOfAStartedDelivery(t *testing.T) {
	cluster, _ := serveNodes(t, 2)
	leaveTwin(cluster.Nodes[0], "cluster", 5)
	var started *mqtttest.Message
	cluster.Restart(addFolder(t, cluster, func(alone *mqtttest.Server) {
		c := alone.Connect(v5, twinID, mqtttest.Persistent).Subscribe(2, "folder")
		expectSubscribed(c, alone, "folder")
		alone.Connect(v5, "").Publish("folder", "started", 2)
		started = c.ExpectMessage("folder", "started")
		c.Disconnect()
	}))
	c := resumeTwin(t, cluster.Nodes[1])
	again := c.Take("folder", "started")
	expectSame(t, "the packet id", again.PacketID, started.PacketID)
	expectSame(t, "DUP", again.Duplicate, true)
	takeNumbered(c, "cluster", 0, 5, queuedBytes)
	c.ExpectNothing()
}

func TestClusterMergeWaitsForRoomInTheQueue(t *testing.T) {
	cluster, _ := serveNodes(t, 2, "--max-queue-size", "1MiB")
	leaveTwin(cluster.Nodes[0], "cluster", 700)
	cluster.Restart(addFolder(t, cluster, func(alone *mqtttest.Server) { leaveTwin(alone, "folder", 700) }))
	c := resumeTwin(t, cluster.Nodes[1])
	takeInterleaved(t, c, 700, "cluster", "folder")
	c.ExpectNothing()
}

func TestClusterCleanStartEndsBothSessionsOfAMerge(t *testing.T) {
	cluster, _ := serveNodes(t, 2, "--max-queue-size", "1MiB")
	leaveTwin(cluster.Nodes[0], "cluster", 700)
	cluster.Restart(addFolder(t, cluster, func(alone *mqtttest.Server) { leaveTwin(alone, "folder", 700) }))
	awaitAnyLog(t, cluster, mergeLogged)
	c := cluster.Nodes[1].Connect(v5, twinID, mqtttest.Persistent, mqtttest.CleanStart)
	mqtttest.Eventually(t, "one session to be left", func() bool { return sumMetric(t, cluster, sessionCount) == 1 })
	c.ExpectNothing()
}

func TestClusterKeepsAPersistentSessionOverACleanOne(t *testing.T) {
	cluster, _ := serveNodes(t, 2)
	clean := cluster.Nodes[0].Connect(v5, twinID)
	cluster.Restart(addFolder(t, cluster, func(alone *mqtttest.Server) { leaveTwin(alone, "folder", 5) }))
	clean.ExpectDisconnect(packets.DisconnectSessionTakenOver)
	takeNumbered(resumeTwin(t, cluster.Nodes[1]), "folder", 0, 5, queuedBytes)
}

func TestClusterKeepsTheFullerOfTwoUsersSessions(t *testing.T) {
	t.Parallel()
	for _, fuller := range []string{"cluster", "folder"} {
		t.Run(fuller, func(t *testing.T) {
			cluster, _ := serveNodes(t, 2, "--trust-user-names")
			counts := map[string]int{"cluster": 3, "folder": 3, fuller: 8}
			leaveTwin(cluster.Nodes[0], "cluster", counts["cluster"], mqtttest.Login("cluster", ""))
			cluster.Restart(addFolder(t, cluster, func(alone *mqtttest.Server) {
				alone.Restart("--trust-user-names")
				leaveTwin(alone, "folder", counts["folder"], mqtttest.Login("folder", ""))
			}))
			c := resumeTwin(t, cluster.Nodes[1], mqtttest.Login(fuller, ""))
			takeNumbered(c, fuller, 0, 8, queuedBytes)
			c.ExpectNothing()
			awaitAnyLog(t, cluster, "another user's has its client id", "queued=3")
			expectSame(t, "the drops", sumMetric(t, cluster, `heirmq_messages_dropped_total{reason="session_ended"}`), 3)
		})
	}
}

func TestClusterEndsARestoredSessionThatACleanStartHasReplaced(t *testing.T) {
	cluster, _ := serveNodes(t, 3, localMode)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	leaveTwin(a, "old", 5)
	cluster.Stop(a)
	earlier := t.TempDir()
	mqtttest.Check(t, os.CopyFS(earlier, os.DirFS(a.Data)))
	cluster.Restart(a)
	for range 2 { // once from another node, and once on the same
		b.Connect(v5, twinID, mqtttest.Persistent, mqtttest.CleanStart).Subscribe(2, "both").Disconnect()
	}
	cluster.Destroy(a)
	mqtttest.Check(t, os.CopyFS(a.Data, os.DirFS(earlier)))
	cluster.Restart(a)
	awaitLog(t, a, "another node has a newer one", "queued=5")
	expectSubscribed(resumeTwin(t, a), b, "both")
}

func TestClusterMergesASessionThatASuccessorStandsInFor(t *testing.T) {
	cluster, _ := serveNodes(t, 2)
	spare := cluster.Nodes[1].Connect(v5, "spare").Subscribe(1, "$heir/standby", "cluster", "folder")
	cluster.Nodes[0].Connect(v5, twinID, mqtttest.Persistent).Subscribe(1, "$heir/successor/spare", "cluster").Close()
	awaitAnyLog(t, cluster, "handing over")
	cluster.Restart(addFolder(t, cluster, func(alone *mqtttest.Server) { leaveTwin(alone, "folder", 5) }))
	for taken := 0; taken < 5; {
		m := spare.Receive()
		if spare.Ack(m); m.Topic == "folder" { // the rest is news of the hand-over
			expectSame(t, "the inherited message", m.Text(), numbered(taken, queuedBytes))
			taken++
		}
	}
}

func TestClusterMergesWebhooksOfOneName(t *testing.T) {
	in := newInbox(t)
	in.refuse(http.StatusServiceUnavailable)
	cluster, _ := serveNodes(t, 2, callingFlags(in.URL)...)
	leaveCall := func(node *mqtttest.Server, payload string) {
		callAPI(t, &node.Endpoints, http.MethodPut, "webhooks/h", in.hook("calls"))
		node.Connect(v5, "").Publish("calls", payload, 1)
	}
	leaveCall(cluster.Nodes[0], "cluster")
	cluster.Restart(addFolder(t, cluster, func(alone *mqtttest.Server) {
		alone.Restart(callingFlags(in.URL)...)
		leaveCall(alone, "folder")
	}))
	awaitAnyLog(t, cluster, mergeLogged)
	in.refuse(0)
	cluster.Nodes[1].Connect(v5, "").Publish("calls", "new", 1)
	for _, payload := range []string{"folder", "cluster", "new"} {
		in.take(payload)
	}
}
