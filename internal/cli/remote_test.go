package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// impostor is a server that is not a broker, or not a sound one.
func impostor(t *testing.T, handle http.HandlerFunc) operator {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return operatorOf(t, server.URL)
}

func TestUsageErrors(t *testing.T) {
	o, _ := operate(t, mqtttest.InMemory)
	o.fails(`unknown command "kik"; did you mean "kick"?`, "clients", "kik")
	o.fails(`unknown command "w1"; heirmq queue has purge, rm, show`, "queue", "w1")
	o.fails(`unknown command "dos"; heirmq completion has bash,`, "completion", "dos")
	o.fails(`--for: "7d" is not a time such as`, "ban", "add", "--user=a", "--for=7d")
	o.fails("heirmq: absent.csv: ", "tags", "import", "absent.csv")
	o.fails("CLIENT is missing; usage: heirmq clients kick CLIENT", "clients", "kick")
	o.fails("CLIENT is empty", "clients", "end", "")
	o.fails("FILTER is missing", "retained", "rm")
	o.fails("SUCCESSOR is missing", "successors", "set", "w1")
	o.fails(`unexpected argument "b"`, "queue", "purge", "a", "b")
	o.fails("not both", "clients", "--online", "--offline")
}

func TestAWrongServerIsNamed(t *testing.T) {
	o, broker := operate(t, mqtttest.InMemory)
	host, port := broker.HostPort()
	o.run("status", "--server", strings.TrimPrefix(broker.HTTP, "http://")+"/").shows("State|ready")
	o.fails("not an http or https URL", "status", "--server", broker.URL())
	o.fails("--http address", "status", "--server", host+":"+port)
	o.fails("takes no login", "status", "--server", strings.Replace(broker.HTTP, "//", "//admin:secret@", 1))

	impostor(t, http.NotFound).fails("answered 404 Not Found; check that this is a HeirMQ", "clients")
	impostor(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, "<html>") }).fails("HeirMQ broker", "clients", "kick", "a")
	impostor(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/login", http.StatusFound) }).fails("302 Found", "clients", "end", "a")
	impostor(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, `{"next":"a"}`) }).fails("the same page twice", "clients")
	impostor(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }).fails("did not answer within 50ms", "status", "--timeout=50ms")
}

func TestNoBroker(t *testing.T) {
	// Nothing can listen on port 0, whereas another test may take a freed port.
	operatorOf(t, "127.0.0.1:0").fails("no broker answers at http://127.0.0.1:0", "status")
}

func TestToken(t *testing.T) {
	const token = "0123456789abcdef0123456789abcdef"
	right := mqtttest.WriteFile(t, "token", token)
	o, _ := operate(t, mqtttest.InMemory, func(c *heirmq.Config) { c.AdminTokenFile = right })
	o.fails("needs its admin token; name the file with --token-file", "status")
	o.fails("cannot read the token", "status", "--token-file", right+".absent")
	o.run("status", "--token-file", mqtttest.WriteFile(t, "token", "\ufeff"+token+" \r\n")).shows("State|ready")

	o.environ = append(o.environ, "HEIRMQ_ADMIN_TOKEN_FILE="+right)
	o.run("status").shows("State|ready")
	o.fails("refused the token", "status", "--token-file", mqtttest.WriteFile(t, "token", "wrong"))
}

func TestTheTokenIsFoundInTheUsualFolders(t *testing.T) {
	home := t.TempDir()
	t.Chdir(home)
	broker := mqtttest.Start(t, mqtttest.InMemory, func(c *heirmq.Config) { c.PasswordFile = mqtttest.WriteFile(t, "passwords", "") })
	with := func(variables ...string) operator {
		o := operatorOf(t, broker.HTTP)
		o.environ = append(o.environ, variables...)
		return o
	}
	stale := filepath.Dir(mqtttest.WriteFile(t, "admin-token", "stale"))
	empty := filepath.Dir(mqtttest.WriteFile(t, "admin-token", ""))
	// This file is not valid without the flags that go with it.
	settings := mqtttest.WriteFile(t, "heirmq.toml", fmt.Sprintf("listen = ['mqtt://:1883']\ndata = '%s'\n", broker.Config.Data))

	with().fails("needs its admin token", "status")
	with("HEIRMQ_DATA="+stale).fails("--token-file", "status")
	with("HEIRMQ_DATA="+empty).fails("needs its admin token (", "status")
	with("HEIRMQ_DATA=" + broker.Config.Data).run("status").shows("State|ready")
	with("HEIRMQ_DATA="+stale, "HEIRMQ_CONFIG="+settings).run("ban", "add", "--user=ann")
	with("HEIRMQ_DATA="+broker.Config.Data).fails("refused the token", "status", "--token-file", filepath.Join(stale, "admin-token"))
	mqtttest.Check(t, os.CopyFS(filepath.Join(home, "heirmq-data"), os.DirFS(broker.Config.Data)))
	with("HEIRMQ_DATA="+empty, "HEIRMQ_CONFIG=absent.toml").run("ban").shows("ann")
}

