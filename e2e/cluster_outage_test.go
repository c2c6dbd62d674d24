//go:build unix

package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// awaitAccepted waits until a client id is free to connect with.
func awaitAccepted(t *testing.T, node *mqtttest.Server, id string) {
	t.Helper()
	mqtttest.Eventually(t, id+" to be accepted", func() bool { return node.Dial(v5).TryConnect(id) == 0 })
}

func TestClusterResumesAPublisherThatADeadNodeHeldUp(t *testing.T) {
	t.Parallel()
	for _, durability := range []string{"memory", "sync"} {
		t.Run(durability, func(t *testing.T) {
			cluster, _ := serveNodes(t, 2, append(withShortLease(), "--durability", durability)...)
			cluster.Nodes[1].Connect(v5, "subscriber").Subscribe(0, "t")
			publisher := cluster.Nodes[0].Connect(v5, "publisher")
			cluster.Kill(cluster.Nodes[1])
			for range 500 {
				publisher.Send(&packets.Publish{Topic: "t", Payload: make([]byte, 64<<10)})
			}
			publisher.Ping()
		})
	}
}

func TestClusterPassesOverASuccessorWhoseNodeHasJustDied(t *testing.T) {
	cluster, _ := serveNodes(t, 2, withShortLease()...)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	b.Connect(v5, "first").Subscribe(1, "$heir/standby", "jobs")
	second, publisher := a.Connect(v5, "second").Subscribe(1, "$heir/standby", "jobs"), a.Connect(v5, "publisher")
	worker := a.Connect(v5, "worker", mqtttest.Persistent).Subscribe(1, "$heir/successor/first,second", "jobs")
	publisher.Publish("jobs", "before", 1)
	cluster.Kill(b)
	worker.Close()
	second.Take("jobs", "before")
	publisher.Publish("jobs", "after", 1)
	second.Take("jobs", "after")
}

// Either node dies at some point of a move, whose session then ends at once.
func TestClusterKeepsNothingOfASessionThatEndedAsItMoved(t *testing.T) {
	t.Parallel()
	for victim, name := range []string{"old node dies", "new node dies"} {
		t.Run(name, func(t *testing.T) {
			cluster, _ := serveNodes(t, 2, append(withShortLease(), "--log-level", "debug")...)
			a, b := cluster.Nodes[0], cluster.Nodes[1]
			b.Connect(v5, "spare").Subscribe(1, "$heir/standby", "jobs")
			a.Connect(v5, "worker").Subscribe(1, "$heir/successor/spare?expiry=1s", "jobs").Close()
			awaitLog(t, a, "a session moves")
			cluster.Kill(cluster.Nodes[victim])
			cluster.Restart(cluster.Nodes[victim])
			cluster.Join()
			for _, node := range cluster.Nodes {
				awaitAccepted(t, node, "worker")
			}
		})
	}
}

func TestClusterGivesAGroupWhatWasOnItsWayToADepartedMember(t *testing.T) {
	cluster, _ := serveNodes(t, 2)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	keeper, publisher := a.Connect(v5, "keeper", mqtttest.Persistent).Subscribe(1, "$share/g/t"), a.Connect(v5, "publisher")
	const rounds, each = 10, 20
	for round := range rounds {
		member := b.Connect(v5, "").Subscribe(1, "$share/g/t")
		var burst []packets.Packet
		for i := range each {
			burst = append(burst, &packets.Publish{Topic: "t", QoS: 1, PacketID: publisher.NextID(), Payload: fmt.Append(nil, round*each+i)})
		}
		publisher.Send(burst...)
		member.Close()
		for range each {
			expectSame(t, "PUBACK", mqtttest.Expect[*packets.Puback](publisher).ReasonCode, 0)
		}
	}
	for taken := map[string]bool{}; len(taken) < rounds*each; {
		m := keeper.Receive()
		keeper.Ack(m)
		taken[m.Text()] = true
	}
}

