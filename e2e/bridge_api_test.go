package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

func reaching(urls ...string) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.ConnectorAllowURLs = urls }
}

// bridgeBody is the definition of a bridge that sends up/# and brings down/#, with further fields.
func bridgeBody(url string, fields ...string) string {
	return "{" + strings.Join(append(fields, fmt.Sprintf(`"url":%q,"topics":[{"filter":"up/#"},{"filter":"down/#","direction":"in"}]`, url)), ",") + "}"
}

// hangingUp returns the URL of a server that takes no client. A closed port could become another test's.
func hangingUp(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	mqtttest.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return "mqtt://" + listener.Addr().String()
}

func tourBridges(site *mqtttest.Broker, u *apiUser) {
	hub := mqtttest.Start(u.t, mqtttest.InMemory)
	address := hub.URL()
	u.refused(http.StatusBadRequest, "PUT bridges/a", bridgeBody(address), "connector-allow-urls")
	site.Reload(reaching(address))
	for _, id := range []string{"c", "a", "zo%C3%AB%201"} {
		u.sees("PUT bridges/"+id, bridgeBody(address), `{"url":"`+address+`","from_file":false,"has_password":false,"queued":0}`)
	}
	u.sees("PUT bridges/a", bridgeBody(address, `"id":"a","client-id":"site7","protocol":5,"keep-alive":"1m"`), `{"protocol":"5"}`)
	site.Restart()
	u.awaits("GET bridges/a", `{"id":"a","client":"$bridge/a","client-id":"site7","keep-alive":"1m0s","state":"connected",
		"connection":{"url":"`+address+`","protocol":"5.0"},"topics":[{"filter":"up/#"},{"filter":"down/#","direction":"in"}]}`)
	expectPaged(u, "GET bridges", "id", "a", "c", "zoë 1")

	u.do("DELETE bridges/c", "")
	u.refused(http.StatusNotFound, "GET bridges/c", "", "no bridge")
	u.refused(http.StatusNotFound, "DELETE bridges/c", "", "no bridge")
	u.refused(http.StatusNotFound, "GET clients/$bridge%2Fc", "", "no session")
}

func TestAPIRefusesABadBridgeAndKeepsTheOldOne(t *testing.T) {
	t.Parallel()
	allowed, other := hangingUp(t), hangingUp(t)
	secure := strings.Replace(allowed, "mqtt", "mqtts", 1)
	u := newAPIUser(t, &mqtttest.Start(t, mqtttest.InMemory, reaching(allowed, secure)).Endpoints)
	u.sees("PUT bridges/old", bridgeBody(secure), `{"id":"old"}`)
	own := mqtttest.NewAuthority(t).Issue("site")
	file := func(field, path string) string { return fmt.Sprintf("%q:%q", field, path) }
	for body, words := range map[string]string{
		bridgeBody(other): "connector-allow-urls",
		bridgeBody(allowed + "," + strings.TrimPrefix(other, "mqtt://")): "connector-allow-urls",
		bridgeBody(strings.Replace(allowed, "mqtt", "ws", 1)):            "connector-allow-urls",

		bridgeBody(secure, file("password-file", mqtttest.WriteFile(t, "password", "hush"))): "no local file",
		bridgeBody(secure, file("tls-ca", own.CertFile)):                                     "no local file",
		bridgeBody(secure, file("tls-cert", own.CertFile), file("tls-key", own.KeyFile)):     "no local file",
		bridgeBody(secure, `"tls-ca-pem":"-----BEGIN CERTIFICATE-----"`):                     "tls-ca",

		bridgeBody(allowed, `"client_id":"a"`):                             `unknown field "client_id"; did you mean "client-id"?`,
		bridgeBody(allowed, `"client":"a"`):                                `unknown field "client"`,
		bridgeBody(allowed, `"id":"other"`):                                "make them agree",
		bridgeBody(allowed, `"url":"a"`):                                   "url is given twice",
		bridgeBody(allowed, `"keep-alive":30`):                             `keep-alive takes a duration`,
		`{"url":"` + allowed + `"}`:                                        "topics lists 1 to",
		`{"url":"` + allowed + `","topics":[{"filter":"$heir/nonsense"}]}`: "$heir/nonsense",

		"": "missing or cut short", `{"url":`: "cut short", "null": "expected fields", "{} {}": "more follows", "[[[[[]]]]]": "nested",
	} {
		u.refused(http.StatusBadRequest, "PUT bridges/new", body, words)
		u.refused(http.StatusBadRequest, "PUT bridges/old", body, words)
	}
	u.refused(http.StatusBadRequest, "PUT bridges/a%2Fb", bridgeBody(allowed), "id is 1 to")
	u.sees("GET bridges", "", `{"items":[{"id":"old","url":"`+secure+`"}]}`)
}

