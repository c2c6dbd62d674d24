package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// serveOperated starts three nodes, and returns each with an operator who asks it.
func serveOperated(t *testing.T, flags ...string) (*mqtttest.Cluster, []*mqtttest.Server, []*apiUser) {
	t.Helper()
	cluster, _ := serveNodes(t, 3, flags...)
	var operators []*apiUser
	for _, node := range cluster.Nodes {
		operators = append(operators, newAPIUser(t, &node.Endpoints))
	}
	return cluster, cluster.Nodes, operators
}

// succeed runs an operator's command against a node, and returns what it prints.
func succeed(t *testing.T, node *mqtttest.Server, args ...string) string {
	t.Helper()
	return mqtttest.RunCommand(t, mqtttest.Command(t, append(args, "--server", node.HTTP)...)).Succeed()
}

func TestAnyNodeDescribesTheCluster(t *testing.T) {
	cluster, _ := serveNodes(t, 1, "--backup-mode", "local", "--backup-capacity", "0")
	a, b, c := cluster.Nodes[0], cluster.Join(), cluster.Join()
	b.Connect(v5, "here")
	b.Connect(v5, "away", mqtttest.Persistent).Subscribe(1, "a").Disconnect()
	for _, node := range cluster.Nodes {
		newAPIUser(t, &node.Endpoints).awaits("GET cluster", `{"coordinator":"a","groups":[{"name":"default","representative":"a"}],"nodes":[
			{"name":"a","state":"up","mode":"local","capacity":0,"backups":[],"backs_up":[],"sessions":0},
			{"name":"b","state":"up","sessions":2,"connections":1},{"name":"c","state":"up"}]}`)
	}
	cluster.Stop(a)
	newAPIUser(t, &c.Endpoints).awaits("GET cluster", `{"coordinator":"b","groups":[{"representative":"b"}],"nodes":[{"state":"down"},{"state":"up"},{"state":"up"}]}`)
	lines := strings.Split(succeed(t, c, "cluster", "status"), "\n")
	if len(lines) < 4 || !strings.Contains(lines[1], "down") || !strings.HasSuffix(lines[2], "coordinator, representative") {
		t.Errorf("got %q", lines)
	}
	if operator := newAPIUser(t, &c.Endpoints); !operator.holds([]byte(succeed(t, c, "cluster", "status", "--json")), `{"coordinator":"b"}`) {
		t.Error("the JSON names another coordinator")
	}
}

func TestAClientIsOperatedFromAnyNode(t *testing.T) {
	_, nodes, operators := serveOperated(t)
	reader := nodes[0].Connect(v5, "reader", mqtttest.Persistent, mqtttest.ReceiveMaximum(1), mqtttest.Login("ann", "")).Subscribe(1, "a/+")
	writer := nodes[1].Connect(v5, "writer", mqtttest.Login("ann", ""))
	for i := range 450 { // more than one call carries
		writer.Publish("a/"+strconv.Itoa(i), "hi", 1)
	}
	for _, u := range operators {
		u.sees("GET clients/reader", "", `{"online":true,"node":"a","node_down":null,"user":"ann","protocol":"5.0",
			"address":"`+reader.Conn.LocalAddr().String()+`","subscriptions":[{"filter":"a/+"}],"queued":450,"in_flight":1}`)
		u.sees("GET users/ann", "", `{"count":2,"connections":[{"client":"reader","node":"a"},{"client":"writer","node":"b"}]}`)
		queue := readAPI[api.Page[api.Message]](u, "GET clients/reader/queue?limit=440", "")
		if len(queue.Items) != 440 || queue.Next != "440" || queue.Items[439].Topic != "a/439" {
			t.Fatalf("got %d messages, and then %q", len(queue.Items), queue.Next)
		}
	}
	reader.ExpectMessage("a/0", "hi")
	operators[2].do("DELETE clients/reader/connection", "")
	reader.ExpectDisconnect(0x98)
	operators[1].refused(http.StatusNotFound, "DELETE clients/reader/connection", "", "not connected")
	operators[1].sees("DELETE clients/reader/queue", "", `{"purged":450}`)
	operators[2].sees("GET clients?online=false", "", `{"items":[{"id":"reader","queued":0,"drops":{"purged":450}}]}`)
	operators[2].do("DELETE clients/reader", "")
	for _, u := range operators {
		u.refused(http.StatusNotFound, "GET clients/reader", "", "no session")
		u.refused(http.StatusNotFound, "DELETE clients/reader/queue", "", "no session")
	}
}

