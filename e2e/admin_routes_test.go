package e2e

import (
	"archive/tar"
	"bytes"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestAPIServesEveryDescribedOperation(t *testing.T) {
	mqtttest.OneProcess(t, "it names its node")
	t.Parallel()
	used := map[string]bool{"removeNode": true, "drainNode": true, "recoverCluster": true, "rebalance": true} // they need a cluster, whose tests call them
	for _, tour := range []func(*mqtttest.Broker, *apiUser){
		tourNode, tourClients, tourQueue, tourDeadLetters, tourRetained, tourTopics, tourBans, tourAccounts, tourTokens, tourTerms, tourHandOver, tourTags, tourWebhooks, tourBridges,
	} {
		broker := mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.Node = "nœud" })
		operator := newAPIUser(t, &broker.Endpoints)
		operator.used = used
		tour(broker, operator)
	}
	document, err := apiDescription()
	mqtttest.Check(t, err)
	for _, item := range document.Paths.Map() {
		for _, operation := range item.Operations() {
			if !used[operation.OperationID] {
				t.Errorf("no test has called %s", operation.OperationID)
			}
		}
	}
}

func tourNode(broker *mqtttest.Broker, u *apiUser) {
	for _, path := range []string{"/healthz", "/readyz?probe=1", "/metrics"} {
		u.expect(http.StatusOK, "GET "+path, "")
	}
	u.sees("GET openapi.json", "", `{"info":{"title":"HeirMQ"}}`)
	broker.Connect(mqtttest.V5, "a").Subscribe(1, "x").Retain("y", "kept", 1)
	u.awaits("GET status", `{"node":"nœud","problem":null,"online":1,"sessions":1,"subscriptions":1,"retained":1,"connects":1,"messages_received":1}`)
	u.sees("GET cluster", "", `{"name":"","coordinator":"nœud","groups":[{"name":"default","representative":"nœud"}],
		"nodes":[{"name":"nœud","group":"default","state":"up","mode":"local","backups":[],"sessions":1,"connections":1}]}`)
	u.sees("POST reload", "", `{"nodes":[{"node":"nœud","result":"reloaded"}]}`)
	u.sees("GET audit", "", `{"items":[{"kind":"admin","path":"/api/v1/reload","detail":{"nodes":{"nœud":"reloaded"}}}]}`)
	u.refused(http.StatusConflict, "DELETE cluster/nodes/nœud", "", "is running")
	u.refused(http.StatusNotFound, "DELETE cluster/nodes/other", "", "no node")
	u.refused(http.StatusConflict, "POST cluster/nodes/nœud/drain", "", "runs alone")
	u.refused(http.StatusNotFound, "POST cluster/nodes/other/drain", "", "no node")
	u.refused(http.StatusConflict, "POST cluster/rebalance", `{"rate":10}`, "runs alone")
	u.refused(http.StatusBadRequest, "POST cluster/rebalance", `{"rate":0}`, "the rate must")
	u.refused(http.StatusConflict, "POST cluster/recover", `{"yes":true}`, "runs alone")
	mqtttest.Eventually(u.t, "the store's size", func() bool { return readAPI[api.Status](u, "GET status", "").DiskBytes > 0 })

	archive, last := tar.NewReader(bytes.NewReader(u.expect(http.StatusOK, "GET backup", ""))), ""
	for file, err := archive.Next(); err == nil; file, err = archive.Next() {
		last = file.Name
	}
	if last != "SHA256SUMS" {
		u.t.Errorf("the backup ends with %q", last)
	}
	broker.Restart(mqtttest.InMemory)
	u.refused(http.StatusConflict, "GET backup", "", "durability memory")
}