func TestClusterGivesAGroupWhatWaitedForARemovedNode(t *testing.T) {
	cluster, _ := serveNodes(t, 2, localMode)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	b.Connect(v5, "lost", mqtttest.Persistent).Subscribe(1, "$share/g/t", "own").Disconnect()
	cluster.Stop(b)
	awaitDown(t, a, "b")
	const count, size = 100, 10_000 // several pages
	publisher := a.Connect(v5, "publisher")
	fill(publisher, "t", count, size)
	fill(publisher, "own", 3, 1)
	cluster.Restart(a)
	member := a.Connect(v5, "member").Subscribe(1, "$share/g/t")
	succeed(t, a, "cluster", "remove", "b")
	takeNumbered(member, "t", 0, count, size)
	awaitStored(t, &a.Endpoints, "/api/v1/status", `"session_ended":3`, `"sessions":1`)

	cluster.Stop(a)
	alone := mqtttest.Serve(t, "--data", a.Data)
	expectSessionPresent(t, alone.Connect(v5, "lost", mqtttest.Persistent), false)
}

func TestClusterDeliversWhatWaitedForASessionsRemovedOldNode(t *testing.T) {
	cluster, _ := serveNodes(t, 3, localMode)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	a.Connect(v5, "subscriber", mqtttest.Persistent).Subscribe(1, "t").Disconnect()
	publisher := c.Connect(v5, "publisher")
	cluster.Stop(a)
	publisher.Publish("t", "waited", 1)
	cluster.Stop(c)
	cluster.Restart(a)
	subscriber := b.Connect(v5, "subscriber", mqtttest.Persistent)
	cluster.Stop(a)
	cluster.Restart(c)
	succeed(t, b, "cluster", "remove", "a")
	subscriber.Take("t", "waited")
}

func TestClusterNodeWhoseDiskWentBackLosesNothingNew(t *testing.T) {
	cluster, _ := serveNodes(t, 2, localMode)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	a.Connect(v5, "mover", mqtttest.Persistent).Subscribe(1, "t").Disconnect()
	stayer := b.Connect(v5, "stayer", mqtttest.Persistent).Subscribe(1, "t")
	cluster.Stop(a)
	earlier := t.TempDir()
	mqtttest.Check(t, os.CopyFS(earlier, os.DirFS(a.Data)))
	cluster.Restart(a)
	mover := b.Connect(v5, "mover", mqtttest.Persistent)
	for _, folder := range []string{a.Data, earlier} {
		cluster.Stop(a)
		a.Data = folder
		cluster.Restart(a)
		fill(a.Connect(v5, "publisher"), "t", 20, 2)
		takeNumbered(stayer, "t", 0, 20, 2)
		takeNumbered(mover, "t", 0, 20, 2)
	}
}

func TestClusterKeepsADownNodesNameForItsFolder(t *testing.T) {
	cluster, _ := serveNodes(t, 2, localMode)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	b.Connect(v5, "subscriber", mqtttest.Persistent).Subscribe(1, "t").Disconnect()
	cluster.Stop(b)
	a.Connect(v5, "publisher").Publish("t", "kept", 1)
	expectWords(t, mqtttest.Refuse(t, cluster.Flags("b")...), "another data folder", "heirmq cluster remove b")
	cluster.Restart(b)
	b.Connect(v5, "subscriber", mqtttest.Persistent).Take("t", "kept")
}

func TestClusterNodeThatStartsForgetsSessionsThatEndedOnADownNode(t *testing.T) {
	cluster, _ := serveNodes(t, 3, localMode)
	joinVoters(cluster, 2)
	a, b := cluster.Nodes[0], cluster.Nodes[1]
	for _, id := range []string{"kept", "ended"} {
		b.Connect(v5, id, mqtttest.Persistent).Subscribe(1, "t").Disconnect()
	}
	cluster.Stop(a)
	b.Connect(v5, "ended").Disconnect()
	cluster.Stop(b)
	cluster.Restart(a)
	awaitLog(t, a, "level=WARN", "a node is down", "node=b")
	a.Connect(v5, "ended")
	expectConnack(t, a.Dial(v5), packets.ConnackServerUnavailable, "kept")
}

func TestClusterNodeThatIsCutOffLetsItsClientsGo(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	proxy := redis.Proxy()
	cluster := mqtttest.ServeCluster(t, redis.URL(), 1, "--lease", "500ms")
	cutOff := mqtttest.Serve(t, append(cluster.Flags("b"), "--cluster", proxy.URL(), "--redis-channels", "orders/#")...)
	cutOff.AwaitReady()
	awaitLog(t, cutOff, "level=WARN", "other redis-channels", "node=a")
	first := cutOff.Connect(v5, "device")
	proxy.Block()
	awaitAccepted(t, cluster.Nodes[0], "device")
	first.ExpectDisconnect(packets.DisconnectUnspecifiedError)
}