func TestListsArePagedAcrossNodes(t *testing.T) {
	cluster, nodes, _ := serveOperated(t)
	anyNode := newAPIUser(t, cluster.Running())
	nodes[0].Connect(v5, "worker").Subscribe(1, "$tag/region/data")
	var ids []string
	for i := range 7 {
		id := "c" + strconv.Itoa(i)
		ids = append(ids, id)
		for _, node := range []*mqtttest.Server{nodes[i%3], nodes[(i+1)%3]} { // each leaves a forwarding stub
			c := node.Connect(v5, id, mqtttest.Persistent, mqtttest.Login(id, "")).Subscribe(1, "$heir/successor/spare")
			c.Publish("data", "", 1)
			c.Retain(id, "kept", 1)
		}
	}
	expectPaged(anyNode, "GET clients", "id", append(slices.Clone(ids), "worker")...)
	expectPaged(anyNode, "GET users", "name", ids...)
	expectPaged(anyNode, "GET successions", "client", ids...)
	anyNode.sees("GET successions?limit=1&search=c6&uncovered=true", "", `{"items":[{"client":"c6"}],"next":null}`)
	anyNode.sees("GET successions?limit=1&uncovered=false", "", `{"items":[],"next":null}`)
	expectPaged(anyNode, "GET retained", "topic", ids...)
	expectPaged(anyNode, "GET tags/coverage", "client", ids...)
	expectPaged(anyNode, "GET tags/coverage", "messages", slices.Repeat([]string{"2"}, len(ids))...)

	anyNode.awaits("GET status", `{"online":8,"sessions":8,"subscriptions":1,"retained":7,"messages_received":28,"missing":null}`)
	for name, want := range map[string]int{
		"sessions": 8, "clients_online": 8, "subscriptions": 1, "cluster_session_moves_total": 7, `cluster_nodes{state="up"}`: 9,
	} {
		mqtttest.Eventually(t, fmt.Sprint(name, " to add up to ", want), func() bool { return metricOf(t, cluster.Running(), "heirmq_"+name) == want })
	}
	for _, name := range []string{"cluster_messages_forwarded_total", "cluster_messages_arrived_total", "redis_commands_total", "redis_sent_bytes_total"} {
		if metricOf(t, cluster.Running(), "heirmq_"+name) == 0 {
			t.Errorf("%s is 0", name)
		}
	}
}

func TestRequestsFollowASessionThatMoves(t *testing.T) {
	_, nodes, operators := serveOperated(t)
	nodes[0].Connect(v5, "hopper", mqtttest.Persistent).Subscribe(1, "a").Disconnect()
	writer := nodes[0].Connect(v5, "writer")
	const queued = 20
	for range queued {
		writer.Publish("a", "", 1)
	}
	for hop := 1; hop <= 18; hop++ {
		// The request races with the move, so the CONNACK is not waited for.
		hopper := nodes[hop%3].Dial(v5)
		hopper.Send(v5.Hello("hopper", mqtttest.Persistent, mqtttest.ReceiveMaximum(1)))
		u := operators[hop/3%3]
		if got := readAPI[api.Page[api.Message]](u, "GET clients/hopper/queue", ""); len(got.Items) != queued {
			t.Fatalf("hop %d: the queue shows %d messages", hop, len(got.Items))
		}
		hopper.Next()
		u.sees("GET clients", "", `{"items":[{"id":"hopper","online":true,"node":"`+string(rune('a'+hop%3))+`"},{"id":"writer"}]}`)
	}
	last := nodes[1].Connect(v5, "hopper", mqtttest.Persistent, mqtttest.ReceiveMaximum(1))
	last.Receive()
	last.Close()
	operators[2].awaits("GET clients/hopper", `{"online":false}`)
	operators[2].sees("DELETE clients/hopper/queue", "", fmt.Sprintf(`{"purged":%d}`, queued))
}