func tourClients(broker *mqtttest.Broker, u *apiUser) {
	await := u.trace("pump-1")
	pump := broker.Connect(mqtttest.V5, "pump-1", mqtttest.Persistent, mqtttest.Login("ann", "")).Subscribe(1, "a/#")
	await(`{"kind":"received","packet":"SUBSCRIBE","topic":"a/#"}`)
	phone := broker.Connect(mqtttest.V5, "phone", mqtttest.Persistent, mqtttest.Login("ann", ""))
	broker.Connect(mqtttest.V311, "pump-2")

	address := pump.Conn.LocalAddr().String()
	u.sees("GET clients/pump-1", "", `{"id":"pump-1","online":true,"node":"nœud","user":"ann","address":"`+address+`",
		"persistent":true,"subscriptions":[{"filter":"a/#","qos":1}],"tags":{},"queued":0,"dropped":0}`)
	u.sees("GET clients?search=pump", "", `{"items":[{"id":"pump-1"},{"id":"pump-2"}],"next":null}`)
	u.sees("GET clients?user=", "", `{"items":[{"id":"pump-2","protocol":"3.1.1"}]}`)
	u.sees("GET users", "", `{"items":[{"name":"ann","count":2}]}`)
	u.sees("GET users?search=nn", "", `{"items":[{"name":"ann"}]}`)
	u.sees("GET users?connections=1", "", `{"items":[{"count":2,"connections":[{"client":"phone"}]}]}`)
	u.sees("GET users?search=bob", "", `{"items":[]}`)
	u.sees("GET users/ann", "", `{"connections":[{"client":"phone"},{"client":"pump-1","node":"nœud","address":"`+address+`"}]}`)

	u.do("DELETE clients/pump-1/connection", "")
	pump.ExpectDisconnect(0x98)
	u.refused(http.StatusNotFound, "DELETE clients/pump-1/connection", "", "not connected")
	u.sees("GET clients?online=false&user=ann", "", `{"items":[{"id":"pump-1","address":null}]}`)

	u.do("DELETE clients/phone", "")
	phone.ExpectDisconnect(0x98)
	u.refused(http.StatusNotFound, "GET users/ann", "", "no connection")
	broker.Restart()
	u.refused(http.StatusNotFound, "GET clients/phone", "", "no session")
	u.sees("GET clients", "", `{"items":[{"id":"pump-1"}]}`)
}

func tourQueue(broker *mqtttest.Broker, u *apiUser) {
	reader := broker.Connect(mqtttest.V5, "reader", mqtttest.Persistent, mqtttest.ReceiveMaximum(1)).Subscribe(1, "a/+")
	writer := broker.Connect(mqtttest.V5, "writer")
	writer.Publish("a/1", "hi", 1)
	writer.Publish("a/2", strings.Repeat("x", 5000), 1)
	writer.Publish("a/3", "", 1)
	reader.ExpectMessage("a/1", "hi")
	u.sees("GET clients/reader/queue", "", `{"items":[{"topic":"a/1","payload":"aGk=","publisher":"writer","state":"in_flight"},
		{"topic":"a/2","size":5000,"state":"queued"},{"topic":"a/3","payload":""}]}`)
	u.sees("POST explain", `{"from":"writer","topic":"a/b"}`, `{"subscribers":[{"client":"reader","filter":"a/+","delivered":true}]}`)
	u.sees("GET clients/reader", "", `{"queued":3,"in_flight":1}`)

	broker.Restart()
	expectPaged(u, "GET clients/reader/queue", "topic", "a/1", "a/2", "a/3")
	u.sees("DELETE clients/reader/queue", "", `{"purged":3}`)
	broker.Restart()
	u.sees("GET clients/reader", "", `{"queued":0,"dropped":3,"drops":{"purged":3}}`)
	broker.Connect(mqtttest.V5, "reader", mqtttest.Persistent).ExpectNothing()
}

