package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
	"github.com/heirmq/heirmq/internal/testkit/workload"
)

// shortLease is for tests that wait for a lease to end. The others keep the
// default, which a busy machine is less likely to miss.
const shortLease = time.Second

func withShortLease() []string { return []string{"--lease", shortLease.String()} }

// localMode is for tests in which a node's sessions wait for it.
const localMode = "--backup-mode=local"

// serveNodes starts a parallel test, with a cluster on a Redis of its own.
func serveNodes(t *testing.T, count int, flags ...string) (*mqtttest.Cluster, *redistest.Server) {
	t.Helper()
	t.Parallel()
	redis := redistest.Start(t)
	return mqtttest.ServeCluster(t, redis.URL(), count, flags...), redis
}

// joinVoters adds nodes that only vote, so that a majority outlasts the loss of more nodes that hold data.
func joinVoters(cluster *mqtttest.Cluster, count int) {
	for range count {
		cluster.Join("--listen", "off", "--backup-capacity", "0", "--group", "voters")
	}
	cluster.AwaitBackups()
}

func awaitLog(t *testing.T, node *mqtttest.Server, words ...string) {
	t.Helper()
	mqtttest.Eventually(t, fmt.Sprintf("the log to say %q", words), func() bool { return len(node.Stderr.Lines(words...)) > 0 })
}

// awaitDown waits until a node takes the named one for down.
func awaitDown(t *testing.T, observer *mqtttest.Server, name string) {
	t.Helper()
	type member struct {
		Name  string `json:"name"`
		State string `json:"state"`
	}
	mqtttest.Eventually(t, "node "+name+" to be down", func() bool {
		var cluster struct {
			Nodes []member `json:"nodes"`
		}
		_, answer := observer.Request(http.MethodGet, "/api/v1/cluster", "")
		return json.Unmarshal([]byte(answer), &cluster) == nil && slices.Contains(cluster.Nodes, member{name, "down"})
	})
}

// callers connects a new clean client to each node, for expectRouting.
func callers(nodes ...*mqtttest.Server) (clients []*mqtttest.Client) {
	for _, node := range nodes {
		clients = append(clients, node.Connect(v5, "").Subscribe(1, "call"))
	}
	return clients
}

// expectRouting has each client publish, and all of them get it.
func expectRouting(clients []*mqtttest.Client) {
	for i, caller := range clients {
		caller.Publish("call", strconv.Itoa(i), 1)
		for _, c := range clients {
			c.Take("call", strconv.Itoa(i))
		}
	}
}

func redisInfo(t *testing.T, redis *redistest.Server, field string) int {
	t.Helper()
	_, rest, _ := strings.Cut(redis.Do("INFO"), "\n"+field+":")
	var value int
	_, err := fmt.Sscan(rest, &value)
	mqtttest.Check(t, err)
	return value
}

// A roamingLoad is QoS 1 and 2 traffic between persistent clients, each of which
// drops its connection now and then and resumes on any node.
type roamingLoad struct {
	*workload.Workload
	t       *testing.T
	cluster *mqtttest.Cluster
	stop    func()
}

// roam returns once traffic flows.
func roam(t *testing.T, cluster *mqtttest.Cluster, seed uint64) *roamingLoad {
	t.Helper()
	return roamWith(t, cluster, workload.New(seed))
}

func roamWith(t *testing.T, cluster *mqtttest.Cluster, load *workload.Workload) *roamingLoad {
	t.Helper()
	l := &roamingLoad{Workload: load, t: t, cluster: cluster}
	ctx, cancel := context.WithTimeout(t.Context(), mqtttest.Patience)
	defer cancel()
	l.Subscribe(ctx, cluster.Addresses()...)
	l.stop = l.Roam(t.Context(), cluster.Addresses)
	t.Cleanup(l.stop)
	l.flow(2)
	return l
}

// flow waits until clients have changed node so many more times, with traffic.
func (l *roamingLoad) flow(hops int) {
	l.t.Helper()
	acknowledged, hopped := l.Acknowledged()+25*hops, l.Hops()+hops
	mqtttest.Eventually(l.t, "traffic", func() bool { return l.Acknowledged() >= acknowledged && l.Hops() >= hopped || l.Err() != nil })
	mqtttest.Check(l.t, l.Err())
}

// finish proves that every subscriber has had every message, in order, and at
// QoS 2 once.
func (l *roamingLoad) finish() {
	l.t.Helper()
	l.stop()
	ctx, cancel := context.WithTimeout(l.t.Context(), mqtttest.Patience)
	defer cancel()
	l.Finish(ctx, l.cluster.Addresses()...)
	mqtttest.Check(l.t, l.Err())
	l.cluster.Running().Settle()
	for _, address := range l.cluster.Addresses() {
		l.CheckRetained(ctx, address)
	}
	mqtttest.Check(l.t, l.Err())
	l.t.Logf("%d messages were acknowledged, and clients changed node %d times", l.Acknowledged(), l.Hops())
}
