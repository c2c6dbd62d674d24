package e2e

import (
	"net/http"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestClusterStoppedInTurnKeepsTheSessionsOfTheNodeThatStartsLate(t *testing.T) {
	cluster := serveProxied(t, 3)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	leaveQueues(a, b, c)
	load := roamThroughRefusals(t, cluster.Cluster)
	for _, node := range []*mqtttest.Server{b, c, a} {
		cluster.Stop(node)
		time.Sleep(shortLease / 2)
	}
	cluster.redis.Restart()

	// Without a, the other two may serve a session or keep it waiting, but never begin it anew.
	cluster.LaunchInTurn(b, c)
	for end := time.Now().Add(3 * shortLease); time.Now().Before(end); time.Sleep(shortLease / 10) {
		isServed(t, b, "of-a")
	}
	cluster.Launch(a)
	cluster.Admit(a, b, c)
	load.flow(2)
	load.finish()
	takeQueues(t, b, a, b, c)
}

func TestClusterStoppedInTurnSurvivesTheLossOfTheLastDisk(t *testing.T) {
	cluster := serveBackedUp(t, 3)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	leaveQueues(a, b, c)
	cluster.Stop(a)
	awaitRetired(t, c, "a")
	cluster.Stop(b)
	time.Sleep(2 * shortLease) // It is time enough for c to take b over, if it would.
	cluster.Stop(c)
	cluster.Destroy(c)

	cluster.Restart(a, b, c)
	takeQueues(t, a, a, b, c)
}

func TestClusterRestartedByReadinessSurvivesTheLossOfTheThirdNode(t *testing.T) {
	// The copies must take longer to make than a node takes to start.
	const count, size = 4000, 10 << 10
	cluster := serveBackedUp(t, 3)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	leaveQueues(a, b, c)
	a.Connect(v5, "long", mqtttest.Persistent).Subscribe(1, "long").Disconnect()
	fill(a.Connect(v5, ""), "long", count, size)
	// The node that is lost is the second in line for a's sessions, which the two restarts send to it.
	backups := awaitNode(t, a, "a", "to have two backups", func(node api.Node) bool { return len(node.Backups) == 2 }).Backups
	if backups[0] == "c" {
		b, c = c, b
	}
	for _, node := range []*mqtttest.Server{a, b} {
		cluster.Stop(node)
		cluster.Restart(node)
	}
	cluster.Destroy(c)

	takeQueues(t, a, a, b, c)
	awaitSessionServed(t, a, "long")
	subscriber := a.Connect(v5, "long", mqtttest.Persistent)
	takeNumbered(subscriber, "long", 0, count, size)
	subscriber.ExpectNothing()
}

func TestClusterNodeThatWasTakenOverServesNothingWithoutTheTables(t *testing.T) {
	cluster := serveBackedUp(t, 3)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	callAPI(t, &a.Endpoints, http.MethodPost, "bans", `{"client":"outlaw"}`)
	cluster.Stop(a)
	awaitRetired(t, b, "a")
	callAPI(t, &b.Endpoints, http.MethodPost, "tags", twoRegions)
	b.Connect(v5, "").Retain("kept", "while a was down", 1)
	cluster.Kill(b, c)

	cluster.LaunchInTurn(a)
	expectUnready(t, 3*shortLease, a)
	expectNobodyAccepted(t, a, "outlaw")

	cluster.Launch(b, c)
	cluster.Admit(a)
	expectConnack(t, a.Dial(v5), packets.ConnackBanned, "outlaw")
	expectWords(t, callAPI(t, &a.Endpoints, http.MethodGet, "clients/w1/tags", ""), "north")
	a.Connect(v5, "").Subscribe(1, "kept").Take("kept", "while a was down")
}