func tourRetained(broker *mqtttest.Broker, u *apiUser) {
	writer := broker.Connect(mqtttest.V5, "writer")
	for _, topic := range []string{"a/1/on", "a/2/off", "a/2/on", "b c"} {
		writer.Retain(topic, "hi", 1)
	}
	broker.Restart()
	expectPaged(u, "GET retained", "topic", "a/1/on", "a/2/off", "a/2/on", "b c")
	u.sees("GET retained?filter=b+c", "", `{"items":[{"topic":"b c","payload":"aGk=","qos":1}]}`)
	u.refused(http.StatusBadRequest, "DELETE retained?filter=a/+/on", "", "%2B")
	u.sees("DELETE retained?filter=a/%2B/on", "", `{"deleted":2}`)
	broker.Restart()
	u.sees("GET retained?filter=a/%23", "", `{"items":[{"topic":"a/2/off"}]}`)
}

func tourTopics(broker *mqtttest.Broker, u *apiUser) {
	reader := broker.Connect(mqtttest.V5, "reader").Subscribe(2, "a/1", "$tag/region/b")
	u.do("POST publish", `{"topic":"a/0","payload":"before","retain":true}`)
	await := u.follow("GET watch?filter=a/%2B", `{"items":[]}`)
	u.do("POST publish", `{"topic":"a/1","payload":"hi"}`)
	if m := reader.Take("a/1", "hi"); m.QoS != 1 {
		u.t.Errorf("got %v", m)
	}
	await(`{"items":[{"topic":"a/1","payload":"aGk=","size":2,"count":1}]}`)
	u.sees("GET retained", "", `{"items":[{"topic":"a/0"}]}`)

	u.do("POST tags", `{"reader":{"region":["north"]},"pump":{"region":["north"]}}`)
	u.do("POST publish", `{"topic":"b","payload":"untagged"}`)
	u.do("POST publish", `{"topic":"b","payload":"tagged","from":"pump","qos":2}`)
	reader.Take("b", "tagged")

	for body, words := range map[string]string{
		`{}`: "empty", `{"topic":"a/#"}`: "wildcard", `{"topic":"$SYS/a"}`: "reserved",
		`{"topic":"a","qos":3}`: "qos", `{"topic":"a","from":"\u0000"}`: "not a client id",
	} {
		u.refused(http.StatusBadRequest, "POST publish", body, words)
	}
	for filter, words := range map[string]string{
		"a%23": "wildcard", "$share/g/a": "plain", "$heir/standby": "plain", "%FF": "UTF-8", strings.Repeat("a/", 200): "refused the filter",
	} {
		u.refused(http.StatusBadRequest, "GET watch?filter="+filter, "", words)
	}
	broker.Reload(func(cfg *heirmq.Config) { cfg.Limits.MaxRetained = 1 })
	u.refused(http.StatusConflict, "POST publish", `{"topic":"c","payload":"x","retain":true}`, "limit on retained")
}

func TestAPILimitsWatches(t *testing.T) {
	mqtttest.OneProcess(t, "the limit is each node's own")
	t.Parallel()
	u := newAPIUser(t, &mqtttest.Start(t, mqtttest.InMemory).Endpoints)
	for range 16 {
		u.follow("GET watch", `{"items":[]}`)
	}
	u.refused(http.StatusConflict, "GET watch", "", "16 watches")
}

func tourBans(_ *mqtttest.Broker, u *apiUser) {
	u.sees("GET bans", "", `{"items":[]}`)
	ids := []string{u.ban(`{"user":"a"}`), u.ban(`{"client":"b"}`), u.ban(`{"address":"192.0.2.7/24","reason":"noisy","until":"2999-01-01T00:00:00Z"}`)}
	expectPaged(u, "GET bans", "id", slices.Sorted(slices.Values(ids))...)
	u.sees("GET bans?search=b", "", `{"items":[{"client":"b"}]}`)
	u.sees("GET bans?search=a", "", `{"items":[{"user":"a"}]}`)
	u.sees("GET bans?search=0.2.", "", `{"items":[{"reason":"noisy"}]}`)
	u.sees("GET bans?search=nois", "", `{"items":[{"reason":"noisy"}]}`)
	u.do("DELETE bans/"+ids[0], "")
	u.do("DELETE bans/"+ids[1], "")
	u.refused(http.StatusNotFound, "DELETE bans/"+ids[1], "", "no ban")
	u.sees("GET bans", "", `{"items":[{"address":"192.0.2.0/24","reason":"noisy","until":"2999-01-01T00:00:00Z","automatic":false}]}`)
}