func TestABridgesSecretsAreKeptAndNeverShown(t *testing.T) {
	t.Parallel()
	authority := mqtttest.NewAuthority(t)
	hub := mqtttest.Start(t, mqtttest.InMemory, authority.Secure, func(cfg *heirmq.Config) {
		cfg.Listen, cfg.TLSClientCA, cfg.Accounts = []string{"wss://127.0.0.1:0/mqtt"}, authority.CertFile, true
	})
	newAPIUser(t, &hub.Endpoints).sees("PUT accounts/ann", `{"password":"hush-word"}`, `{"name":"ann"}`)
	address, elsewhere := hub.URL(), strings.Replace(hangingUp(t), "mqtt", "wss", 1)
	site := mqtttest.Start(t, reaching(address, elsewhere))
	u, own := newAPIUser(t, &site.Endpoints), authority.Issue("site")
	pem := func(field, path string) string { return fmt.Sprintf("%q:%q", field, readText(t, path)) }
	certificates := pem("tls-ca-pem", authority.CertFile) + "," + pem("tls-cert-pem", own.CertFile)
	withLogin := strings.Replace(address, "://", "://ann:hush-word@", 1) + "?key=hush-query"

	var seen bytes.Buffer
	for _, body := range []string{
		bridgeBody(withLogin, certificates, pem("tls-key-pem", own.KeyFile)),
		bridgeBody(address, certificates, pem("tls-key-pem", own.KeyFile), `"user":"ann","password":"hush-word"`),
	} {
		answer := u.expect(http.StatusOK, "PUT bridges/a", body)
		seen.Write(answer)
		// The answer is a whole definition, and the new client id shows that it has logged in anew.
		id := fmt.Sprint("site-", seen.Len())
		var edited map[string]any
		mqtttest.Check(t, json.Unmarshal(answer, &edited))
		edited["client-id"] = id
		answer, _ = json.Marshal(edited)
		u.sees("PUT bridges/a", string(answer), `{"url":"`+address+`","user":"ann","has_password":true,"has_key":true,"password":null,"tls-key-pem":null}`)
		newAPIUser(t, &hub.Endpoints).awaits("GET clients?search="+id, `{"items":[{"user":"ann","online":true}]}`)
	}

	// Neither goes to another address, and the password not under another name.
	u.refused(http.StatusBadRequest, "PUT bridges/a", bridgeBody(elsewhere, certificates, `"user":"ann"`), "go together")
	u.sees("PUT bridges/a", bridgeBody(address, certificates, `"user":"bob"`), `{"has_password":false,"has_key":true}`)
	u.sees("PUT bridges/a", bridgeBody(address, `"user":"ann","password":"hush-word"`), `{"has_password":true,"has_key":false}`)
	u.sees("PUT bridges/a", bridgeBody(elsewhere, `"user":"ann"`), `{"has_password":false}`)

	u.sees("PUT bridges/a", bridgeBody(strings.Replace(elsewhere, "://", "://ann:hush-word@", 1)+"/?key=hush-query"), `{"has_password":true}`)
	u.awaits("GET bridges/a", `{"state":"connecting"}`)
	mqtttest.Eventually(t, "a failure", func() bool { return readAPI[api.Bridge](u, "GET bridges/a", "").LastFailure != nil })
	for _, bad := range []string{
		bridgeBody("wss://ann:hush-word@127.0.0.1:x"), bridgeBody("wss://ann:12/hush-word@127.0.0.1"),
		bridgeBody(strings.Replace(withLogin, "wss", "ws", 1)), bridgeBody(address, `"pasword":"hush-word"`),
		bridgeBody(address, pem("tls-key", own.KeyFile)), bridgeBody(address, pem("tls-cert-pem", own.KeyFile), pem("tls-key-pem", own.CertFile)),
	} {
		seen.Write(u.expect(http.StatusBadRequest, "PUT bridges/b", bad))
	}
	for _, call := range []string{"GET bridges", "GET status", "GET clients", "GET clients/$bridge%2Fa", "GET audit", "GET /metrics"} {
		seen.Write(u.expect(http.StatusOK, call, ""))
	}
	u.sees("GET audit?limit=1&search=bridges/a", "", `{"items":[{"kind":"admin","method":"PUT","status":200,
		"detail":{"server":"`+elsewhere+`","user":"ann","sets_password":true,"sets_key":false,"topics":[{"filter":"up/#"},{"filter":"down/#"}]}}]}`)
	all := seen.String() + site.Log.String()
	for _, secret := range []string{"hush-word", "hush-query", strings.Split(readText(t, own.KeyFile), "\n")[2]} {
		if at := strings.Index(all, secret); at >= 0 {
			t.Errorf("a secret is in %q", all[max(at-300, 0):at+len(secret)])
		}
	}
}

