package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestClusterRoutesAsSoonAsARestartedNodeIsReady(t *testing.T) {
	cluster, _ := serveNodes(t, 3, withShortLease()...)
	staying, restarted := callers(cluster.Nodes[1:]...), cluster.Nodes[0]
	for round := range 20 {
		if round%2 == 0 {
			cluster.Stop(restarted)
		}
		cluster.Restart(restarted)
		newcomer := callers(restarted)[0]
		expectRouting([]*mqtttest.Client{newcomer, staying[0], staying[1]})
		newcomer.Close()
	}
}

func TestClusterOutlivesOneNodeAndRecoversFromTwo(t *testing.T) {
	cluster, _ := serveNodes(t, 3, withShortLease()...)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	cluster.Kill(a) // the coordinator
	expectRouting(callers(b, c))
	cluster.Restart(a, b)
	expectRouting(callers(a, b, c))
}

func TestClusterKeepsAKilledNodesClientsWaitingAndCollectsForThem(t *testing.T) {
	cluster, _ := serveNodes(t, 2, append(withShortLease(), localMode)...)
	survivor, home := cluster.Nodes[0], cluster.Nodes[1]
	home.Connect(v5, "clean", mqtttest.Will("wills", "gone", 1))
	home.Connect(v5, "durable", mqtttest.Persistent).Subscribe(2, "t") // this waits for the disk, and so stores the will
	mourner, publisher := survivor.Connect(v5, "mourner").Subscribe(1, "wills"), survivor.Connect(v5, "publisher")
	cluster.Kill(home)

	const count = 20
	for i := range count {
		if i == count/2 {
			awaitDown(t, survivor, "b")
		}
		publisher.Publish("t", numbered(i, 2), byte(1+i%2))
	}
	expectConnack(t, survivor.Dial(v5), packets.ConnackServerUnavailable, "durable", mqtttest.Persistent)
	expectConnack(t, survivor.Dial(v311), 3, "durable", mqtttest.Persistent)
	survivor.Connect(v5, "clean")

	cluster.Restart(home)
	durable := expectSessionPresent(t, survivor.Connect(v5, "durable", mqtttest.Persistent), true)
	takeNumbered(durable, "t", 0, count, 2)
	mourner.Take("wills", "gone")
	cluster.Running().Settle()
	durable.ExpectNothing()
	mourner.ExpectNothing()
}

func TestClusterNodeThatStartsWhileASubscribersNodeIsDownCollectsForIt(t *testing.T) {
	cluster, _ := serveNodes(t, 3, append(withShortLease(), localMode)...)
	home := cluster.Nodes[0]
	home.Connect(v5, "subscriber", mqtttest.Persistent).Subscribe(1, "jobs/+")
	cluster.Kill(home)
	fill(cluster.Join().Connect(v5, "publisher"), jobTopic, 10, 1)
	cluster.Restart(home)
	takeNumbered(home.Connect(v5, "subscriber", mqtttest.Persistent), jobTopic, 0, 10, 1)
}

func TestClusterCrowdReconnectsElsewhereAtOnce(t *testing.T) {
	cluster, _ := serveNodes(t, 3)
	// The benchmark's connect scenario has the full 15,000.
	crowd := make([]*mqtttest.Client, 1000)
	arrive := func(shift int) {
		for i := range crowd {
			crowd[i] = cluster.Nodes[(i+shift)%3].Dial(v5)
		}
		for i, c := range crowd {
			c.ID = fmt.Sprint("device-", i)
			c.Send(v5.Hello(c.ID, mqtttest.Persistent), &packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{{Topic: "all", QoS: 1}}})
		}
		for _, c := range crowd {
			c.Connack = mqtttest.Expect[*packets.Connack](c)
			expectSame(t, "CONNACK", c.Connack.ReasonCode, 0)
			mqtttest.Expect[*packets.Suback](expectSessionPresent(t, c, shift > 0))
		}
	}
	arrive(0)
	for _, c := range crowd {
		c.Close()
	}
	arrive(1)
	cluster.Nodes[0].Connect(v5, "publisher").Publish("all", "settled", 1)
	for _, c := range crowd {
		c.Take("all", "settled")
	}
}

func TestClusterBeginsWithAStandaloneFolder(t *testing.T) {
	t.Parallel()
	first := mqtttest.Serve(t)
	callAPI(t, &first.Endpoints, http.MethodPost, "tags", twoRegions)
	first.Connect(v5, "w1", mqtttest.Persistent).Subscribe(1, byRegion).Disconnect()
	sensor := first.Connect(v5, "n1")
	sensor.Retain("sensors/n1", "before", 1)
	sensor.Disconnect()
	first.Terminate()

	cluster := mqtttest.ServeCluster(t, redistest.Start(t).URL(), 0)
	first.Restart(cluster.Flags("first")...)
	first.AwaitReady()
	second := cluster.Join()
	sendReadings(&second.Endpoints, v5, "s1", "n1")
	w1 := expectSessionPresent(t, second.Connect(v5, "w1", mqtttest.Persistent), true)
	w1.Take("sensors/n1", "before")
	takeReadings(t, w1, "n1")
	expectSame(t, "RETAIN", w1.Subscribe(1, byRegion).Take("sensors/n1", "before").Retain, true)
}

func expectWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("got %q; want it to say %q", text, word)
		}
	}
}

func TestClusterRefusesANodeNameInUse(t *testing.T) {
	cluster, redis := serveNodes(t, 2)
	before := callers(cluster.Nodes...)
	expectWords(t, mqtttest.Refuse(t, cluster.Flags("b")...), "node name b is in use")
	expectRouting(before)

	// Another cluster on the same Redis has names and messages of its own.
	expectRouting(callers(mqtttest.ServeCluster(t, redis.URL(), 1).Nodes...))
	before[0].ExpectNothing()
}