// tourTerms shows the operator's settings winning over the clients' own, and
// those coming back when the operator's are cleared.
func tourTerms(broker *mqtttest.Broker, u *apiUser) {
	u.refused(http.StatusNotFound, "GET clients/worker/successors", "", "no successors")
	u.sees("PUT clients/worker/successors", `{"successors":["old-firmware"],"on":"any"}`,
		`{"successors":["old-firmware"],"on":"any","grace":"0s","source":"operator"}`)
	u.sees("PUT clients/old-firmware/offer", `{"standby":true,"mac":"02-00-00-00-00-0A","for":["worker"]}`,
		`{"standby":true,"all":false,"mac":"02:00:00:00:00:0a","for":["worker"],"source":"operator"}`)
	broker.Restart()

	chosen := broker.Connect(mqtttest.V311, "old-firmware").Subscribe(1, "$heir/offer?for=another", "jobs")
	spare := broker.Connect(mqtttest.V5, "spare").Subscribe(1, "$heir/standby", "jobs")
	worker := broker.Connect(mqtttest.V5, "worker").Subscribe(1, "$heir/successor/spare", "jobs")
	broker.Connect(mqtttest.V5, "writer").Publish("jobs", "1", 1)
	worker.ExpectMessage("jobs", "1")
	chosen.ExpectNothing()
	worker.Disconnect()
	chosen.Take("jobs", "1")
	spare.ExpectNothing()

	broker.Connect(mqtttest.V5, "worker").Subscribe(1, "$heir/successor/spare")
	u.do("DELETE clients/worker/successors", "")
	u.do("DELETE clients/old-firmware/offer", "")
	u.sees("GET clients/worker/successors", "", `{"successors":["spare"],"on":"failure","source":"client"}`)
	u.sees("GET clients/old-firmware/offer", "", `{"standby":false,"for":["another"],"source":"client"}`)
}

// TestOperatorHandsOverAConnectedClient is the tour that a cluster can take too.
func TestOperatorHandsOverAConnectedClient(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	tourHandOver(broker, newAPIUser(t, &broker.Endpoints))
}

func tourHandOver(broker *mqtttest.Broker, u *apiUser) {
	worker := broker.Connect(mqtttest.V5, "worker", mqtttest.Persistent).Subscribe(1, "$heir/successor/spare", "jobs")
	writer := broker.Connect(mqtttest.V5, "writer")
	u.sees("GET successions", "", `{"items":[{"client":"worker","state":"online","uncovered":true}]}`)
	u.refused(http.StatusConflict, "POST clients/writer/hand-over", "", "no successors")
	u.refused(http.StatusNotFound, "DELETE clients/worker/hand-over", "", "not handed over")

	spare := broker.Connect(mqtttest.V5, "spare").Subscribe(1, "$heir/standby", "jobs")
	u.sees("POST clients/worker/hand-over", "", `{"state":"covered","successor":"spare","held":true}`)
	writer.Publish("jobs", "during", 1)
	if heirFor := spare.Take("jobs", "during").User("heir-for"); heirFor != "worker" {
		u.t.Errorf("heir-for is %q", heirFor)
	}
	spare.Ping()
	worker.ExpectNothing()
	u.sees("GET successions", "", `{"items":[{"client":"spare","covers":["worker"]},{"client":"worker","state":"covered","uncovered":false}]}`)
	u.sees("GET successions?state=covered&search=spa", "", `{"items":[{"client":"worker"}]}`)
	u.sees("GET successions?uncovered=true", "", `{"items":[]}`)
	u.refused(http.StatusBadRequest, "GET successions?state=gone", "", "waiting")

	u.do("DELETE clients/worker/hand-over", "")
	writer.Publish("jobs", "after", 1)
	worker.Take("jobs", "after")
	spare.ExpectNothing()
}

