package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// expectMetrics waits for a node's metrics of the cluster to have those values.
func expectMetrics(t *testing.T, node *mqtttest.Server, want map[string]int) {
	t.Helper()
	for name, value := range want {
		mqtttest.Eventually(t, fmt.Sprintf("%s of %s to be %d", name, node.Name, value), func() bool {
			return metricOf(t, &node.Endpoints, "heirmq_cluster_"+name) == value
		})
	}
}

// expectCommand runs an operator's command, which must end with that status and print those words.
func expectCommand(t *testing.T, node *mqtttest.Server, line string, status int, words ...string) {
	t.Helper()
	command := mqtttest.RunCommand(t, mqtttest.Command(t, append(strings.Fields(line), "--server", node.HTTP)...))
	got := command.Wait()
	printed := command.Stdout.String() + command.Stderr.String()
	if got != status || slices.ContainsFunc(words, func(part string) bool { return !strings.Contains(printed, part) }) {
		t.Fatalf("%s: status %d, want %d and %q in:\n%s", line, got, status, words, printed)
	}
}

func TestOperatorsSeeBackupsAndTheirShortage(t *testing.T) {
	cluster, _ := serveNodes(t, 1, "--group", "east")
	a, b := cluster.Nodes[0], cluster.Join("--group", "west", "--backups", "1", "--backup-capacity", "1GiB")
	cluster.Join("--durability", "memory")
	cluster.AwaitBackups()
	tables := func(neighbour *mqtttest.Server, group string) string {
		row := fmt.Sprintf(`[{"name":%q,"group":%q}]`, neighbour.Name, group)
		return `{"backups":` + row + `,"backs_up":` + row + `}`
	}
	for _, node := range cluster.Nodes {
		newAPIUser(t, &node.Endpoints).sees("GET cluster", "", `{"coordinator":"a","takeovers":[],
			"groups":[{"name":"east","representative":"a"},{"name":"west","representative":"b"}],"nodes":[
			{"name":"a","state":"up","mode":"global","capacity":10737418240,"backups":["b"],"backs_up":["b"],"neighbours":`+tables(b, "west")+`},
			{"name":"b","group":"west","capacity":1073741824,"backups_wanted":1,"backups":["a"],"neighbours":`+tables(a, "east")+`},
			{"name":"c","mode":"local","capacity":0,"backups":[],"backs_up":[],"neighbours":{"backups":[],"backs_up":[]}}]}`)
	}
	expectCommand(t, b, "cluster status", 0, "b (1 of 2)", "(local)", "Too few backups: a.")
	expectCommand(t, b, "status", 0, "Too few backups")
	expectMetrics(t, a, map[string]int{"backups": 1, "backups_wanted": 2, "copies_held": 1, "nodes_short_of_backups": 1})

	cluster.Join(localMode) // it offers room all the same
	u := newAPIUser(t, &b.Endpoints)
	u.awaits("GET status", `{"short_of_backups":null}`)
	u.awaits("GET cluster", `{"nodes":[{"backups":["d","b"]},{"name":"b"},{"name":"c"},{"mode":"local","backups":[]}]}`)
	expectMetrics(t, a, map[string]int{"backups": 2, "nodes_short_of_backups": 0})

	reader := b.Connect(v5, "reader").Subscribe(1, "news")
	a.Connect(v5, "writer").Publish("news", "abroad", 1)
	reader.Take("news", "abroad")
	expectMetrics(t, a, map[string]int{"crossed_out_total": 1})
	expectMetrics(t, b, map[string]int{"crossed_in_total": 1})

	manual, err := os.ReadFile("../docs/monitoring.md")
	mqtttest.Check(t, err)
	for line := range strings.Lines(string(u.expect(http.StatusOK, "GET /metrics", ""))) {
		if words := strings.Fields(line); strings.HasPrefix(line, "# TYPE heirmq_") && !strings.Contains(string(manual), "`"+words[2]+"`") {
			t.Errorf("the manual lacks %s", words[2])
		}
	}
}

// leaveSessions leaves sessions on a node, each with one message in its queue.
func leaveSessions(node *mqtttest.Server, count int) {
	for i := range count {
		node.Connect(v5, fmt.Sprint("meter-", i), mqtttest.Persistent).Subscribe(1, "tariff").Disconnect()
	}
	writer := node.Connect(v5, "writer")
	writer.Publish("tariff", "", 1)
	writer.Disconnect()
}

// expectEachSessionOnce asks for the sessions of leaveSessions in every way.
func expectEachSessionOnce(u *apiUser, count int) api.Cluster {
	u.t.Helper()
	expectSame(u.t, "the clients listed", len(readAPI[api.Page[api.Client]](u, "GET clients", "").Items), count)
	expectSame(u.t, "the queue", len(readAPI[api.Page[api.Message]](u, "GET clients/meter-0/queue", "").Items), 1)
	expectSame(u.t, "the subscribers", len(readAPI[api.Explanation](u, "POST explain", `{"topic":"tariff"}`).Subscribers), count)
	expectSame(u.t, "the sessions in the status", readAPI[api.Status](u, "GET status", "").Sessions, count)
	u.sees("GET bans", "", `{"items":[]}`)
	shown, sessions := readAPI[api.Cluster](u, "GET cluster", ""), 0
	for _, node := range shown.Nodes {
		sessions += node.Sessions
	}
	expectSame(u.t, "the nodes' sessions", sessions, count)
	return shown
}

