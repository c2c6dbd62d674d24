package e2e

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/seeds"
)

// forEachSeed runs a test once, or with each of the chosen seeds.
func forEachSeed(t *testing.T, test func(*testing.T, uint64)) {
	t.Parallel()
	for seed, end := seeds.Chosen(t, "1"); seed < end; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, seed) })
	}
}

func TestClusterClientsHopUnderLoad(t *testing.T) {
	forEachSeed(t, func(t *testing.T, seed uint64) {
		cluster, _ := serveNodes(t, 3)
		load := roam(t, cluster, seed)
		for range 4 {
			load.flow(10)
		}
		load.finish()
	})
}

func TestClusterClientsHopWhileNodesAreKilled(t *testing.T) {
	forEachSeed(t, func(t *testing.T, seed uint64) {
		cluster, _ := serveNodes(t, 3, withShortLease()...)
		load, dice := roam(t, cluster, seed), rand.New(rand.NewPCG(seed, 0))
		for round := range 4 {
			victim := dice.IntN(3)
			if round == 1 { // the others come back before anyone has missed them
				cluster.Kill(cluster.Nodes[victim])
				awaitDown(t, cluster.Nodes[(victim+1)%3], "abc"[victim:victim+1])
			}
			cluster.Restart(cluster.Nodes[victim])
			load.flow(1 + dice.IntN(5))
		}
		load.finish()
	})
}

func TestClusterNodesJoinAndLeaveUnderTraffic(t *testing.T) {
	forEachSeed(t, func(t *testing.T, seed uint64) {
		cluster, _ := serveNodes(t, 2)
		load := roam(t, cluster, seed)
		first, second, third := cluster.Nodes[0], cluster.Nodes[1], cluster.Join()
		load.flow(6)
		staying := callers(second, third)
		cluster.Stop(first)
		expectRouting(staying)
		cluster.Restart(first)
		expectRouting(append(staying, callers(first)...))
		load.flow(3)
		load.finish()
	})
}

func TestClusterPublisherKeepsItsOrderWhileTheSubscribersNodeIsDown(t *testing.T) {
	cluster, _ := serveNodes(t, 3, append(withShortLease(), localMode)...)
	home := cluster.Nodes[2]
	home.Connect(v5, "subscriber", mqtttest.Persistent).Subscribe(2, "#")
	cluster.Kill(home)

	const hops, each = 4, 5
	sessions := map[string]mqtttest.Option{"persistent": mqtttest.Persistent, "clean": mqtttest.CleanStart}
	for hop := range hops {
		for id, session := range sessions {
			publisher := cluster.Nodes[hop%2].Connect(v5, id, session)
			for i := hop * each; i < (hop+1)*each; i++ {
				publisher.Publish(id, numbered(i, 2), byte(1+i%2))
			}
		}
	}

	cluster.Restart(home)
	subscriber, next := home.Connect(v5, "subscriber", mqtttest.Persistent), map[string]int{}
	for range len(sessions) * hops * each {
		m := subscriber.Receive()
		expectSame(t, "the next of the "+m.Topic+" publisher", m.Text(), numbered(next[m.Topic], 2))
		next[m.Topic]++
		subscriber.Ack(m)
	}
}