func TestABridgeOfTheFileIsChangedOnlyThere(t *testing.T) {
	t.Parallel()
	hub, nowhere := mqtttest.Start(t, mqtttest.InMemory), hangingUp(t)
	const table = "[[bridge]]\nid = %q\nurl = %q\nuser = 'ann'\npassword = 'hush'\ntopics = [{ filter = 'up/#' }]\n"
	allow := fmt.Sprintf("connector-allow-urls = [%q]\n", nowhere)
	centre := fmt.Sprintf(table, "centre", hub.URL()) // which needs no entry
	path := mqtttest.WriteFile(t, "heirmq.toml", allow+centre+fmt.Sprintf(table, "far", nowhere))
	site := mqtttest.Serve(t, "--config", path)
	u := newAPIUser(t, &site.Endpoints)
	reload := func(text, result string) {
		mqtttest.Check(t, os.WriteFile(path, []byte(text), 0o600))
		u.sees("POST reload", "", `{"nodes":[`+result+`]}`)
	}
	u.awaits("GET bridges/centre", `{"state":"connected","from_file":true,"has_password":true,"password":null}`)
	u.refused(http.StatusConflict, "PUT bridges/centre", bridgeBody(nowhere), "settings' file")
	u.refused(http.StatusConflict, "DELETE bridges/centre", "", "settings' file")
	u.refused(http.StatusConflict, "DELETE clients/$bridge%2Fcentre", "", "settings' file")
	u.sees("GET clients/$bridge%2Fcentre", "", `{"online":true,"protocol":"bridge"}`)
	u.sees("PUT bridges/own", bridgeBody(nowhere), `{"from_file":false}`)
	site.Connect(v5, "sensor").Publish("up/1", "", 1)

	reload(allow+centre+"keepalive = '1m'", fmt.Sprintf(`{"result":"failed","cause":%q}`,
		path+`:8: bridge "centre": unknown field "keepalive"; did you mean "keep-alive"?`))
	u.refused(http.StatusConflict, "DELETE bridges/far", "", "settings' file")
	reload(allow+centre, `{"result":"reloaded"}`)
	u.awaits("GET bridges", `{"items":[{"id":"centre","state":"connected","sent":1},{"id":"far","state":"stopped","queued":1},{"id":"own","queued":1}]}`)
	u.do("DELETE bridges/far", "")
	u.do("DELETE clients/$bridge%2Fown", "")
	u.awaits("GET status", `{"bridges":1,"failing_bridges":null,"queued":0}`)
}

func TestStatusAndMetricsShowEachBridge(t *testing.T) {
	t.Parallel()
	hub, nowhere := mqtttest.Start(t, mqtttest.InMemory), hangingUp(t)
	site := mqtttest.Start(t, reaching(hub.URL(), nowhere))
	u := newAPIUser(t, &site.Endpoints)
	u.sees("PUT bridges/centre", bridgeBody(hub.URL()), `{"id":"centre"}`)
	u.sees("PUT bridges/"+url.PathEscape(`far "7"`), bridgeBody(nowhere), `{"state":"connecting"}`)
	u.awaits("GET bridges/centre", `{"state":"connected"}`)
	sensor := site.Connect(v5, "sensor")
	sensor.Publish("up/1", "", 1)
	sensor.Publish("up/2", "", 1)
	hub.Connect(v5, "control").Retain("down/1", "go", 1)

	const centre, far = `{bridge="centre"}`, `{bridge="far \"7\""}`
	for series, want := range map[string]int{
		"up" + centre: 1, "refused" + centre: 0, "queued_messages" + centre: 0, "messages_sent_total" + centre: 2, "messages_received_total" + centre: 1,
		"up" + far: 0, "queued_messages" + far: 2, "messages_sent_total" + far: 0,
	} {
		mqtttest.Eventually(t, fmt.Sprint(series, " to be ", want), func() bool { return metricOf(t, &site.Endpoints, "heirmq_bridge_"+series) == want })
	}
	metrics, manual := u.expect(http.StatusOK, "GET /metrics", ""), readText(t, "../docs/monitoring.md")
	if problems, err := promlint.New(bytes.NewReader(metrics)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("got %v, %v", problems, err)
	}
	for _, name := range captures(`# TYPE (heirmq_bridge_\w+)`, string(metrics)) {
		if !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("the manual lacks %s", name)
		}
	}
	u.awaits("GET status", `{"bridges":2,"failing_bridges":[{"id":"far \"7\"","state":"connecting","queued":2}]}`)
}

func TestEveryNodeShowsABridgeAndOneMeasuresIt(t *testing.T) {
	t.Parallel()
	nowhere := hangingUp(t)
	nodes := mqtttest.ServeCluster(t, redistest.Start(t).URL(), 2, "--connector-allow-urls", nowhere).Nodes
	a, b := newAPIUser(t, &nodes[0].Endpoints), newAPIUser(t, &nodes[1].Endpoints)
	a.sees("PUT bridges/far", bridgeBody(nowhere, `"user":"ann","password":"hush"`), `{"node":"`+nodes[0].Name+`"}`)
	nodes[1].Connect(v5, "sensor").Publish("up/1", "", 1)
	b.awaits("GET status", `{"bridges":1,"failing_bridges":[{"id":"far","queued":1}]}`)
	answer := b.expect(http.StatusOK, "GET bridges/far", "")
	b.sees("PUT bridges/far", string(answer), `{"has_password":true,"queued":1}`)
	mqtttest.Eventually(t, "one series", func() bool {
		return bytes.Count(append(a.expect(http.StatusOK, "GET /metrics", ""), b.expect(http.StatusOK, "GET /metrics", "")...), []byte("\nheirmq_bridge_up{")) == 1
	})
	a.do("DELETE bridges/far", "")
	b.sees("GET bridges", "", `{"items":[]}`)
}
