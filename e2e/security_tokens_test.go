package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// holding returns an operator who sends a token.
func holding(t *testing.T, endpoints *mqtttest.Endpoints, token string) *apiUser {
	return newAPIUser(t, endpoints).with("Authorization", "Bearer "+token)
}

// makeToken returns the new token's secret.
func (u *apiUser) makeToken(name, role string) string {
	u.t.Helper()
	var made api.Token
	mqtttest.Check(u.t, json.Unmarshal(u.expect(http.StatusCreated, "POST tokens", fmt.Sprintf(`{"name":%q,"role":%q}`, name, role)), &made))
	return made.Secret
}

func withAdminToken(t *testing.T, token string) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.AdminTokenFile = mqtttest.WriteFile(t, "token", token) }
}

func tourTokens(_ *mqtttest.Broker, u *apiUser) {
	secret := u.makeToken("ann", "viewer")
	u.sees("PUT tokens/zoë@plant", `{"role":"metrics","expires":"2999-01-01T01:00:00+01:00"}`, `{"name":"zoë@plant","expires":"2999-01-01T00:00:00Z"}`)
	u.sees("GET tokens/ann", "", `{"name":"ann","role":"viewer","token":null,"expires":null}`)
	u.sees("GET tokens?limit=1", "", `{"items":[{"name":"ann","token":null}],"next":"ann"}`)
	u.sees("GET tokens?limit=1&after=ann", "", `{"items":[{"name":"zoë@plant"}],"next":null}`)
	u.refused(http.StatusConflict, "POST tokens", `{"name":"ann","role":"admin"}`, "already")
	for body, words := range map[string]string{
		`{"name":"a"}`: "role is one of", `{"name":"a","role":"root"}`: "role is one of", `{"role":"admin"}`: "not a token's name",
		`{"name":"a b","role":"admin"}`: "not a token's name", `{"name":"admin-token","role":"viewer"}`: "choose another",
		`{"name":"` + secret + `","role":"admin"}`:                            `"heirmq_…" is not`,
		`{"name":"a","role":"admin","expires":"2001-01-01T00:00:00Z"}`:        "expired already",
		`{"name":"a","role":"admin","expires":"9999-12-31T23:59:59-12:00"}`:   "too far off",
		`{"name":"a","role":"admin","token":"a secret of somebody's choice"}`: "unknown field",
	} {
		u.refused(http.StatusBadRequest, "POST tokens", body, words)
	}
	u.refused(http.StatusBadRequest, "PUT tokens/a", `{"name":"b","role":"admin"}`, "another token")
	u.do("DELETE tokens/ann", "")
	u.refused(http.StatusNotFound, "DELETE tokens/ann", "", "no token")
	u.refused(http.StatusNotFound, "GET tokens/ann", "", "no token")
	u.sees("GET audit?limit=1", "", `{"items":[{"kind":"admin","method":"DELETE","path":"/api/v1/tokens/ann","status":404}]}`)
	u.refused(http.StatusBadRequest, "GET audit?kind=all", "", "kind is one of")
}