func TestEveryPageIsFollowed(t *testing.T) {
	o, broker := operate(t, mqtttest.InMemory)
	const count = 2345
	for i := range count {
		mqtttest.Check(t, broker.Embedded.Publish(t.Context(), heirmq.Message{Topic: fmt.Sprint("t/", i), Payload: []byte("x"), QoS: 1, Retain: true}))
	}
	topics := map[string]bool{}
	for _, m := range runJSON[[]api.Message](o, "retained") {
		topics[m.Topic] = true
	}
	if lines := strings.Count(o.run("retained").text, "\n"); len(topics) != count || lines != count+1 {
		t.Errorf("got %d topics and %d lines for %d messages", len(topics), lines, count)
	}
}

func TestAListThatBreaksOffIsNotValidJSON(t *testing.T) {
	status, stdout, stderr := impostor(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("after") {
			panic(http.ErrAbortHandler)
		}
		_, _ = fmt.Fprint(w, `{"items":[{"name":"a"}],"next":"a"}`)
	}).try("users", "--json")
	if status != 1 || strings.Contains(stdout, "]") || !strings.Contains(stderr, "broke off") {
		t.Errorf("status %d, stdout %q, stderr %q", status, stdout, stderr)
	}
}

func TestAnyIDNamesItsOwnClient(t *testing.T) {
	o, broker := operate(t, mqtttest.InMemory)
	for _, id := range []string{".", "..", "/", "a/b", "a/queue", "../bans", "a?b=c#d", "50%", "%2F", "a b+c", "-x", "Zürich", "a\u202eb"} {
		client := broker.Connect(mqtttest.V5, id)
		if got := runJSON[api.Client](o, "clients", "show", "--", id); got.ID != id {
			t.Errorf("asked for %q, got %q", id, got.ID)
		}
		if got := runJSON[[]api.Client](o, "clients", "--search="+id); len(got) != 1 {
			t.Errorf("searching for %q found %v", id, got)
		}
		o.run("clients", "end", "--", id)
		client.Drain()
	}
}

func TestClientsCannotDriveTheTerminal(t *testing.T) {
	o, broker := operate(t, mqtttest.InMemory)
	const name, escaped = "a\u202eb\u2028", `a\u202eb\u2028`
	client := broker.Connect(mqtttest.V5, name, mqtttest.Login(name, "x"))
	client.Subscribe(1, name, "$heir/offer", "$heir/successor/"+name+"2")
	mqtttest.Check(t, broker.Embedded.Publish(t.Context(), heirmq.Message{Topic: name, Payload: []byte("\x1b[2J\xff\n"), QoS: 1, Retain: true}))
	o.run("ban", "add", "--user", "other"+name, "--reason", name)
	o.run("queue", "show", name).shows(`"\x1b[2J\xff\n"`)

	for _, args := range [][]string{
		{"clients"}, {"clients", "show", name}, {"queue", "show", name}, {"users"}, {"users", "show", name}, {"ban"},
		{"retained"}, {"explain", name}, {"successors"}, {"successors", "show", name},
	} {
		for _, format := range []string{"--json=false", "--json"} {
			text := o.run(append(args, format)...).shows(escaped).text
			if strings.ContainsAny(text, "\u202e\u2028\x1b") {
				t.Errorf("%q %s printed %q", args, format, text)
			}
		}
	}
}

func TestCompletionOffersClientIDs(t *testing.T) {
	o, broker := operate(t, mqtttest.InMemory)
	for _, id := range []string{"w1", "w2", "new", "w$HOME", "w 3"} {
		broker.Connect(mqtttest.V5, id)
	}
	for _, args := range [][]string{{"clients", "kick"}, {"successors", "set", "a", "b"}, {"explain", "--from"}, {"tags", "balance", "a"}} {
		if _, stdout, _ := o.try(append(append([]string{"__complete"}, args...), "w")...); stdout != "w1\nw2\n:4\n" {
			t.Errorf("%q completes to %q", args, stdout)
		}
	}
	o.run("completion", "bash").shows("__start_heirmq")
	if _, stdout, _ := o.try("__complete", "clients", "kick", "w1", "w"); stdout != ":4\n" {
		t.Errorf("an argument too many completes to %q", stdout)
	}
}
