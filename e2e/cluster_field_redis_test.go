package e2e

import (
	"fmt"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestClusterRepeatsNothingAfterOneNodeWasAloneAndRedisForgot(t *testing.T) {
	t.Parallel()
	for _, nodes := range []int{2, 3} {
		t.Run(fmt.Sprint(nodes, " nodes"), func(t *testing.T) {
			cluster := serveProxied(t, nodes)
			a, b := cluster.Nodes[0], cluster.Nodes[1]
			others := append([]*mqtttest.Server{a}, cluster.Nodes[2:]...)
			leaveQueues(cluster.Nodes...)
			a.Connect(v5, "exact", mqtttest.Persistent).Subscribe(2, "exact").Disconnect()
			publisher := a.Connect(v5, "")
			for i := range fieldQueue {
				publisher.Publish("exact", numbered(i, 8), 2)
			}
			publisher.Disconnect()
			takeExact := func() {
				awaitSessionServed(t, b, "exact")
				subscriber := b.Connect(v5, "exact", mqtttest.Persistent)
				takeNumbered(subscriber, "exact", 0, fieldQueue, 8)
				subscriber.ExpectNothing()
				subscriber.Disconnect()
			}

			for _, node := range others {
				cluster.proxies[node].Block()
			}
			// One of two goes on, since Redis breaks the tie. One of three is a minority.
			if nodes == 2 {
				takeExact()
				leaveQueue(b, "meanwhile", fieldQueue)
			} else {
				awaitUnready(t, b)
				expectUnready(t, 2*shortLease, b)
				expectSame(t, "a minority serves", isServed(t, b, "exact"), false)
			}
			cluster.Stop(b)
			cluster.redis.Restart()
			for _, node := range others {
				cluster.proxies[node].Unblock()
			}
			if nodes == 2 {
				expectUnready(t, 3*shortLease, a)
			} else {
				cluster.Admit(others...)
			}
			cluster.Launch(b)
			cluster.Admit(cluster.Nodes...)

			if nodes == 2 {
				takeQueue(t, a, "meanwhile", fieldQueue)
			} else {
				takeExact()
			}
			// A new message would wait behind any that came again.
			subscriber := expectSessionPresent(t, a.Connect(v5, "exact", mqtttest.Persistent), true)
			a.Connect(v5, "").Publish("exact", "new", 2)
			subscriber.Take("exact", "new")
			takeQueues(t, a, cluster.Nodes...)
		})
	}
}

func TestClusterNodeOnASecondPrimaryAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	for name, second := range map[string]func(*testing.T, *redistest.Server) *redistest.Server{
		"a promoted replica": func(_ *testing.T, first *redistest.Server) *redistest.Server {
			replica := first.StartReplica()
			replica.Do("REPLICAOF", "NO", "ONE")
			return replica
		},
		"an empty Redis": func(t *testing.T, _ *redistest.Server) *redistest.Server { return redistest.Start(t) },
	} {
		t.Run(name, func(t *testing.T) {
			cluster := serveProxied(t, 3)
			a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
			leaveQueues(a, b, c)
			c.Connect(v5, "witness", mqtttest.Persistent).Subscribe(1, "witness").Disconnect()
			publisher := c.Connect(v5, "")

			cluster.lead(c, second(t, cluster.redis))
			awaitDown(t, a, "c")
			awaitSessionServed(t, a, "of-c")
			leaveQueue(a, "meanwhile", fieldQueue)
			expectUnready(t, 2*shortLease, c)
			expectSame(t, "the node apart acknowledges", isAcknowledged(publisher, ""), false)
			expectSame(t, "the node apart serves", isServed(t, c, "of-c"), false)

			cluster.lead(c, cluster.redis)
			cluster.Admit(a, b, c)
			takeQueues(t, c, a, b, c)
			takeQueue(t, c, "meanwhile", fieldQueue)
		})
	}
}
