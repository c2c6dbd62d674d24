package e2e

import (
	"net/http"
	"regexp"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func TestClusterMinorityServesNothingAndLosesNothing(t *testing.T) {
	cluster := serveBackedUp(t, 3)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	leaveQueues(a, b, c)
	a.Connect(v5, "witness", mqtttest.Persistent).Subscribe(1, "witness").Disconnect()
	publisher := a.Connect(v5, "")
	cluster.Kill(b, c)

	awaitUnready(t, a)
	expectUnready(t, 3*shortLease, a)
	expectSame(t, "a minority acknowledges", isAcknowledged(publisher, ""), false)
	expectSame(t, "a minority serves its own session", isServed(t, a, "of-a"), false)
	expectNobodyAccepted(t, a, "newcomer")
	if readAPI[api.Cluster](newAPIUser(t, &a.Endpoints), "GET cluster", "").Problem == "" {
		t.Error("the status names no problem")
	}
	awaitDown(t, a, "b")
	awaitDown(t, a, "c")
	if status, answer := a.Request(http.MethodPost, "/api/v1/bans", `{"client":"of-a"}`); status != http.StatusServiceUnavailable {
		t.Errorf("a minority answers a ban with %d %s", status, answer)
	}

	cluster.Restart(b)
	cluster.Admit(a)
	takeQueues(t, a, a, b, c)
}

func TestClusterRecoverMakesAMinorityTheCluster(t *testing.T) {
	cluster := serveBackedUp(t, 3)
	a, b, c := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	leaveQueues(a, b, c)
	cluster.Kill(b, c)
	awaitUnready(t, a)
	expectUnready(t, 2*shortLease, a)

	preview := mqtttest.RunCommand(t, mqtttest.Command(t, "cluster", "recover", "--server", a.HTTP))
	preview.Wait()
	printed := preview.Stdout.String() + preview.Stderr.String()
	for _, word := range []string{`\bb\b`, `\bc\b`, "--yes"} {
		if !regexp.MustCompile(word).MatchString(printed) {
			t.Errorf("the preview lacks %s:\n%s", word, printed)
		}
	}
	expectUnready(t, shortLease, a)

	expectCommand(t, a, "cluster recover --yes", 0)
	a.AwaitReady()
	takeQueues(t, a, a, b, c)
	leaveQueue(a, "afterwards", fieldQueue)

	// The two that were given up were a majority. Each may refuse to start or join empty, but
	// their old queues must not come back.
	cluster.Launch(b, c)
	for _, node := range []*mqtttest.Server{b, c} {
		mqtttest.Eventually(t, node.Name+" to end or to join", func() bool {
			return node.Exited() || cluster.Expose(node) && listsAsUp(t, a, node.Name)
		})
	}
	for _, node := range cluster.Nodes {
		awaitSessionServed(t, a, "of-"+node.Name)
		subscriber := a.Connect(v5, "of-"+node.Name, mqtttest.Persistent)
		a.Connect(v5, "").Publish("of-"+node.Name, "new", 1)
		subscriber.Take("of-"+node.Name, "new")
	}
	takeQueue(t, a, "afterwards", fieldQueue)
}

func listsAsUp(t *testing.T, observer *mqtttest.Server, name string) bool {
	t.Helper()
	for _, node := range readAPI[api.Cluster](newAPIUser(t, &observer.Endpoints), "GET cluster", "").Nodes {
		if node.Name == name && node.State == api.NodeUp {
			return true
		}
	}
	return false
}

func TestClusterOfTwoFailsOverOnTheSameRedis(t *testing.T) {
	cluster := serveBackedUp(t, 2)
	// Whichever of them leads is lost once, and the tie-breaker works a second time.
	for i, lost := range cluster.Nodes {
		left := cluster.Nodes[1-i]
		id := "lost-with-" + lost.Name
		leaveQueue(lost, id, fieldQueue)
		cluster.Destroy(lost)
		awaitSessionServed(t, left, id)
		takeQueue(t, left, id, fieldQueue)
		cluster.Restart(lost)
		cluster.AwaitBackups()
	}
}

// redisSuccessors are the ways in which Redis stops being the server that the nodes have recorded.
var redisSuccessors = map[string]func(*redistest.Server) *redistest.Server{
	"restarted empty": func(redis *redistest.Server) *redistest.Server {
		redis.Restart()
		return redis
	},
	"restarted with its data": func(redis *redistest.Server) *redistest.Server {
		redis.Do("SAVE")
		redis.Recover()
		return redis
	},
	"flushed": func(redis *redistest.Server) *redistest.Server {
		redis.Do("FLUSHALL")
		return redis
	},
	"replaced by its replica": func(redis *redistest.Server) *redistest.Server {
		replica := redis.StartReplica()
		replica.Do("REPLICAOF", "NO", "ONE")
		return replica
	},
}

// loseNodeAndRedis kills a, and changes Redis before b can ask it to break the tie.
func loseNodeAndRedis(t *testing.T, change func(*redistest.Server) *redistest.Server) (cluster proxiedCluster, a, b *mqtttest.Server) {
	t.Helper()
	cluster = serveProxied(t, 2)
	a, b = cluster.Nodes[0], cluster.Nodes[1]
	leaveQueues(a, b)
	cluster.proxies[b].Block()
	cluster.Kill(a)
	next := change(cluster.redis)
	cluster.lead(a, next)
	cluster.lead(b, next)
	cluster.proxies[b].Unblock()
	awaitLog(t, b, "cannot break the tie")
	awaitUnready(t, b)
	expectUnready(t, 3*shortLease, b)
	return cluster, a, b
}

func TestClusterOfTwoWaitsForBothOnceRedisHasChanged(t *testing.T) {
	t.Parallel()
	for name, change := range redisSuccessors {
		t.Run(name, func(t *testing.T) {
			cluster, a, b := loseNodeAndRedis(t, change)
			cluster.Restart(a)
			cluster.Admit(b)
			cluster.AwaitBackups()
			takeQueues(t, a, b)

			// Both have now recorded the new server.
			cluster.Destroy(a)
			takeQueues(t, b, a)
		})
	}
}

func TestClusterOfTwoIsRecoveredOnceANodeAndRedisAreGone(t *testing.T) {
	_, a, b := loseNodeAndRedis(t, redisSuccessors["flushed"])
	expectCommand(t, b, "cluster recover --yes", 0)
	takeQueues(t, b, a, b)
}