func tourTags(broker *mqtttest.Broker, u *apiUser) {
	u.sees("GET clients/w1/tags", "", `{}`)
	u.sees("PUT clients/w1/tags", `{"region":["north","east"]}`, `{"region":["east","north"]}`)
	u.do("POST tags", `{"s1":{"region":["north"]},"s2":{"region":["east"]},"s3":{"region":["west"]},"gone":null}`)
	u.refused(http.StatusBadRequest, "POST tags", `{"s1":null,"s2":{"region":true}}`, `client "s2"`)
	expectPaged(u, "GET tags", "client", "s1", "s2", "s3", "w1")
	u.do("POST tags/move", `{"key":"region","values":["east"],"from":"w1","to":"w2"}`)
	u.sees("GET tags?key=region&value=east", "", `{"items":[{"client":"s2"},{"client":"w2","tags":{"region":["east"]}}]}`)

	u.sees("PUT clients/w1/tag-keys", `["region"]`, `["region"]`)
	u.sees("GET clients/w1/tag-keys", "", `["region"]`)
	broker.Connect(mqtttest.V5, "w1").Subscribe(1, "data")
	broker.Connect(mqtttest.V5, "s3").Publish("data", "", 1)
	u.sees("GET tags/coverage", "", `{"items":[{"client":"s3","topic":"data","messages":1}]}`)

	const balance = `{"key":"region","workers":["w1","w2"]}`
	u.sees("POST tags/balance", balance, `{"moves":[{"value":"west","from":""}],"workers":[{"id":"w1"},{"id":"w2"}]}`)
	u.sees("POST tags/balance", balance, `{"moves":[]}`)
	u.do("DELETE clients/w1/tag-keys", "")
	u.refused(http.StatusNotFound, "GET clients/w1/tag-keys", "", "no tag keys")
	u.sees("PATCH clients/w1/tags", `{"set":{"line":[1,2]},"remove":{"region":null}}`, `{"line":["1","2"],"region":null}`)
	u.sees("GET tags/export?key=line", "", `{"items":[{"client":"w1"}]}`)
	u.do("DELETE clients/w1/tags", "")
	u.sees("GET clients/w1/tags", "", `{}`)
}

func tourWebhooks(broker *mqtttest.Broker, u *apiUser) {
	in := newInbox(u.t)
	u.refused(http.StatusBadRequest, "PUT webhooks/a", in.hook("jobs/#"), "allow-list")
	broker.Reload(calling(in.URL))
	for _, id := range []string{"c", "a", "b%2F1"} {
		u.sees("PUT webhooks/"+id, in.hook("jobs/#"), `{"filter":"jobs/#","url":"`+in.URL+`","state":"ok","queued":0}`)
	}
	u.sees("PUT webhooks/a", `{"filter":"x","filters":["$heir/offer","y"],"url":"`+in.URL+`/new","authorization":"Bearer t"}`, `{"secret":null}`)
	broker.Restart()
	u.sees("GET webhooks/a", "", `{"id":"a","client":"$web/hook/a","filter":"x","filters":["$heir/offer","x","y"],
		"url":"`+in.URL+`/new","has_authorization":true,"secret":null}`)
	expectPaged(u, "GET webhooks", "id", "a", "b/1", "c")

	for body, words := range map[string]string{
		in.hook("a/#/b"):           "a/#/b",
		in.hook("$heir/nonsense"):  "$heir/nonsense",
		`{"url":"` + in.URL + `"}`: "give a filter",
		`{"filter":"a"}`:           "not a URL",
		`{"filter":"a","url":"` + in.URL + `","secret":"short"}`:            "16 to",
		`{"filter":"a","url":"` + in.URL + `","authorization":"a\r\nB: c"}`: "one line",
	} {
		u.refused(http.StatusBadRequest, "PUT webhooks/c", body, words)
	}
	u.sees("GET webhooks/c", "", `{"filters":["jobs/#"]}`)
	u.do("DELETE webhooks/c", "")
	u.refused(http.StatusNotFound, "GET webhooks/c", "", "no webhook")
	u.refused(http.StatusNotFound, "DELETE webhooks/c", "", "no webhook")
	u.refused(http.StatusNotFound, "GET clients/$web%2Fhook%2Fc", "", "no session")
}

