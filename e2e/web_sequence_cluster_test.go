package e2e

import (
	"context"
	"net/http"
	"slices"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
	"github.com/heirmq/heirmq/internal/testkit/workload"
)

// wideWindow lets a reader have all that was posted before it answers any.
const wideWindow = "--max-in-flight=65535"

func TestWebSequenceSurvivesAKill(t *testing.T) {
	t.Parallel()
	server := mqtttest.Serve(t, mqtttest.WebFlag)
	web := server.WebClient()
	server.Connect(v5, "reader", mqtttest.Persistent).Subscribe(2, "numbers").Disconnect()
	postNumber(t, web, "a", 1, http.StatusOK, "1-1")
	postNumber(t, web, "a", 3, http.StatusAccepted, "1-1,3-3")
	server.Restart()
	postNumber(t, web, "a", 1, http.StatusOK, "1-1,3-3")
	postNumber(t, web, "a", 2, http.StatusOK, "1-3")
	server.Restart()
	postNumber(t, web, "a", 3, http.StatusOK, "1-3")
	reader := server.Connect(v5, "reader", mqtttest.Persistent)
	takeNumbers(reader, 1, 2, 3)
	reader.ExpectNothing()
}

func TestWebSequenceTakesWhatItHoldsThroughTakeoverAndDrain(t *testing.T) {
	cluster, _ := serveNodes(t, 3, append(withShortLease(), mqtttest.WebFlag)...)
	cluster.AwaitBackups()
	lost, drained, last := cluster.Nodes[0], cluster.Nodes[1], cluster.Nodes[2]
	last.Connect(v5, "reader", mqtttest.Persistent).Subscribe(2, "numbers").Disconnect()
	postNumber(t, lost.WebClient(), "a", 1, http.StatusOK, "1-1")
	postNumber(t, lost.WebClient(), "a", 3, http.StatusAccepted, "1-1,3-3")
	cluster.Destroy(lost)
	mqtttest.Eventually(t, "the sequence to be taken over", func() bool {
		return tryNumber(drained.WebClient(), "a", 5, "5").Status != http.StatusServiceUnavailable
	})
	postNumber(t, drained.WebClient(), "a", 1, http.StatusOK, "1-1,3-3,5-5")
	succeed(t, drained, "cluster", "drain", drained.Name)
	expectProblem(t, tryNumber(drained.WebClient(), "a", 2, "refused"), http.StatusServiceUnavailable, "drained")
	expectTotals(t, &last.Endpoints, map[string]int{"sequences": 1, "sequence_held_messages": 2})

	postNumber(t, last.WebClient(), "a", 2, http.StatusOK, "1-3,5-5")
	postNumber(t, last.WebClient(), "a", 4, http.StatusOK, "1-5")
	reader := last.Connect(v5, "reader", mqtttest.Persistent)
	takeNumbers(reader, 1, 2, 3, 4, 5)
	reader.ExpectNothing()
}

func TestWebSequenceExpiresWhereADrainHasLeftIt(t *testing.T) {
	cluster, _ := serveNodes(t, 1, mqtttest.WebFlag, localMode)
	drained, other := cluster.Nodes[0], cluster.Join("--sequence-expiry=1ms")
	reader := other.Connect(v5, "reader").Subscribe(2, "numbers")
	postNumber(t, drained.WebClient(), "a", 1, http.StatusOK, "1-1")
	postNumber(t, drained.WebClient(), "a", 3, http.StatusAccepted, "1-1,3-3")
	succeed(t, drained, "cluster", "drain", drained.Name)
	takeNumbers(reader, 1, 3)
	expectTotals(t, &other.Endpoints, map[string]int{"sequences": 0, "sequence_gaps_total": 1})
}

func TestWebSequencesBehindARoundRobinBalancer(t *testing.T) {
	forEachSeed(t, func(t *testing.T, seed uint64) {
		cluster, _ := serveNodes(t, 3, append(withShortLease(), mqtttest.WebFlag, wideWindow)...)
		cluster.AwaitBackups()
		for _, node := range cluster.Nodes {
			node.Connect(v5, "reader-"+node.Name, mqtttest.Persistent).Subscribe(2, "posted/#").Disconnect()
		}
		allBut := func(absent *mqtttest.Server) (urls []string) {
			for _, node := range slices.DeleteFunc(slices.Clone(cluster.Nodes), func(node *mqtttest.Server) bool { return node == absent }) {
				urls = append(urls, node.Web)
			}
			return urls
		}
		ctx, cancel := context.WithTimeout(t.Context(), 4*mqtttest.Patience)
		defer cancel()
		posters := workload.Post(ctx, 3, allBut(nil)...)
		flow := func() {
			t.Helper()
			enough := posters.Acknowledged() + 50
			mqtttest.Eventually(t, "acknowledgements", func() bool { return posters.Acknowledged() >= enough || posters.Err() != nil })
			mqtttest.Check(t, posters.Err())
		}

		flow()
		restarted, lost := cluster.Nodes[seed%3], cluster.Nodes[(seed+1+seed/3%2)%3]
		posters.Aim(allBut(restarted)...)
		cluster.Restart(restarted)
		posters.Aim(allBut(nil)...)
		flow()
		cluster.AwaitBackups()
		posters.Aim(allBut(lost)...)
		cluster.Destroy(lost)
		flow()
		last, err := posters.Finish()
		mqtttest.Check(t, err)

		for _, node := range cluster.Nodes {
			restarted.Connect(v5, "reader-"+node.Name, mqtttest.Persistent).TakePosted(last)
		}
		t.Logf("%v messages; %d moves of a session", last, metricOf(t, cluster.Running(), "heirmq_cluster_session_moves_total"))
	})
}

func TestWebSequenceIsNotAcknowledgedByANodeThatIsCutOff(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	proxy := redis.Proxy()
	cluster := mqtttest.ServeCluster(t, redis.URL(), 1, "--lease", "1s", mqtttest.WebFlag)
	cutOff := mqtttest.Serve(t, append(cluster.Flags("b"), "--cluster", proxy.URL(), "--web-timeout", "500ms")...)
	cutOff.Name = "b"
	cutOff.AwaitReady()
	awaitBackupsOf(t, cutOff, "a")
	worker := cluster.Nodes[0].Connect(v5, "worker").Subscribe(2, "numbers")
	postNumber(t, cutOff.WebClient(), "s", 1, http.StatusOK, "1-1")
	takeNumbers(worker, 1)

	proxy.Block()
	postNumber(t, cutOff.WebClient(), "s", 2, http.StatusServiceUnavailable, "")
	awaitRetired(t, cluster.Nodes[0], "b")
	postNumber(t, cutOff.WebClient(), "s", 2, http.StatusServiceUnavailable, "")
	postNumber(t, cluster.Nodes[0].WebClient(), "s", 2, http.StatusOK, "1-2")
	postNumber(t, cluster.Nodes[0].WebClient(), "s", 3, http.StatusOK, "1-3")
	takeNumbers(worker, 2, 3)
}
