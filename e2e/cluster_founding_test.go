package e2e

import (
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestClusterIsFoundedOnlyOnceTheExpectedNodesArePresent(t *testing.T) {
	cluster, _ := serveNodes(t, 0, append(withShortLease(), "--expect-nodes", "3")...)
	a, b, c := cluster.Add(), cluster.Add(), cluster.Add()
	cluster.LaunchInTurn(a, b)
	expectUnready(t, 3*shortLease, a, b)
	expectNobodyAccepted(t, a, "early")

	cluster.Launch(c)
	cluster.Admit(a, b, c)
	expectRouting(callers(a, b, c))

	// A cluster that exists needs only its majority.
	cluster.AwaitBackups()
	for _, node := range cluster.Nodes {
		cluster.Stop(node)
	}
	cluster.Restart(b, c)
	expectRouting(callers(b, c))
}

func TestClusterIsNotFoundedAgainByAWipedNodeThatExpectsOthers(t *testing.T) {
	cluster := serveProxied(t, 3)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	leaveQueues(a, b, c)
	cluster.Kill(b, c)
	cluster.Destroy(a)
	cluster.redis.Restart()

	cluster.LaunchInTurn(a)
	expectUnready(t, 3*shortLease, a)
	cluster.Launch(b, c)
	cluster.Admit(a, b, c)
	takeQueues(t, a, a, b, c)
}

func TestClustersOfOneNameThatMeetBecomeOneAndKeepTheirMessages(t *testing.T) {
	cluster, redis := serveNodes(t, 1, withShortLease()...)
	proxy := redistest.Start(t).Proxy()
	older, younger := cluster.Nodes[0], cluster.Join("--cluster", proxy.URL())
	leaveQueues(older, younger)
	// Two ids have a session on each side, of which one is empty.
	leaveQueue(older, "fuller-in-the-older", fieldQueue)
	leaveQueue(younger, "fuller-in-the-older", 0)
	leaveQueue(older, "fuller-in-the-younger", 0)
	leaveQueue(younger, "fuller-in-the-younger", fieldQueue)

	proxy.Redirect(redis)
	proxy.Cut()
	awaitNode(t, older, younger.Name, "to join", func(node api.Node) bool { return node.State == api.NodeUp })
	cluster.Admit(older, younger)
	cluster.AwaitBackups()
	expectRouting(callers(older, younger))
	takeQueues(t, older, younger)
	takeQueues(t, younger, older)
	takeQueue(t, younger, "fuller-in-the-older", fieldQueue)
	takeQueue(t, older, "fuller-in-the-younger", fieldQueue)
}

func TestClusterNodeThatOnlyVotesBreaksTheTieOfTwoSites(t *testing.T) {
	cluster, redis := serveNodes(t, 0, append(withShortLease(), "--expect-nodes", "3")...)
	a, b := cluster.Add("--group", "east"), cluster.Add("--group", "west")
	voter := cluster.Add("--group", "north", "--listen", "off", "--backup-capacity", "0")
	cluster.Restart(a, b, voter)
	expectSame(t, "the voter's listeners", len(voter.Listeners), 0)
	awaitBackupsOf(t, a, "b")
	awaitBackupsOf(t, b, "a")
	leaveQueues(a, b)

	// Redis loses its say at the same moment, so only the third vote can let b go on.
	redis.Kill()
	cluster.Destroy(a)
	redis.Restart()
	awaitRetired(t, b, "a")
	awaitNode(t, b, voter.Name, "to hold nothing", func(node api.Node) bool {
		return node.State == api.NodeUp && node.Sessions == 0 && len(node.BacksUp) == 0
	})
	takeQueues(t, b, a, b)
	b.Connect(v5, "witness", mqtttest.Persistent).Subscribe(1, "witness").Disconnect()
	b.Connect(v5, "").Publish("witness", "with one copy", 1)
}