func TestTokensOverlapAndAreKeptAsHashes(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, withAdminToken(t, "root"))
	root := holding(t, &broker.Endpoints, "root")
	secrets := []string{root.makeToken("ann-1", "admin"), root.makeToken("ann-2", "admin")}
	old, next := holding(t, &broker.Endpoints, secrets[0]), holding(t, &broker.Endpoints, secrets[1])
	broker.Restart()
	old.expect(http.StatusOK, "GET status", "")
	next.expect(http.StatusOK, "GET status", "")

	old.do("DELETE tokens/ann-1", "") // which is answered, though it ends its own token
	old.refused(http.StatusUnauthorized, "GET status", "", "not known")
	secrets = append(secrets, readAPI[api.Token](next, "PUT tokens/ann-2", `{"role":"viewer"}`).Secret)
	root.refused(http.StatusNotFound, "DELETE tokens/"+secrets[2], "", "no token")
	backup := root.expect(http.StatusOK, "GET backup", "")
	broker.Stop()

	kept := bytes.Join([][]byte{backup, []byte(broker.Log.String())}, nil)
	mqtttest.Check(t, filepath.WalkDir(broker.Config.Data, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var content []byte
			content, err = os.ReadFile(path)
			kept = append(kept, content...)
		}
		return err
	}))
	for _, secret := range secrets {
		expectSame(t, "a secret is in the folder, the backup or the log", bytes.Contains(kept, []byte(secret)), false)
	}

	broker.Restart(func(cfg *heirmq.Config) { cfg.Data = restoreBackup(t, backup) })
	old.expect(http.StatusUnauthorized, "GET status", "")
	next.expect(http.StatusUnauthorized, "GET status", "")
	viewer := holding(t, &broker.Endpoints, secrets[2])
	viewer.expect(http.StatusOK, "GET status", "")
	viewer.refused(http.StatusForbidden, "GET tokens", "", `"ann-2" has the role viewer, and this needs admin`)
	root.sees("GET audit?search=ann-1&kind=admin", "", `{"items":[{"token":"ann-1","method":"DELETE"},{"token":"admin-token","method":"POST"}]}`)
}

func restoreBackup(t *testing.T, backup []byte) (folder string) {
	t.Helper()
	folder = t.TempDir()
	mqtttest.RunCommand(t, mqtttest.Command(t, "restore", mqtttest.WriteFile(t, "backup.tar", string(backup)), "--data", folder)).Succeed()
	return folder
}

func TestTokensAreBoundedInNumber(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory)
	for i := range tokens.Max {
		if status, answer := broker.Request("PUT", fmt.Sprint("/api/v1/tokens/", i), `{"role":"metrics"}`); status != http.StatusOK {
			t.Fatal(answer)
		}
	}
	root := newAPIUser(t, &broker.Endpoints)
	root.refused(http.StatusConflict, "PUT tokens/more", `{"role":"metrics"}`, "limit")
	root.sees("PUT tokens/0", `{"role":"viewer"}`, `{"role":"viewer"}`)
	root.do("DELETE tokens/1", "")
	root.makeToken("more", "metrics")
}

func TestWhatATokenHasBegunEndsWithIt(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, withAdminToken(t, "root"))
	root := holding(t, &broker.Endpoints, "root")
	follow := func(u *apiUser) []apiAnswer {
		return []apiAnswer{u.open("GET watch?filter=jobs", ""), u.open("GET clients/c/trace", "")}
	}
	expectEnd := func(streams []apiAnswer) {
		t.Helper()
		for i, stream := range streams {
			if rest, err := io.ReadAll(stream.body); !errors.Is(err, io.ErrUnexpectedEOF) || strings.Contains(string(rest), "jobs") {
				t.Errorf("stream %d gave %d %.200q, %v; want it to break off", i, stream.status, rest, err)
			}
		}
	}
	stays := root.follow("GET watch?filter=jobs", `{"items":[]}`)

	secret := root.makeToken("ann", "operator")
	streams := follow(holding(t, &broker.Endpoints, secret))
	// The server asks for the body only once it has let the request in.
	body, feed := io.Pipe()
	slow, err := http.NewRequestWithContext(t.Context(), "POST", broker.HTTP+"/api/v1/bans", body)
	mqtttest.Check(t, err)
	slow.Header = http.Header{"Authorization": {"Bearer " + secret}, "Expect": {"100-continue"}}
	go func() {
		_, _ = io.WriteString(feed, `{"user":`)
		statusWithToken(t, "DELETE", broker.HTTP+"/api/v1/tokens/ann", "root")
		_, _ = io.WriteString(feed, `"late"}`)
		_ = feed.Close()
	}()
	answer, err := (&http.Transport{DisableKeepAlives: true, ExpectContinueTimeout: mqtttest.Patience}).RoundTrip(slow)
	mqtttest.Check(t, err)
	_ = answer.Body.Close()
	expectSame(t, "the answer to a change whose body came after the token's end", answer.StatusCode, http.StatusUnauthorized)
	root.sees("GET bans", "", `{"items":[]}`)
	broker.Connect(v5, "c").Publish("jobs", "too late", 1)
	expectEnd(streams)
	stays(`{"items":[{"topic":"jobs"}]}`)

	// A starved machine may need a longer life to open the streams within it.
	for life := 200 * time.Millisecond; ; life *= 2 {
		settings := fmt.Sprintf(`{"role":"viewer","expires":%q}`, time.Now().Add(life).Format(time.RFC3339Nano))
		var made api.Token
		_ = json.NewDecoder(root.open("PUT tokens/brief", settings).body).Decode(&made)
		brief := holding(t, &broker.Endpoints, made.Secret)
		if streams = follow(brief); streams[1].status == http.StatusOK {
			expectEnd(streams)
			brief.refused(http.StatusUnauthorized, "GET status", "", `"brief" expired at`)
			break
		}
		if life > mqtttest.Patience {
			t.Fatalf("a token that has not expired gets %d", streams[1].status)
		}
	}
	root.sees("GET tokens", "", `{"items":[{"name":"brief","expired":true}]}`)
}