// expectPaged reads a list two items at a time, and compares one field of each.
func expectPaged(u *apiUser, call, field string, want ...string) {
	u.t.Helper()
	var got []string
	for after, more := "", true; more && len(got) <= len(want); more = after != "" {
		page := readAPI[api.Page[map[string]any]](u, call+"?limit=2&after="+url.QueryEscape(after), "")
		if after = page.Next; len(page.Items) > 2 {
			u.t.Errorf("%s: %d items in a page of 2", call, len(page.Items))
		}
		for _, item := range page.Items {
			got = append(got, fmt.Sprint(item[field]))
		}
	}
	if !slices.Equal(got, want) {
		u.t.Errorf("%s: got %q; want %q", call, got, want)
	}
}

// These tours hold wherever their clients are, so they can be spread over a cluster.
func TestAPIOperatesOnMessagesBansTermsAndTags(t *testing.T) {
	t.Parallel()
	for _, tour := range []func(*mqtttest.Broker, *apiUser){tourQueue, tourRetained, tourBans, tourAccounts, tourTokens, tourTerms, tourTags, tourWebhooks} {
		broker := mqtttest.Start(t)
		tour(broker, newAPIUser(t, &broker.Endpoints))
	}
}

func TestAPITakesAnyClientIDAndUserName(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory)
	operator := newAPIUser(t, &broker.Endpoints)
	ids := []string{".", "..", "/", "//", "a/../b", "a/queue", "100%", "%2F", "a b+c?d#e", "zoë", "<b>", "queue", strings.Repeat("é", 30_000)}
	for _, id := range ids {
		broker.Connect(mqtttest.V5, id, mqtttest.Login(id, ""))
		client, user := "GET clients/"+url.PathEscape(id), "GET users/"+url.PathEscape(id)
		if readAPI[api.Client](operator, client, "").ID != id || readAPI[api.User](operator, user, "").Name != id {
			t.Errorf("%.40q: got another", id)
		}
		operator.sees(client+"/queue", "", `{"items":[]}`)
	}
	slices.Sort(ids)
	expectPaged(operator, "GET clients", "id", ids...)
	expectPaged(operator, "GET users", "name", ids...)
}