func TestTheAPIAnswersThroughoutATakeover(t *testing.T) {
	cluster, nodes, operators := serveOperated(t, withShortLease()...)
	const sessions = 20
	leaveSessions(nodes[2], sessions)
	cluster.AwaitBackups()
	cluster.Destroy(nodes[2])
	var shown api.Cluster
	mqtttest.Eventually(t, "the takeover to end", func() bool {
		expectEachSessionOnce(operators[0], sessions)
		shown = expectEachSessionOnce(operators[1], sessions)
		expectSame(t, "the number of nodes", len(shown.Nodes), 3)
		return shown.Nodes[2].Retired
	})
	promoted := nodes[shown.Nodes[2].Heir[0]-'a']
	operators[1].sees("GET cluster", "", `{"takeovers":[],"nodes":[{"name":"a"},{"name":"b"},{"state":"down","taking_over":null,"backups":[],"sessions":0}]}`)
	operators[1].awaits("GET status", fmt.Sprintf(`{"missing":null,"queued":%d}`, sessions))
	expectMetrics(t, promoted, map[string]int{"takeovers_begun_total": 1, "takeovers": 0, `nodes{state="up"}`: 2, `nodes{state="down"}`: 1})
	expectCommand(t, promoted, "cluster status", 0, "taken over by "+promoted.Name)

	expectCommand(t, promoted, "cluster remove c", 0)
	for _, u := range operators[:2] {
		expectSame(t, "the number of nodes", len(expectEachSessionOnce(u, sessions).Nodes), 2)
	}
}

func TestATakeoverAndADrainSayWhomTheyWaitFor(t *testing.T) {
	cluster, _ := serveNodes(t, 1, "--backups", "1", "--min-copies", "1", "--lease", shortLease.String())
	a, b, c := cluster.Nodes[0], cluster.Join("--backup-capacity", "0"), cluster.Join(localMode, "--backup-capacity", "0")
	d, u := cluster.Join("--backup-capacity", "0"), newAPIUser(t, &a.Endpoints)
	joinVoters(cluster, 1)
	leaveSessions(b, 2)
	cluster.AwaitBackups()
	cluster.Stop(c)
	cluster.Destroy(b)

	u.awaits("GET cluster", `{"takeovers":[{"node":"b","heir":"a","sessions":0,"waiting_for":["c"]}],
		"nodes":[{"name":"a","sessions":2},{"name":"b","state":"down","heir":"a","taking_over":true},{"name":"c"},{"name":"d"},{"vote_only":true}]}`)
	u.sees("GET status", "", `{"taking_over":["b"],"missing":["c"],"sessions":2}`)
	expectMetrics(t, d, map[string]int{"takeovers": 1, "takeovers_begun_total": 0, `nodes{state="up"}`: 3, `nodes{state="down"}`: 2})
	expectCommand(t, d, "cluster status", 0, "being taken over by a", "it ends once these are up or removed: c")
	expectCommand(t, a, "cluster drain b", 1, `node "b" is being taken over`)
	expectCommand(t, a, "cluster drain c", 1, `node "c" is down`)
	expectCommand(t, a, "cluster drain d --no-wait", 0, "is being drained")
	u.sees("GET cluster", "", `{"nodes":[{"name":"a"},{"name":"b"},{"name":"c"},{"state":"draining","retired":null},{"name":"e"}]}`)
	expectCommand(t, a, "cluster drain d --timeout 2s", 1, "still draining", "once these are up or removed: c")
	expectCommand(t, a, "cluster remove b", 1, `node "a" is taking over the sessions of node "b", and cannot end until node "c" is up or removed`)

	expectCommand(t, a, "cluster remove c", 0)
	expectCommand(t, a, "cluster remove b", 0)
	expectCommand(t, a, "cluster drain d", 0, "Drained node d")
	expectSame(t, "the number of nodes", len(expectEachSessionOnce(u, 2).Nodes), 3)
}

func TestOperatorsDrainANodeFromAnyNode(t *testing.T) {
	cluster, nodes, operators := serveOperated(t)
	const sessions = 20
	leaveSessions(nodes[2], sessions)
	operators[0].do("POST cluster/nodes/c/drain", "")
	mqtttest.Eventually(t, "the drain to end", func() bool {
		node := expectEachSessionOnce(operators[1], sessions).Nodes[2]
		if node.State == api.NodeUp {
			t.Fatal("a node has not heard of the drain")
		}
		return node.Retired
	})
	expectCommand(t, nodes[1], "cluster drain c", 0, "Drained node c")
	expectCommand(t, nodes[1], "cluster status", 0, "drained")
	expectCommand(t, nodes[1], "cluster drain b", 0, "Drained node b")
	expectCommand(t, nodes[0], "cluster drain a", 1, "no other node")
	expectEachSessionOnce(operators[0], sessions)

	drained := operators[1]
	drained.expect(http.StatusServiceUnavailable, "GET /readyz", "")
	for _, call := range []string{"GET clients", "DELETE clients/meter-0/tags", "GET backup", "POST cluster/nodes/a/drain", "DELETE cluster/nodes/b"} {
		drained.refused(http.StatusServiceUnavailable, call, "", "has been drained")
	}
	expectCommand(t, nodes[1], "cluster status", 1, "has been drained")
	expectCommand(t, nodes[1], "cluster recover --yes", 1, "has been drained")
	expectCommand(t, nodes[1], "status", 1, "drained")
	expectMetrics(t, nodes[1], map[string]int{"backups_wanted": 0, "nodes_short_of_backups": 0})

	expectCommand(t, nodes[0], "cluster remove b", 0)
	cluster.Restart(nodes[2])
	operators[0].awaits("GET cluster", `{"nodes":[{"name":"a"},{"name":"c","state":"up","retired":null,"sessions":0}]}`)
}
