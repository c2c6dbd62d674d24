package e2e

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// sites are the groups east, of a, b and c, and west, of d and e, each with a Redis
// of its own. In each, the nodes have come up in the order of their names.
type sites struct {
	*mqtttest.Cluster
	east, west    *redistest.Server
	a, b, c, d, e *mqtttest.Server
}

func serveSites(t *testing.T, flags ...string) *sites {
	t.Helper()
	cluster, _ := serveNodes(t, 0, flags...)
	s := &sites{Cluster: cluster, east: redistest.Start(t), west: redistest.Start(t)}
	east, west := []string{"--group", "east", "--group-redis", s.east.URL()}, []string{"--group", "west", "--group-redis", s.west.URL()}
	s.a, s.b, s.c, s.d, s.e = s.Add(east...), s.Add(east...), s.Add(east...), s.Add(west...), s.Add(west...)
	s.Restart(s.a, s.d)
	s.Restart(s.b, s.e)
	s.Restart(s.c)
	return s
}

func awaitRepresentatives(t *testing.T, observer *mqtttest.Server, east, west string) {
	t.Helper()
	want := []api.Group{{Name: "east", Representative: east}, {Name: "west", Representative: west}}
	mqtttest.Eventually(t, "the representatives to be "+east+" and "+west, func() bool {
		var shown api.Cluster
		_, answer := observer.Request(http.MethodGet, "/api/v1/cluster", "")
		return json.Unmarshal([]byte(answer), &shown) == nil && slices.Equal(shown.Groups, want)
	})
}

// expectCrossed checks all that a node has carried out of its group and into it.
func expectCrossed(t *testing.T, node *mqtttest.Server, out, in int) {
	t.Helper()
	for name, want := range map[string]int{"heirmq_cluster_crossed_out_total": out, "heirmq_cluster_crossed_in_total": in} {
		mqtttest.Eventually(t, node.Name+" to count", func() bool { return metricOf(t, &node.Endpoints, name) >= want })
		expectSame(t, name+" of "+node.Name, metricOf(t, &node.Endpoints, name), want)
	}
}

func TestClusterGroupsPassOneCopyOfAMessage(t *testing.T) {
	s := serveSites(t)
	awaitRepresentatives(t, s.e, "a", "d")
	var subscribers []*mqtttest.Client
	for _, node := range s.Nodes {
		subscribers = append(subscribers, node.Connect(v5, "reader-"+node.Name, mqtttest.Persistent).Subscribe(2, "news"))
	}
	const count, size = 12, 25_000
	publish := func(node *mqtttest.Server) {
		publisher := node.Connect(v5, "")
		for i := range count {
			// Pairs are equal, and are two messages all the same.
			payload := numbered(i/2, size)
			publisher.Publish("news", payload, byte(i%3))
			for _, subscriber := range subscribers {
				subscriber.Take("news", payload)
			}
		}
	}
	publish(s.b)
	expectCrossed(t, s.a, count, 0)
	expectCrossed(t, s.d, 0, count)

	before := redisInfo(t, s.east, "total_net_input_bytes")
	publish(s.e)
	expectCrossed(t, s.a, count, count)
	expectCrossed(t, s.d, count, count)
	for _, node := range []*mqtttest.Server{s.b, s.c, s.e} {
		expectCrossed(t, node, 0, 0)
	}
	expectSame(t, "copies that a gave to b and c through their Redis", (redisInfo(t, s.east, "total_net_input_bytes")-before)/(count*size), 2)
}

func TestClusterGroupsReplaceRepresentativesUnderTraffic(t *testing.T) {
	s := serveSites(t, withShortLease()...)
	s.AwaitBackups()
	load := roam(t, s.Cluster, 1)
	s.Destroy(s.d)
	awaitRepresentatives(t, s.b, "a", "e")
	s.AwaitBackups()
	load.flow(2)

	s.Destroy(s.a)
	awaitRepresentatives(t, s.e, "b", "e")
	s.AwaitBackups()
	load.flow(2)
	expectSame(t, "b has carried messages", metricOf(t, &s.b.Endpoints, "heirmq_cluster_crossed_in_total") > 0, true)

	expectCommand(t, s.e, "cluster drain b", 0, "Drained node b")
	s.Stop(s.b)
	awaitRepresentatives(t, s.e, "c", "e")
	load.flow(2)
	load.finish()
}

func TestClusterGroupsOutliveTheirRedis(t *testing.T) {
	s := serveSites(t, localMode) // Backups do not use a group's Redis.
	load := roam(t, s.Cluster, 2)
	s.east.Kill()
	s.west.Do("FLUSHALL")
	s.b.Stderr.Await("the group's Redis is not working")
	load.flow(3)
	status, _ := s.b.Request(http.MethodGet, "/readyz", "")
	expectSame(t, "/readyz", status, http.StatusOK)
	expectSame(t, "the gauge", metricOf(t, &s.b.Endpoints, "heirmq_cluster_group_redis_failing"), 1)

	s.east.Restart()
	s.b.Stderr.Await("the group's Redis is working again")
	for _, redis := range []*redistest.Server{s.east, s.west} {
		before := redisInfo(t, redis, "total_net_input_bytes")
		mqtttest.Eventually(t, "traffic in the group's Redis", func() bool { return redisInfo(t, redis, "total_net_input_bytes") > before+100_000 })
	}
	load.finish()
}

func TestClusterGroupThatDisagreesOnItsRedisWorksAndSaysSo(t *testing.T) {
	cluster, redis := serveNodes(t, 0, "--lease", (2 * shortLease).String())
	own := redistest.Start(t)
	for database := range 2 {
		cluster.Add("--group-redis", own.URL()+"/"+strconv.Itoa(database))
	}
	cluster.Add("--group-redis", redis.URL())
	cluster.Restart(cluster.Nodes...)
	expectRouting(callers(cluster.Nodes...))
	const warning = "disagree about --group-redis"
	cluster.Nodes[0].Stderr.Await(warning, "node=b", "different servers or databases")
	cluster.Nodes[0].Stderr.Await(warning, "node=c", "that node has none")
	cluster.Nodes[2].Stderr.Await(warning, "node=a", "this node has none")

	restricted := redistest.AddUser(own.URL(), "~* +@all -xadd", own)
	expectWords(t, mqtttest.Refuse(t, append(cluster.Flags("d"), "--group-redis", restricted)...), "the group's Redis", "+xadd")
}