func TestAPINamesWhatIsWrongWithARequest(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory)
	operator := newAPIUser(t, &broker.Endpoints)
	for _, bad := range [][3]string{
		{"GET clients?limit=0", "", "from 1 to 10000"},
		{"GET clients?limit=10001", "", "from 1 to 10000"},
		{"GET clients?online=yes", "", "true or false"},
		{"GET clients?serach=a", "", `unknown parameter "serach"`},
		{"GET clients?search=a&search=b", "", "twice"},
		{"GET clients?search=100%", "", "escape"},
		{"GET clients/a/queue?after=x", "", "not a place"},
		{"GET tags?value=north", "", "needs key"},
		{"GET retained?filter=%23/a", "", "last level"},
		{"DELETE retained", "", "say what to delete"},
		{"POST explain", "", "missing or cut short"},
		{"POST explain", `{"topic":"a"`, "cut short"},
		{"POST explain", `{"topic":"a"} {}`, "more follows"},
		{"POST explain", `{"topik":"a"}`, `unknown field "topik"`},
		{"POST explain", `{"topic":1}`, "topic cannot be a JSON number"},
		{"POST explain", `["a"]`, "a JSON array"},
		{"POST explain", `{"topic":"a/#"}`, ""},
		{"POST explain", `{"topic":"a","qos":3}`, "QoS 3"},
		{"POST bans", "{\"user\":\"zo\xeb\"}", "not UTF-8"},
		{"POST bans", `{"user":"a","client":"b"}`, "exactly one"},
		{"POST bans", `{"address":"example.com"}`, "not an IP address"},
		{"PUT clients/a/offer", "null", "null"},
		{"PUT clients/a/offer", `{"mac":"1"}`, "MAC"},
		{"PUT clients/a/successors", `{"successors":[]}`, ""},
		{"PUT clients/a/successors", `{"successors":["b"],"grace":"5"}`, "duration"},
		{"PUT clients/%00/tags", `{"a":["b"]}`, "not a client id"},
		{"PATCH clients/a/tags", `{}`, "nothing to set or remove"},
		{"PATCH clients/a/tags", `{"set":{"a":1},"remove":{"a":null}}`, "both set and removed"},
		{"PATCH clients/a/tags", `{"remove":{"a":[]}}`, "no values to remove"},
		{"POST tags", `[]`, "expected an object"},
		{"POST tags", `{"a":null,"a":{"b":["c"]}}`, `"a" is given twice`},
		{"POST tags", `{"a":{"b":["c"]}`, "cut short"},
	} {
		operator.refused(http.StatusBadRequest, bad[0], bad[1], bad[2])
	}
	for _, path := range []string{"/nothing", "nothing", "clients/", "clients/a/b", "clients//queue"} {
		operator.refused(http.StatusNotFound, "GET "+path, "", "no route")
	}
	operator.refused(http.StatusMethodNotAllowed, "POST clients/a/tags", "", "DELETE, GET, PATCH, PUT")
	if allowed := operator.open("PUT /healthz", "").header.Get("Allow"); allowed != "GET" {
		t.Errorf("Allow is %q", allowed)
	}
	operator.sees("GET tags", "", `{"items":[]}`)
	operator.sees("GET bans", "", `{"items":[]}`)

	// The limit is known from the header, so the body need not be sent.
	conn := mqtttest.Dial(t, strings.Replace(broker.HTTP, "http", "mqtt", 1), nil)
	_, err := fmt.Fprint(conn, "POST /api/v1/tags HTTP/1.1\r\nHost: localhost\r\nContent-Length: 300000000\r\n\r\n")
	mqtttest.Check(t, err)
	var protocol string
	var status int
	if _, err := fmt.Fscan(conn, &protocol, &status); err != nil || status != http.StatusRequestEntityTooLarge {
		t.Errorf("got %d, %v", status, err)
	}
}

func TestAPITakesBodiesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	operator := newAPIUser(t, &mqtttest.Start(t, mqtttest.InMemory).Endpoints)
	const clean = "{\n\"site\": [\"Orléans\"]\n}\n"
	for i, saved := range []string{savedOnWindows(clean), savedAsUTF16(t, clean)} {
		operator.sees(fmt.Sprintf("PUT clients/%d/tags", i), saved, clean)
	}
}

func TestAPITakesABatchOfTagsLargerThanOtherBodies(t *testing.T) {
	t.Parallel()
	operator := newAPIUser(t, &mqtttest.Start(t, mqtttest.InMemory).Endpoints)
	var batch strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&batch, `"%09000d":{"line":["%d"]},`, i, i)
	}
	operator.do("POST tags", "{"+batch.String()+`"last":null}`)
	operator.sees("GET status", "", `{"tagged_clients":1000}`)
}
