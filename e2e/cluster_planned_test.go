package e2e

import (
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// servePlanned has the worker on node a, the spare on b, and the writer and the operator on c.
func servePlanned(t *testing.T, qos byte, flags ...string) (cluster *mqtttest.Cluster, a, b, c *mqtttest.Server, p *plannedHandOver) {
	t.Helper()
	cluster = serveBackedUp(t, 3, flags...)
	a, b, c = cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	worker, spare := a.Connect(v5, "worker", mqtttest.Persistent, oneAtATime), b.Connect(v5, "spare", oneAtATime)
	p = handOverPlanned(t, qos, newAPIUser(t, &c.Endpoints), worker, spare, c.Connect(v5, "writer"))
	p.operator.sees("GET successions", "", `{"items":[{"client":"spare","node":"b"},{"client":"worker","node":"a"}]}`)
	return cluster, a, b, c, p
}

func TestClusterPlannedHandOverOutlastsTheWorkersNode(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"killed", "drained"} {
		t.Run(end, func(t *testing.T) {
			cluster, a, _, c, p := servePlanned(t, 1)
			p.finish()
			if end == "killed" {
				cluster.Destroy(a)
			} else {
				succeed(t, c, "cluster", "drain", "a")
			}
			p.takeAgain(p.spare, 0)
			p.spare.Ping()
			awaitRetired(t, c, "a")
			p.worker = expectSessionPresent(t, c.Connect(v5, "worker", mqtttest.Persistent), true)
			p.publish(1)
			p.take(p.spare, 4)
			p.release()
		})
	}
}

func TestClusterPlannedHandOverFollowsTheSuccessorAndAStreamsFilters(t *testing.T) {
	cluster, _ := serveNodes(t, 3, mqtttest.WebFlag)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	const query = "filter=$heir/successor/spare&client=desk&filter="
	u, route, writer := newAPIUser(t, &c.Endpoints), webClientRoute("desk")+"/hand-over", c.Connect(v5, "writer")
	a.WebClient().Subscribe(query + "old")
	b.Connect(v5, "spare", mqtttest.Persistent).Subscribe(1, "$heir/standby?all")
	u.sees("POST "+route, "", `{"state":"covered"}`)
	stream := c.WebClient().Subscribe(query + "jobs")
	mqtttest.Eventually(t, "the new filter to collect", func() bool {
		return len(readAPI[api.Explanation](u, "POST explain", `{"topic":"jobs"}`).Subscribers) == 1
	})
	for _, node := range []*mqtttest.Server{a, c, b} { // away from the stream's node, to it, and away again
		spare := node.Connect(v5, "spare", mqtttest.Persistent)
		writer.Publish("old", node.Name, 1)
		writer.Publish("jobs", node.Name, 1)
		spare.Take("jobs", node.Name)
		spare.Ping()
	}
	u.do("DELETE "+route, "")
	writer.Publish("jobs", "after", 1)
	stream.Take("jobs", "after")
}

func TestClusterPlannedHandOverOutlastsTheSuccessorsNode(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"killed", "drained"} {
		t.Run(end, func(t *testing.T) {
			cluster, _, b, c, p := servePlanned(t, 2)
			p.spare = c.Connect(v5, "second").Subscribe(2, "$heir/standby", "jobs")
			if end == "killed" {
				cluster.Destroy(b)
			} else {
				succeed(t, c, "cluster", "drain", "b")
			}
			p.publish(1)
			p.takeAgain(p.spare, 1)
			p.take(p.spare, 2, 3, 4)
			awaitRetired(t, c, "b")
			p.worker.Ack(p.atWorker)
			p.release()
		})
	}
}

func TestClusterPlannedHandOverIsWholeInAnArchive(t *testing.T) {
	_, _, _, c, p := servePlanned(t, 2)
	alone := serveArchive(t, backUp(t, c))
	p.operator, p.writer = newAPIUser(t, &alone.Endpoints), alone.Connect(v5, "writer")
	p.operator.sees("GET successions?search=worker", "", `{"items":[{"client":"worker","held":true,"queued":4}]}`)
	p.operator.do("DELETE clients/worker/hand-over", "")
	p.worker = expectSessionPresent(t, alone.Connect(v5, "worker", mqtttest.Persistent, oneAtATime), true)
	if m := p.worker.Take("jobs", "0"); m.PacketID != p.atWorker.PacketID {
		t.Errorf("the job in flight comes again as %s", m)
	}
	p.takeAgain(p.worker, 1)
	p.publish(1)
	p.take(p.worker, 2, 3, 4)
}

func TestClusterPlannedHandOverOutlastsARemovedNode(t *testing.T) {
	t.Parallel()
	t.Run("the worker's", func(t *testing.T) {
		cluster, a, _, c, p := servePlanned(t, 1, localMode)
		cluster.Destroy(a)
		awaitDown(t, c, "a")
		succeed(t, c, "cluster", "remove", "a")
		p.operator.awaits("GET successions", `{"items":[{"client":"spare"},{"client":"worker","node":"b","state":"covered"}]}`)
		p.finish()
		p.worker = expectSessionPresent(t, c.Connect(v5, "worker", mqtttest.Persistent), false).Subscribe(1, "jobs")
		p.publish(1)
		p.take(p.worker, 4)
		p.spare.ExpectNothing()
	})
	t.Run("the successor's", func(t *testing.T) {
		cluster, _, b, c, p := servePlanned(t, 1, localMode)
		cluster.Destroy(b)
		awaitDown(t, c, "b")
		succeed(t, c, "cluster", "remove", "b")
		p.operator.awaits("GET successions", `{"items":[{"client":"worker","state":"waiting"}]}`)
		p.worker.Ack(p.atWorker)
		p.publish(1)
		p.take(p.worker, 4)
	})
}
