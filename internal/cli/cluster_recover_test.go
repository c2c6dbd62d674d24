package cli

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func oneOfThree(url, name string) mqtttest.Tweak {
	return func(c *heirmq.Config) { c.Cluster, c.Node, c.ExpectNodes, c.Lease = url, name, 3, 2*time.Second }
}

func onlyVoting(c *heirmq.Config) { c.Listen, c.BackupCapacity = []string{heirmq.ListenOff}, 0 }

// awaitStatus returns the first output of cluster status that has the given exit status and text.
func (o operator) awaitStatus(want int, text string) (shown screen) {
	o.t.Helper()
	mqtttest.Eventually(o.t, "the status to show "+text, func() bool {
		status, stdout, stderr := o.try("cluster", "status")
		shown = screen{o.t, stdout + stderr}
		return status == want && strings.Contains(shown.columns(), text)
	})
	return shown
}

// expectRecoverStatus asks without a body.
func expectRecoverStatus(t *testing.T, broker *mqtttest.Broker, want int) {
	t.Helper()
	response, err := http.Post(broker.HTTP+"/api/v1/cluster/recover", "", nil)
	mqtttest.Check(t, err)
	if mqtttest.Check(t, response.Body.Close()); response.StatusCode != want {
		t.Errorf("the API answers %s, want %d", response.Status, want)
	}
}

func TestBrokerThatRunsAloneHasNothingToRecover(t *testing.T) {
	o, broker := operate(t, mqtttest.InMemory)
	o.fails("runs alone", "cluster", "recover", "--yes")
	expectRecoverStatus(t, broker, http.StatusConflict)
}

func TestClusterRecover(t *testing.T) {
	redis := redistest.Start(t)
	o, a := operate(t, oneOfThree(redis.URL(), "a"))
	o.awaitStatus(1, "1 of the 3 of expect-nodes")
	proxy := redis.Proxy()
	mqtttest.Start(t, oneOfThree(proxy.URL(), "b"))
	mqtttest.Start(t, oneOfThree(proxy.URL(), "v"), onlyVoting)
	o.awaitStatus(0, "only votes")
	mqtttest.Eventually(t, "three voters, and a backup for each node with data", func() bool {
		nodes := runJSON[api.Cluster](o, "cluster", "status").Nodes
		return len(nodes) == 3 && nodes[0].Voter && nodes[1].Voter && nodes[2].Voter && len(nodes[0].BacksUp) == 1 && nodes[1].State == api.NodeUp
	})
	o.fails("has a majority", "cluster", "recover", "--yes")
	expectRecoverStatus(t, a, http.StatusConflict)

	proxy.Block()
	o.awaitStatus(1, "no sign of nodes b and v").shows("heirmq cluster recover")
	expectRecoverStatus(t, a, http.StatusOK)
	o.run("cluster", "recover").shows("Nodes that go on:|a\n", "Nodes given up:|b,v\n", "Nothing has been changed").lacks("All sessions are lost")
	if plan := runJSON[api.Recovery](o, "cluster", "recover"); plan.Done || len(plan.GivenUp) != 2 || plan.Lost == nil {
		t.Errorf("got %+v", plan)
	}
	o.run("cluster", "recover", "--yes").shows("The recovery has begun")
	o.awaitStatus(0, "a|up").lacks("only votes")

	redis.Kill()
	mqtttest.Eventually(t, "the node to say that it cannot tell", func() bool {
		status, _, stderr := o.try("cluster", "recover")
		return status == 1 && strings.Contains(stderr, "cannot reach Redis")
	})
	expectRecoverStatus(t, a, http.StatusServiceUnavailable)
}

func TestClusterStatusNamesTheNodeThatIsWaitedFor(t *testing.T) {
	redis := redistest.Start(t)
	local := func(c *heirmq.Config) { c.BackupMode, c.ExpectNodes = heirmq.BackupModeLocal, 2 }
	o, _ := operate(t, oneOfThree(redis.URL(), "a"), local)
	b := mqtttest.Start(t, oneOfThree(redis.URL(), "b"), local)
	o.awaitStatus(0, "b|up")
	b.Stop()
	o.awaitStatus(0, "Note: waiting for node b").shows(`"heirmq cluster remove b"`)
}
