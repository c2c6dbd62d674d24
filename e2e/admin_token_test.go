package e2e

import (
	"bufio"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

const publishByAPI, publication = "/api/v1/publish", `{"topic":"jobs","payload":"x"}`

// localUser calls the operators' server with only the headers that it is given.
func localUser(t *testing.T, broker *mqtttest.Broker) *mqtttest.WebClient {
	return mqtttest.NewWebClient(t, func() string { return broker.HTTP })
}

func bearer(token string) string { return "Authorization: Bearer " + token }

func tokenPath(broker *mqtttest.Broker) string {
	return filepath.Join(broker.Config.Data, "admin-token")
}

func expectNoFile(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s should not be there: %v", path, err)
	}
}

func TestAnyLoginMethodMakesTheAPIAskForAToken(t *testing.T) {
	t.Parallel()
	authority := mqtttest.NewAuthority(t)
	for name, method := range map[string]mqtttest.Tweak{
		"passwords": withPasswordFile(t, "ann"),
		"JWT":       func(cfg *heirmq.Config) { cfg.JWT.KeyFile = mqtttest.WriteFile(t, "key", jwtTestSecret) },
		"hook":      withHooks(t, func(w http.ResponseWriter, _ *http.Request, _ hookQuestion) { answerHook(w, true) }),
		"certificates": func(cfg *heirmq.Config) {
			demandingCertificatesOf(authority)(cfg)
			cfg.CertificateLogin = true
		},
	} {
		t.Run(name, func(t *testing.T) {
			broker := mqtttest.Start(t, mqtttest.InMemory, openToAnyone, method)
			user := localUser(t, broker)
			expectProblem(t, user.Do("POST", publishByAPI, publication), http.StatusUnauthorized, "admin-token in the broker's data folder")
			user.Expect(http.StatusNoContent, "POST", publishByAPI, publication, bearer(broker.AdminToken()))
			for _, path := range []string{"/healthz", "/readyz", "/metrics", "/"} {
				user.Expect(http.StatusOK, "GET", path, "")
				user.Expect(http.StatusOK, "HEAD", path, "")
			}
			for _, stranger := range []string{"X-Forwarded-For: 192.0.2.1", "Host: rebound.example", "Origin: https://site.example"} {
				user.Expect(http.StatusUnauthorized, "GET", "/metrics", "", stranger)
				user.Expect(http.StatusOK, "GET", "/metrics", "", stranger, bearer(broker.AdminToken()))
			}
		})
	}
}

func TestTheAdminTokenIsKeptUntilItsFileChanges(t *testing.T) {
	mqtttest.OneProcess(t, "each node has a token of its own")
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.Data = filepath.Join(cfg.Data, "new") })
	user, path := localUser(t, broker), tokenPath(broker)
	withPasswordFile(t, "ann")(&broker.Config)
	mqtttest.Check(t, heirmq.Check(broker.Config))
	expectNoFile(t, broker.Config.Data)

	broker.Reload()
	first := broker.AdminToken()
	user.Expect(http.StatusUnauthorized, "GET", "/api/v1/status", "")
	info, err := os.Stat(path)
	mqtttest.Check(t, err)
	expectSame(t, "only its owner can read the file", info.Mode().Perm() == 0o600 || runtime.GOOS == "windows", true)
	broker.Log.Await("level=INFO", "admin token", "admin-token")

	// The store begins in a folder that holds only the token.
	broker.Restart(func(cfg *heirmq.Config) { cfg.Durability = heirmq.DurabilitySync })
	broker.Reload()
	user.Expect(http.StatusOK, "GET", "/api/v1/status", "", bearer(first))
	expectSame(t, "the token is in a backup", strings.Contains(user.Expect(http.StatusOK, "GET", "/api/v1/backup", "", bearer(first)).Body, first), false)

	mqtttest.Check(t, os.Remove(path))
	broker.Reload()
	second := broker.AdminToken()
	user.Expect(http.StatusUnauthorized, "GET", "/api/v1/status", "", bearer(first))
	user.Expect(http.StatusOK, "GET", "/api/v1/status", "", bearer(second))
	expectSame(t, "the log lines with a token", len(broker.Log.Lines(first))+len(broker.Log.Lines(second)), 0)

	mqtttest.Check(t, os.WriteFile(path, nil, 0o600))
	if err := broker.Embedded.Reload(broker.Config); err == nil || !strings.Contains(err.Error(), "delete the file") {
		t.Errorf("a reload with an empty token gives %v", err)
	}
	user.Expect(http.StatusUnauthorized, "GET", "/api/v1/status", "")
	mqtttest.Check(t, os.WriteFile(path, []byte(savedAsUTF16(t, "my-own\n")), 0o600))
	broker.Reload()
	user.Expect(http.StatusOK, "GET", "/api/v1/status", "", bearer("my-own"))

	broker.Reload(func(cfg *heirmq.Config) { cfg.AdminTokenFile = mqtttest.WriteFile(t, "token", "named") })
	user.Expect(http.StatusUnauthorized, "GET", "/api/v1/status", "", bearer("my-own"))
	expectProblem(t, user.Do("GET", "/metrics", ""), http.StatusUnauthorized, "admin-token-file")
}

