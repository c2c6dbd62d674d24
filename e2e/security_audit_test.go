package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestTheAuditTrailSaysWhoChangedWhatAndSurvivesAKill(t *testing.T) {
	t.Parallel()
	began := time.Now().Truncate(time.Second)
	server := mqtttest.Serve(t, "--node", "n1", "--admin-token-file", mqtttest.WriteFile(t, "token", "root-hush"))
	root := holding(t, &server.Endpoints, "root-hush")
	secret := root.makeToken("ann", "operator")
	ann := holding(t, &server.Endpoints, secret)
	server.Connect(v5, "plant/pump", mqtttest.Persistent).Subscribe(1, "jobs").Disconnect()

	ann.do("POST publish", `{"topic":"jobs","payload":"hush"}`)
	ann.expect(http.StatusOK, "GET clients", "")
	ann.expect(http.StatusOK, "POST explain", `{"topic":"jobs"}`)
	ann.expect(http.StatusForbidden, "GET backup", "")
	holding(t, &server.Endpoints, "wrong-hush").expect(http.StatusUnauthorized, "GET status?token=hush", "")
	newAPIUser(t, &server.Endpoints).expect(http.StatusUnauthorized, "GET status", "")
	root.expect(http.StatusOK, "GET backup", "")
	root.expect(http.StatusOK, "PUT roles/reader", `{"rules":[{"allow":"read","topic":"plant/#"}]}`)
	root.expect(http.StatusOK, "PUT accounts/bob", `{"password":"hush","roles":["reader"]}`)
	ann.expect(http.StatusNotFound, "DELETE clients/nobody", "")
	ann.with("X-Forwarded-For", "192.0.2.7").sees("DELETE clients/plant%2Fpump/queue", "", `{"purged":1}`)
	server.Kill()
	log := server.Stderr
	server.Restart()

	root.sees("GET audit", "", `{"next":null,"problem":null,"items":[
		{"kind":"change","node":"n1","token":"ann","role":"operator","forwarded_for":"192.0.2.7",
		 "method":"DELETE","path":"/api/v1/clients/plant%2Fpump/queue","detail":{"purged":1},"status":200,"problem":null},
		{"kind":"change","token":"ann","status":404,"problem":"client \"nobody\" has no session"},
		{"kind":"admin","path":"/api/v1/accounts/bob","detail":{"roles":["reader"],"login_changed":true}},
		{"kind":"admin","path":"/api/v1/roles/reader","detail":{"rules":[{"allow":"read","topic":"plant/#"}]}},
		{"kind":"admin","token":"admin-token","role":"admin","method":"GET","path":"/api/v1/backup","status":200},
		{"kind":"refusal","token":null,"path":"/api/v1/status","status":401,"problem":"the token is not known"},
		{"kind":"refusal","token":"ann","role":"operator","path":"/api/v1/backup","status":403},
		{"kind":"publish","token":"ann","detail":{"topic":"jobs","bytes":4},"status":204},
		{"kind":"admin","token":"admin-token","detail":{"name":"ann","role":"operator"},"status":201}]}`)
	log.Await("level=INFO", "msg=audit", "token=ann", "address=127.0.0.1:", "method=DELETE", `purged\":1`)
	log.Await("level=WARN", "msg=audit", "kind=refusal", "status=401")
	all := string(root.expect(http.StatusOK, "GET audit", "")) + log.String()
	expectSame(t, "a secret is shown", strings.Contains(all, "hush") || strings.Contains(all, secret), false)

	first := readAPI[api.AuditPage](root, "GET audit?kind=change&limit=1", "")
	if entry := first.Items[0]; entry.Time.Before(began) || entry.Time.After(time.Now()) || !strings.HasPrefix(entry.Address, "127.0.0.1:") {
		t.Errorf("got %+v", entry)
	}
	root.sees("GET audit?kind=change&limit=1&after="+first.Next, "", `{"items":[{"status":404}],"next":null}`)
	root.sees("GET audit?search=plant/pump", "", `{"items":[{"status":200}]}`)
}

