package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

type hookQuestion struct{ Client, User, Password, Address, Action, Topic string }

// withHooks puts both hooks on a server that wants its bearer token.
func withHooks(t *testing.T, decide func(http.ResponseWriter, *http.Request, hookQuestion)) mqtttest.Tweak {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var question hookQuestion
		if err := json.NewDecoder(r.Body).Decode(&question); err != nil || r.Header.Get("Authorization") != "Bearer hook-token" {
			t.Errorf("the hook got %v with %v", err, r.Header)
		}
		decide(w, r, question)
	}))
	t.Cleanup(server.Close)
	return func(cfg *heirmq.Config) {
		cfg.Hooks.LoginURL, cfg.Hooks.ACLURL = server.URL+"/login", server.URL+"/acl"
		cfg.Hooks.TokenFile = mqtttest.WriteFile(t, "token", "hook-token\n")
	}
}

func answerHook(w http.ResponseWriter, allow bool) { _, _ = fmt.Fprintf(w, `{"allow":%t}`, allow) }

func TestHooksDecideOnLoginsAndRights(t *testing.T) {
	t.Parallel()
	var asked atomic.Int32
	broker := mqtttest.Start(t, withHooks(t, func(w http.ResponseWriter, r *http.Request, q hookQuestion) {
		asked.Add(1)
		if r.URL.Path == "/login" {
			answerHook(w, q.Password == q.User+"-password" && q.Address == "127.0.0.1")
		} else {
			answerHook(w, q.User == "writer" && q.Action == "write" || q.Action == "read" && strings.HasPrefix(q.Topic, q.Client))
		}
	}))
	expectConnack(t, broker.Dial(mqtttest.V5), loginWrong, "ann", mqtttest.Login("ann", "guess"))
	expectConnack(t, broker.Dial(mqtttest.V5), loginForbidden, "anonymous")
	writer := broker.Connect(mqtttest.V5, "writer", ownLogin("writer"), mqtttest.Will("ann/will", "", 1))
	writer.Retain("abe/retained", "kept", 1)
	writer.Retain("ann/retained", "kept", 1)
	ann := broker.Connect(mqtttest.V5, "ann", ownLogin("ann"), mqtttest.Will("abe/will", "", 1)).Subscribe(1, "#")
	ann.Take("ann/retained", "kept")

	exchange := func(qos byte) {
		writer.Publish("abe/live", "", qos)
		writer.Publish("ann/live", "", qos)
		ann.Take("ann/live", "")
		if reason := ann.TryPublish(&packets.Publish{Topic: "ann/live", QoS: 1}); reason != 0x87 {
			t.Errorf("a forbidden publish got 0x%02X", reason)
		}
	}
	exchange(0)
	before := asked.Load()
	exchange(1)
	exchange(2)
	if more := asked.Load() - before; more != 0 {
		t.Errorf("the hook was asked %d questions again", more)
	}
	newAPIUser(t, &broker.Endpoints).explains(`{"from":"writer","topic":"abe/new"}`, "ann denied")

	writer.Close()
	ann.Take("ann/will", "")
}

func TestAFailingLoginHookLetsNobodyIn(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, withHooks(t, func(w http.ResponseWriter, r *http.Request, q hookQuestion) {
		switch q.Client {
		case "error":
			w.WriteHeader(http.StatusInternalServerError)
			answerHook(w, true)
		case "redirect":
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		case "silence":
			<-r.Context().Done()
		case "crash":
			panic(http.ErrAbortHandler)
		case "empty":
		}
	}), func(cfg *heirmq.Config) { cfg.Hooks.Timeout = 200 * time.Millisecond })
	for _, failure := range []string{"error", "redirect", "silence", "crash", "empty"} {
		expectConnack(t, broker.Dial(mqtttest.V5), loginUnavailable, failure, ownLogin("ann"))
	}
	broker.Log.Await("a hook failed")
}

func TestAFailingACLHookAllowsNothingAndLosesNothing(t *testing.T) {
	t.Parallel()
	var down atomic.Bool
	broker := mqtttest.Start(t, withHooks(t, func(w http.ResponseWriter, _ *http.Request, q hookQuestion) {
		if down.Load() && q.Topic != "" {
			w.WriteHeader(http.StatusBadGateway)
		}
		answerHook(w, true)
	}))
	writer := broker.Connect(mqtttest.V5, "writer", ownLogin("writer"))
	writer.Publish("known", "", 1)
	reader := broker.Connect(mqtttest.V5, "reader", ownLogin("reader")).Subscribe(1, "#")

	down.Store(true)
	writer.Publish("known", "held", 1)
	broker.Log.Await("a hook failed")
	if reason := writer.TryPublish(&packets.Publish{Topic: "new", QoS: 1}); reason != 0x80 {
		t.Errorf("an unchecked publish got 0x%02X", reason)
	}
	reader.ExpectNothing()

	down.Store(false)
	reader.Take("known", "held")
	reader.ExpectNothing()
}