func TestHandOverAcrossNodes(t *testing.T) {
	_, nodes, operators := serveOperated(t)
	worker := nodes[0].Connect(v5, "worker", mqtttest.Persistent).Subscribe(1, "$heir/successor/spare", "jobs")
	spare := nodes[1].Connect(v5, "spare").Subscribe(1, "$heir/standby", "jobs")
	writer, u := nodes[2].Connect(v5, "writer"), operators[2]
	worker.Disconnect()
	u.awaits("GET clients/worker", `{"online":false}`)
	writer.Publish("jobs", "waiting", 1)
	u.sees("POST clients/worker/hand-over", "", `{"state":"covered","successor":"spare","held":true,"node":"b"}`)
	spare.Take("jobs", "waiting")
	spare.Ping()
	operators[0].sees("GET successions", "", `{"items":[{"client":"spare","state":"online","covers":["worker"]},{"client":"worker","state":"covered"}]}`)
	operators[0].explains(`{"from":"writer","topic":"jobs"}`, "worker inherited, spare standby")

	u.do("DELETE clients/worker/hand-over", "")
	operators[0].refused(http.StatusNotFound, "DELETE clients/worker/hand-over", "", "not handed over")
	writer.Publish("jobs", "after", 1)
	nodes[0].Connect(v5, "worker", mqtttest.Persistent).Take("jobs", "after")
	spare.ExpectNothing()
}

func TestEndingASessionReachesThoseThatItLeftOnOtherNodes(t *testing.T) {
	_, nodes, operators := serveOperated(t)
	nodes[0].Connect(v5, "device").Subscribe(1, "$heir/successor/spare", "jobs")
	nodes[2].Connect(v5, "writer").Publish("jobs", "old", 1)
	rebooted := nodes[1].Connect(v5, "device")
	operators[2].sees("GET successions", "", `{"items":[{"client":"device","node":"a","replaced":true,"queued":1}]}`)
	operators[2].do("DELETE clients/device", "")
	rebooted.ExpectDisconnect(0x98)
	for _, u := range operators {
		u.sees("GET successions", "", `{"items":[]}`)
	}
}

func TestATraceFollowsAClientToANodeThatJoinsLater(t *testing.T) {
	cluster, nodes, operators := serveOperated(t)
	await := operators[0].trace("pump")
	nodes[1].Connect(v5, "pump", mqtttest.Persistent).Publish("first", "", 1)
	nodes[2].Connect(v5, "pump", mqtttest.Persistent).Publish("second", "", 1)
	await(`{"kind":"received","topic":"first","node":"b"}`)
	await(`{"kind":"closed","node":"b"}`)
	await(`{"kind":"received","topic":"second","node":"c"}`)

	joined := cluster.Join()
	nodes[2].Connect(v5, "pump", mqtttest.Persistent).Publish("third", "", 1)
	await(`{"topic":"third"}`) // by now a round has reached the new node
	joined.Connect(v5, "pump", mqtttest.Persistent)
	await(`{"kind":"sent","packet":"CONNACK","node":"d"}`)
}

func TestAutomaticBansAreListedAndLiftedFromAnyNode(t *testing.T) {
	_, nodes, operators := serveOperated(t, "--flap-count", "2")
	nodes[0].Connect(v5, "flapper")
	nodes[0].Connect(v5, "flapper")
	const banned = 0x8A
	for _, node := range nodes[:2] {
		operators[2].sees("GET clients", "", `{"items":[{"id":"flapper"}]}`) // every node has heard of the connects
		expectSame(t, "the CONNACK", node.Dial(v5).TryConnect("flapper"), banned)
	}
	operators[1].ban(`{"user":"eve"}`)
	type ban struct {
		ID        string
		Automatic bool
	}
	bans := readAPI[api.Page[ban]](operators[2], "GET bans", "").Items
	if len(bans) != 3 {
		t.Fatalf("got %v; want two automatic bans and the operator's", bans)
	}
	expectPaged(operators[0], "GET bans", "id", bans[0].ID, bans[1].ID, bans[2].ID)
	operators[2].sees("GET bans?search=eve", "", `{"items":[{"user":"eve"}]}`)
	operators[2].do("DELETE bans/"+bans[slices.IndexFunc(bans, func(b ban) bool { return b.Automatic })].ID, "")
	operators[0].sees("GET bans", "", `{"items":[{"user":"eve"}]}`)
	nodes[2].Connect(v5, "flapper")
}