func TestAnOpenBrokerJudgesTheTokenThatItIsGiven(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory)
	local := newAPIUser(t, &broker.Endpoints)
	for _, header := range []string{"Bearer wrong", "Bearer", "Basic YTpi", ""} {
		local.with("Authorization", header).expect(http.StatusUnauthorized, "GET status", "")
		local.with("Authorization", header).expect(http.StatusUnauthorized, "GET /metrics", "")
	}
	proxied := local.with("X-Forwarded-For", "192.0.2.1").with("Host", "broker.example")
	proxied.refused(http.StatusForbidden, "GET status", "", "proxy")

	made := readAPI[api.Token](local, "PUT tokens/ann", `{"role":"viewer"}`)
	expectSame(t, "the answer says that no token is needed", strings.Contains(made.Notice, "still an admin"), true)
	viewer := holding(t, &broker.Endpoints, made.Secret)
	viewer.refused(http.StatusForbidden, "POST bans", `{"user":"bob"}`, "role viewer")
	proxied.expect(http.StatusUnauthorized, "GET status", "")
	proxied.with("Authorization", "Bearer "+made.Secret).expect(http.StatusOK, "GET status", "")
	localUser(t, broker).Expect(http.StatusOK, "GET", "/", "", "Host: broker.example")
	local.do("DELETE tokens/ann", "")
	viewer.expect(http.StatusUnauthorized, "GET status", "")
}

func TestOnlyAnAdminSeesAWebhooksWholeURL(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.Web.AllowURLs = []string{"http://127.0.0.1:1/"} })
	root := newAPIUser(t, &broker.Endpoints)
	// Nothing is published, so nothing is called.
	root.expect(http.StatusOK, "PUT webhooks/chat", `{"filter":"a","url":"http://127.0.0.1:1/hush?key=hush","secret":"hush-hush-hush-hush","authorization":"Bearer hush"}`)
	root.sees("GET webhooks/chat", "", `{"url":"http://127.0.0.1:1/hush?key=hush"}`)
	root.sees("GET audit", "", `{"items":[{"detail":{"server":"http://127.0.0.1:1/…","filters":["a"],"has_authorization":true}}]}`)
	operator := holding(t, &broker.Endpoints, root.makeToken("ann", "operator"))
	operator.sees("GET webhooks/chat", "", `{"url":"http://127.0.0.1:1/…"}`)
	seen := string(root.expect(http.StatusOK, "GET audit", "")) + broker.Log.String()
	for _, call := range []string{"GET webhooks", "GET webhooks/chat", "GET clients", "GET clients/$web%2Fhook%2Fchat"} {
		seen += string(operator.expect(http.StatusOK, call, ""))
	}
	expectSame(t, "a secret is shown", strings.Contains(seen, "hush"), false)
}