func TestANodeThatDiscardsItsStoreKeepsItsToken(t *testing.T) {
	t.Parallel()
	var cfg heirmq.Config
	withPasswordFile(t, "ann")(&cfg)
	cluster := mqtttest.ServeCluster(t, redistest.Start(t).URL(), 2, "--password-file", cfg.PasswordFile)
	node := cluster.Nodes[1]
	user := mqtttest.NewWebClient(t, func() string { return node.HTTP })
	token := node.AdminToken()
	if token == "" {
		t.Fatal("the node has made no token")
	}
	drain := mqtttest.Command(t, "cluster", "drain", node.Name, "--server", cluster.Nodes[0].HTTP)
	drain.Env = append(drain.Env, "HEIRMQ_DATA="+cluster.Nodes[0].Data)
	mqtttest.RunCommand(t, drain).Succeed()
	node.Stderr.Await("this node is drained")
	cluster.Restart(node)
	expectSame(t, "the token", node.AdminToken(), token)
	user.Expect(http.StatusUnauthorized, "GET", "/api/v1/status", "")
	user.Expect(http.StatusOK, "GET", "/api/v1/status", "", bearer(token))
}

func TestStreamsOfTheAPIEndWithTheirToken(t *testing.T) {
	mqtttest.OneProcess(t, "each node has a token of its own")
	t.Parallel()
	broker := mqtttest.Start(t, openToAnyone)
	// A backup of this is more than the sockets' buffers hold, so it waits for its reader.
	noise := make([]byte, 12<<20)
	_, _ = rand.Read(noise)
	for _, topic := range []string{"large/1", "large/2"} {
		mqtttest.Check(t, broker.Embedded.Publish(t.Context(), heirmq.Message{Topic: topic, Payload: noise, QoS: 1, Retain: true}))
	}
	operator := newAPIUser(t, &broker.Endpoints)
	for _, change := range []func(){
		func() { broker.Reload(withPasswordFile(t, "ann")) },
		func() {
			mqtttest.Check(t, os.Remove(tokenPath(broker)))
			broker.Reload()
		},
	} {
		var streams []apiAnswer
		for _, call := range []string{"GET watch?filter=jobs", "GET clients/c/trace", "GET backup"} {
			mqtttest.Eventually(t, call+" to be accepted", func() bool {
				answer := operator.open(call, "")
				if answer.status == http.StatusOK {
					streams = append(streams, answer)
				}
				return answer.status == http.StatusOK
			})
		}
		broker.Reload() // which leaves the token, and so the streams, alone
		broker.Connect(mqtttest.V5, "early").Publish("jobs", "x", 1)
		for lines := bufio.NewScanner(streams[0].body); !strings.Contains(lines.Text(), `"jobs"`); {
			if !lines.Scan() {
				t.Fatalf("the watch has ended: %v", lines.Err())
			}
		}
		change()
		broker.Connect(mqtttest.V5, "c").Publish("jobs", "too late", 1)
		for i, stream := range streams {
			if rest, err := io.ReadAll(stream.body); !errors.Is(err, io.ErrUnexpectedEOF) || strings.Contains(string(rest), "too late") {
				t.Errorf("stream %d gave %.200q, %v; want it to break off", i, rest, err)
			}
		}
	}
}
