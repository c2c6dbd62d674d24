package cli

import (
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func reaching(urls ...string) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.ConnectorAllowURLs = urls }
}

func (o operator) awaitBridge(id, what string, holds func(api.Bridge) bool) {
	o.t.Helper()
	mqtttest.Eventually(o.t, what, func() bool { return holds(runJSON[api.Bridge](o, "bridges", "show", id)) })
}

func isConnected(b api.Bridge) bool { return b.State == api.BridgeConnected }

func TestBridges(t *testing.T) {
	o, site := operate(t)
	hub := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.Limits.MaxPacketSize = heirmq.KiB })
	url := hub.URL()
	o.run("bridges").shows("No bridges.")
	o.fails("connector-allow-urls", "bridges", "set", "centre", url, "--out", "a")
	site.Reload(reaching(url))
	o.fails("URL is missing", "bridges", "set", "centre", "--out", "a")
	o.fails("give a filter", "bridges", "set", "centre", url)
	o.fails("qos is 0, 1 or 2", "bridges", "set", "centre", url, "--out", "a", "--qos", "3")
	o.fails("--user is empty", "bridges", "set", "centre", url, "--out", "a", "--user", "")
	o.fails("give it with --password-file", "bridges", "set", "centre", strings.Replace(url, "://", "://ann:pw@", 1), "--out", "a")

	reader := hub.Connect(mqtttest.V5, "reader").Subscribe(2, "site7/#")
	o.run("bridges", "set", "centre", url, "--out", "data/#", "--in", "cmd,x/#", "--qos", "1", "--remote-prefix", "site7/", "--client-id", "s7").shows("$bridge/centre")
	sensor := site.Connect(mqtttest.V5, "sensor")
	sensor.Publish("data/big", strings.Repeat("x", 2000), 1)
	sensor.Publish("data/1", "hi", 2)
	if m := reader.Take("site7/data/1", "hi"); m.QoS != 1 {
		t.Errorf("got %v", m)
	}
	o.awaitBridge("centre", "an empty queue", func(b api.Bridge) bool { return isConnected(b) && b.Queued == 0 })
	o.run("bridges", "list").shows("centre|connected|0|1|0|", "|API|"+url)
	o.run("bridges", "show", "centre").shows(url+", MQTT 5", "Remote client id|s7", "out|1|data/#|site7/data/#", "in|1|cmd,x/#|site7/cmd,x/#")
	o.run("status").shows("Bridges|1, of which 0 failing")
	o.run("clients").shows("$bridge/centre")
	o.run("dead-letters").shows("$bridge/centre", "data/big")
	o.fails("remove bridge", "ban", "add", "--client", "$bridge/centre")
	o.run("bridges", "rm", "centre").shows("Removed bridge centre.")
	o.fails("no bridge", "bridges", "show", "centre")
}

func TestABridgeThatIsDownIsToldOfAndNotRemovedLightly(t *testing.T) {
	noBroker := httptest.NewServer(nil)
	t.Cleanup(noBroker.Close)
	url := strings.Replace(noBroker.URL, "http", "ws", 1)
	o, site := operate(t, reaching(url))
	o.run("bridges", "set", "far", url, "--out", "#")
	site.Connect(mqtttest.V5, "sensor").Publish("data/1", "hi", 1)
	o.awaitBridge("far", "a failure", func(b api.Bridge) bool { return b.LastFailure != nil })
	o.run("status").shows("Bridges|1, of which 1 failing", "Bridge far is down, with 1 message in its queue: ", "404")
	o.run("bridges", "show", "far").shows("State|connecting", "Last failure", "Queued|1 message")
	o.run("clients", "show", "$bridge/far").shows("$bridge/far", "1 message")
	o.run("queue", "show", "$bridge/far").shows("data/1")
	o.fails("would discard 1 message", "bridges", "rm", "far")
	o.run("bridges", "rm", "far", "--yes").shows("discarded 1 message")
	o.run("status").lacks("Bridge")
}

func TestBridgesSetSendsWhatLocalFilesHold(t *testing.T) {
	o, site := operate(t, mqtttest.InMemory)
	authority := mqtttest.NewAuthority(t)
	hub := mqtttest.Start(t, mqtttest.InMemory, authority.Secure, func(cfg *heirmq.Config) {
		cfg.Listen, cfg.TLSClientCA, cfg.Accounts = []string{"mqtts://127.0.0.1:0"}, authority.CertFile, true
	})
	if status, answer := hub.Request("PUT", "/api/v1/accounts/ann", `{"password":"hush word"}`); status != 200 {
		t.Fatal(answer)
	}
	url, own, folder := hub.URL(), authority.Issue("site"), t.TempDir()
	site.Reload(reaching(url))
	save := func(name, text string) string {
		mqtttest.Check(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
		return filepath.Join(folder, name)
	}
	key, _ := os.ReadFile(own.KeyFile)
	certificate, _ := os.ReadFile(own.CertFile)
	both := save("both.pem", string(key)+string(certificate))
	save("password", "\ufeffhush word\r\n")
	fields := fmt.Sprintf("url = %q\nuser = 'ann'\npassword-file = 'password'\ntls-ca = %q\ntls-cert = 'both.pem'\ntls-key = 'both.pem'\ntopics = [{ filter = 'a' }]\n", url, authority.CertFile)

	for id, args := range map[string][]string{
		"flags":    {url, "--out", "a", "--user", "ann", "--password-file", "-", "--tls-ca", authority.CertFile, "--tls-cert", both, "--tls-key", own.KeyFile},
		"bare":     {"--file", save("bare.toml", fields)},
		"settings": {"--file", save("heirmq.toml", "node = 'n'\n[[bridge]]\nid = 'other'\n[[bridge]]\nid = 'settings'\n"+fields)},
	} {
		o.piping("hush word\n").run(append([]string{"bridges", "set", id}, args...)...).lacks("hush")
		o.awaitBridge(id, id+" to connect", isConnected)
	}
	shown := o.run("--json", "bridges", "show", "bare").shows(`"has_password":true`, `"has_key":true`)
	shown.lacks("PRIVATE KEY")
	o.piping(shown.text).run("bridges", "set", "bare", "--file", "-", "--out", "b").lacks("no password")
	o.awaitBridge("bare", "a second filter", func(b api.Bridge) bool { return isConnected(b) && len(b.Topics) == 2 })
	o.run("bridges", "set", "bare", url, "--out", "a", "--user", "bob").shows("no password any more")

	for text, words := range map[string]string{
		fields + "keepalive = '1m'":  `bad:8: unknown field "keepalive"; did you mean "keep-alive"?`,
		"id = 'b'\n" + fields:        `bad:1: id is "b", not "a"`,
		"{\n\"url\": 1}":             "bad:2: url takes text",
		"{\n\"url\": \"a\",\n}":      "invalid character",
		`{"url": "a"`:                "cut short",
		fields + "password = 'hush'": "both given",
		strings.Replace(fields, "'password'", "'absent'", 1): "password-file: ",
	} {
		o.fails(words, "bridges", "set", "a", "--file", save("bad", text))
	}
	o.fails("those in the file have their own", "bridges", "set", "a", "--file", save("good", fields), "--qos", "1")
	o.piping(fields).fails("not both", "bridges", "set", "a", "--file", "-", "--password-file", "-")
}
