package e2e

import (
	"os"
	"slices"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// TestBridgeFaultsInACluster has the bridge in the files of three nodes. Its node is killed, the
// next is drained, and the third loses it from its file.
func TestBridgeFaultsInACluster(t *testing.T) {
	forEachSeed(t, func(t *testing.T, seed uint64) {
		protocols := []heirmq.BridgeProtocol{heirmq.BridgeMQTT5, heirmq.BridgeMQTT311}
		for i, far := range []centre{heirmqCentre(), mosquittoCentre()} {
			plan := crossingPlan{far, protocols[(int(seed)+i)%2], 2}
			t.Run(plan.String(), func(t *testing.T) {
				t.Parallel()
				crossFromACluster(t, plan, seed)
			})
		}
	})
}

func crossFromACluster(t *testing.T, plan crossingPlan, seed uint64) {
	far := plan.centre.start(t)
	link := newTCPLink(t, far)
	cluster := mqtttest.ServeCluster(t, redistest.Start(t).URL(), 0, append(withShortLease(), "--expect-nodes", "3")...)
	files := make(map[*mqtttest.Server]string)
	for range 3 {
		file := writeBridgeSettings(t, link, plan.protocol)
		files[cluster.Add("--config", file)] = file
	}
	cluster.Restart(cluster.Nodes...)
	cluster.AwaitBackups()
	awaitBridgeHost(t, cluster, nil)
	c := plan.start(t, seed, link, cluster.Addresses, far)

	// Each step comes while the messages of its own part are under way.
	const parts = 6
	part := 0
	flow := func() {
		part++
		c.Allow(part * c.count / parts)
		c.await((2*part - 1) * c.count / (2 * parts))
	}
	// Two nodes that both ran it would keep taking the one client id from each other.
	expectOneConnection := func(meanwhile func()) {
		t.Helper()
		flow()
		before := link.Counts().Joined
		meanwhile()
		c.await(part * c.count / parts)
		if now := link.Counts(); now.Open != 1 || now.Joined != before {
			t.Fatalf("the centre has %d connections, and has had %d new ones; want the one that it had", now.Open, now.Joined-before)
		}
	}
	expectOneConnection(cluster.Running().Settle)

	c.breakLink()
	flow()
	host := awaitBridgeHost(t, cluster, nil)
	flow()
	cluster.Kill(host)
	flow()
	killed := host
	host = awaitBridgeHost(t, cluster, killed)
	cluster.Restart(killed)
	cluster.AwaitBackups()

	flow()
	succeed(t, host, "cluster", "drain", host.Name)
	cluster.Stop(host)
	c.await(part * c.count / parts)
	link.Mend()
	host = awaitBridgeHost(t, cluster, host)

	expectOneConnection(func() {
		mqtttest.Check(t, os.WriteFile(files[host], nil, 0o600))
		succeed(t, host, "reload")
	})
	c.finish(cluster.Running())
}

// awaitBridgeHost returns the node on which the bridge b is connected, once that is not the former one.
func awaitBridgeHost(t *testing.T, cluster *mqtttest.Cluster, former *mqtttest.Server) *mqtttest.Server {
	t.Helper()
	var name string
	mqtttest.Eventually(t, "the bridge to be connected on a node", func() bool {
		for _, b := range readAPI[api.Page[api.Bridge]](newAPIUser(t, cluster.Running()), "GET bridges", "").Items {
			if name = b.Node; b.State == api.BridgeConnected && (former == nil || name != former.Name) {
				return true
			}
		}
		return false
	})
	return cluster.Nodes[slices.IndexFunc(cluster.Nodes, func(node *mqtttest.Server) bool { return node.Name == name })]
}
