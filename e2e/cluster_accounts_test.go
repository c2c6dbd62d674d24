package e2e

import (
	"fmt"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func adminOf(t *testing.T, node *mqtttest.Server) *apiUser { return newAPIUser(t, &node.Endpoints) }

func TestClusterAccountsHoldOnEveryNodeOnceAnswered(t *testing.T) {
	cluster, _ := serveNodes(t, 3, "--accounts")
	for i, node := range cluster.Nodes {
		name, admin := fmt.Sprint("user", i), adminOf(t, node)
		admin.putRole(name, "allow write a")
		admin.putAccount(name, name)
		var clients []*mqtttest.Client
		for _, other := range cluster.Nodes {
			clients = append(clients, other.Connect(v5, name+other.Name, ownLogin(name)))
		}
		admin.putRole(name, "allow write b")
		for _, c := range clients {
			expectPublish(t, c, "a", false)
			expectPublish(t, c, "b", true)
		}
		adminOf(t, cluster.Nodes[(i+1)%3]).do("DELETE accounts/"+name, "")
		for j, c := range clients {
			expectSame(t, "the node's connections", readAPI[struct{ Items []struct{} }](adminOf(t, cluster.Nodes[j]), "GET users", "").Items, []struct{}{})
			c.ExpectDisconnect(loginForbidden)
			expectConnack(t, cluster.Nodes[j].Dial(v5), loginWrong, "", ownLogin(name))
		}
	}
}

func TestClusterAccountsSurviveATakeoverAndAreInABackup(t *testing.T) {
	cluster := serveBackedUp(t, 3, "--accounts")
	lost, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	admin := adminOf(t, lost)
	admin.putRole("own", "allow readwrite %u")
	admin.putAccount("ann", "own")
	admin.putAccount("gone", "own")
	admin.do("DELETE accounts/gone", "")
	lost.Connect(v5, "reader", ownLogin("ann"), mqtttest.Persistent).Subscribe(1, "#").Disconnect()
	b.Connect(v5, "", ownLogin("ann")).Publish("ann", "before", 1)
	cluster.Destroy(lost)
	awaitRetired(t, b, lost.Name)
	c.Connect(v5, "", ownLogin("ann")).Publish("ann", "after", 1)

	archive := t.TempDir() + "/heirmq.tar"
	mqtttest.RunCommand(t, mqtttest.Command(t, "backup", archive, "--server", b.HTTP, "--token-file", b.Data+"/admin-token")).Succeed()
	for _, node := range []*mqtttest.Server{serveArchive(t, archive, "--accounts"), cluster.Join()} {
		expectConnack(t, node.Dial(v5), loginWrong, "", ownLogin("gone"))
		reader := node.Connect(v5, "reader", ownLogin("ann"), mqtttest.Persistent)
		reader.Take("ann", "before")
		reader.Take("ann", "after")
		expectPublish(t, reader, "other", false)
	}
}

// A node that has been down gets the others' messages before it has heard of the roles under which they were published.
func TestClusterAccountsAreCurrentBeforeAReturningNodeDeniesAMessage(t *testing.T) {
	cluster, _ := serveNodes(t, 3, append(withShortLease(), "--accounts", localMode)...)
	late, b := cluster.Nodes[0], cluster.Nodes[1]
	admin := adminOf(t, b)
	admin.putRole("r", "allow readwrite t")
	admin.putAccount("zoe")
	admin.putAccount("gone")
	late.Connect(v5, "reader", ownLogin("zoe"), mqtttest.Persistent).Subscribe(1, "t").Disconnect()
	cluster.Stop(late)
	awaitDown(t, b, late.Name)
	admin.putAccount("zoe", "r")
	admin.do("DELETE accounts/gone", "")
	for _, node := range cluster.Nodes[1:] { // so that each sends a message ahead of its rows
		node.Connect(v5, "", ownLogin("zoe")).Publish("t", "kept", 1)
	}

	cluster.Restart(late)
	expectConnack(t, late.Dial(v5), loginWrong, "", ownLogin("gone"))
	reader := late.Connect(v5, "reader", ownLogin("zoe"), mqtttest.Persistent)
	reader.Take("t", "kept")
	reader.Take("t", "kept")
}