func TestAFloodOfRefusalsIsCountedAndNotListed(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, withAdminToken(t, "root"))
	root := holding(t, &broker.Endpoints, "root")
	monitor := root.makeToken("prometheus", "metrics")
	const flood = 300
	commits, began := readAPI[api.Status](root, "GET status", "").Commits, time.Now()
	for i := range flood {
		statusWithToken(t, "DELETE", fmt.Sprint(broker.HTTP, "/api/v1/clients/", i), fmt.Sprint("guess", i))
		statusWithToken(t, "DELETE", fmt.Sprint(broker.HTTP, "/api/v1/clients/", i), monitor)
	}
	commits = readAPI[api.Status](root, "GET status", "").Commits - commits
	broker.Restart()

	entries, counted := readAPI[api.AuditPage](root, "GET audit?kind=refusal&limit=1000", "").Items, 0
	for _, entry := range entries {
		counted += 1 + entry.Repeats
	}
	expectSame(t, "the refusals that are counted", counted, 2*flood)
	// There are 22 entries in a minute, and their counts are stored each second.
	most := 22 * (1 + int(time.Since(began).Minutes()))
	if lines := len(broker.Log.Lines("kind=refusal")); len(entries) > most || lines > 2*most || int(commits) > most+2*int(time.Since(began).Seconds()+2) {
		t.Errorf("%d refusals made %d entries, %d lines and %d commits", 2*flood, len(entries), lines, commits)
	}
	broker.Log.Await("kind=refusal", "repeats=")
	root.sees("GET audit?kind=admin", "", `{"items":[{"detail":{"name":"prometheus"}}]}`)
}

func TestTheAuditTrailIsBoundedByKind(t *testing.T) {
	t.Parallel()
	const most, posters = 5000, 20
	broker := mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.Durability = heirmq.DurabilityAsync })
	root := newAPIUser(t, &broker.Endpoints)
	root.do("POST publish", `{"topic":"oldest"}`)
	root.ban(`{"user":"bob"}`)
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: posters}}
	var posting sync.WaitGroup
	for range posters {
		posting.Go(func() {
			for range most / posters {
				answer, err := client.Post(broker.HTTP+publishByAPI, "application/json", strings.NewReader(publication))
				if err != nil {
					t.Error(err)
					return
				}
				_ = answer.Body.Close()
			}
		})
	}
	posting.Wait()
	client.CloseIdleConnections()
	broker.Restart()
	root.sees("GET audit?search=oldest", "", `{"items":[]}`)
	root.sees("GET audit?kind=change", "", `{"items":[{"path":"/api/v1/bans"}]}`)
	_, answer := broker.Request("GET", "/api/v1/audit?kind=publish&limit=10000", "")
	expectSame(t, "the publishes that are kept", strings.Count(answer, `"id":`), most)
}

func TestABatchOfAccountsIsNamedInItsEntryOrInTheLog(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory)
	root := newAPIUser(t, &broker.Endpoints)
	var accounts []string
	for i := range 30 {
		accounts = append(accounts, fmt.Sprintf(`"u%02d":{"roles":["reader"],"disabled":true}`, i))
	}
	root.do("POST accounts", `{"roles":{"reader":{"rules":[{"allow":"read","topic":"plant/#"}]}},
		"accounts":{"ann":{"password":"hush"},`+strings.Join(accounts, ",")+`}}`)
	root.sees("GET audit", "", `{"items":[{"detail":{
		"roles":{"reader":[{"allow":"read","topic":"plant/#"}]},"roles_left_out":null,"accounts_left_out":16,
		"accounts":{"ann":{"login_changed":true},"u13":{"roles":["reader"],"disabled":true,"login_changed":false},"u14":null}}}]}`)
	for i := 14; i < 30; i++ {
		broker.Log.Await("msg=audit", "left_out_of=accounts", fmt.Sprint("name=u", i), "reader")
	}
	expectSame(t, "the password is logged", strings.Contains(broker.Log.String(), "hush"), false)
}

func TestTheAdminTokenTypedAsANameIsRepeatedNowhere(t *testing.T) {
	t.Parallel()
	secret := strings.Repeat("hush", 13)
	broker := mqtttest.Start(t, mqtttest.InMemory, withAdminToken(t, secret))
	root := holding(t, &broker.Endpoints, secret)
	root.refused(http.StatusBadRequest, "DELETE tokens/admin-token", "", "replace the file")
	root.expect(http.StatusNotFound, "DELETE clients/"+secret, "")
	var all string
	for call, body := range map[string]string{"DELETE": "", "GET": "", "PUT": `{"role":"viewer"}`} {
		all += string(root.expect(http.StatusBadRequest, call+" tokens/"+secret, body))
	}
	if all += string(root.expect(http.StatusOK, "GET audit", "")) + broker.Log.String(); strings.Contains(all, "hush") {
		t.Errorf("the secret is in %s", all)
	}
}
