package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// dynamicSecuritySite has LOGIN for each client's hash. Everybody may read "end".
const dynamicSecuritySite = `{
"defaultACLAccess": {"publishClientSend": false, "publishClientReceive": true, "subscribe": false, "unsubscribe": true},
"clients": [
	{"username": "feeder", LOGIN, "roles": [{"rolename": "plant"}, {"rolename": "news"}]},
	{"username": "guest", LOGIN},
	{"username": "chief", LOGIN, "roles": [{"rolename": "plant", "priority": 2}, {"rolename": "locked", "priority": 1}]},
	{"username": "fitter", LOGIN, "roles": [{"rolename": "plant"}, {"rolename": "locked"}]},
	{"username": "early", LOGIN},
	{"username": "late", LOGIN, "roles": [{"rolename": "meters"}]},
	{"username": "pump", LOGIN, "clientid": "pump", "roles": [{"rolename": "meters"}]},
	{"username": "stray", LOGIN, "clientid": "elsewhere"},
	{"username": "gone", LOGIN, "disabled": true}
],
"groups": [
	{"groupname": "all", "roles": [{"rolename": "end"}], "clients": [
		{"username": "feeder"}, {"username": "guest"}, {"username": "chief"}, {"username": "fitter"}, {"username": "early"}, {"username": "late"}, {"username": "pump"}]},
	{"groupname": "staff", "roles": [{"rolename": "plant"}], "clients": [{"username": "early", "priority": 5}, {"username": "late"}]},
	{"groupname": "visitors", "roles": [{"rolename": "locked"}], "clients": [{"username": "early"}, {"username": "late", "priority": 5}]}
],
"roles": [
	{"rolename": "end", "acls": [{"acltype": "subscribeLiteral", "topic": "end", "allow": true}]},
	{"rolename": "news", "acls": [{"acltype": "publishClientSend", "topic": "news", "allow": true}, {"acltype": "publishClientSend", "topic": "end", "allow": true}]},
	{"rolename": "plant", "acls": [{"acltype": "publishClientSend", "topic": "plant/#", "allow": true}, {"acltype": "subscribePattern", "topic": "plant/#", "allow": true}]},
	{"rolename": "locked", "acls": [{"acltype": "publishClientSend", "topic": "plant/+/key", "allow": false}, {"acltype": "publishClientReceive", "topic": "plant/b/#", "allow": false}]},
	{"rolename": "meters", "acls": [
		{"acltype": "subscribeLiteral", "topic": "plant/+/meter", "allow": true},
		{"acltype": "publishClientSend", "topic": "plant/a/meter", "allow": false},
		{"acltype": "publishClientSend", "topic": "plant/+/meter", "allow": true, "priority": 1}]}
]}`

// surveyRights says what a user may do at a broker, one line a topic.
func surveyRights(t *testing.T, url, user string) (rights []string) {
	topics := []string{"news", "plant", "plant/a/key", "plant/a/meter", "plant/b/key", "plant/b/meter"}
	dial := func() *mqtttest.Client { return mqtttest.NewClient(t, mqtttest.Dial(t, url, nil), mqtttest.V5) }
	if dial().TryConnect(user, mqtttest.Login(user, "wrong")) == loginAccepted {
		t.Errorf("%s gets into %s with a wrong password", user, url)
	}
	client := dial()
	if client.TryConnect(user, mqtttest.Login(user, "site-password")) != loginAccepted {
		return []string{"refused"}
	}
	for _, topic := range topics {
		if client.TryPublish(&packets.Publish{Topic: topic, QoS: 1}) < 0x80 {
			rights = append(rights, "write "+topic)
		}
	}
	for _, filter := range append([]string{"end", "#", "plant/#", "plant/+/meter"}, topics...) {
		client.TrySubscribe(0, filter)
	}
	feeder := dial().Connect("feeding", mqtttest.Login("feeder", "site-password"))
	for _, topic := range append(topics, "end") {
		feeder.TryPublish(&packets.Publish{Topic: topic, QoS: 1})
	}
	for topic := client.Receive().Topic; topic != "end"; topic = client.Receive().Topic {
		rights = append(rights, "read "+topic)
	}
	feeder.Disconnect()
	client.Disconnect()
	return slices.Compact(rights) // a message may come once for each filter
}

func dynamicSecurityPlugin(t *testing.T) string {
	t.Helper()
	plugins, _ := filepath.Glob("/usr/lib*/*/mosquitto_dynamic_security.so")
	others, _ := filepath.Glob("/usr/lib*/mosquitto_dynamic_security.so")
	if plugins = append(plugins, others...); len(plugins) == 0 {
		t.Skip("Mosquitto's dynamic security plugin is not installed")
	}
	return plugins[0]
}

func TestImportedDynamicSecurityBehavesAsInMosquitto(t *testing.T) {
	t.Parallel()
	made := filepath.Join(t.TempDir(), "made.json")
	mqtttest.Run(t, "mosquitto_ctrl", "dynsec", "init", made, "admin", "site-password").Succeed()

	// The hash is Mosquitto's own, in the fields that its version writes.
	text, err := os.ReadFile(made)
	mqtttest.Check(t, err)
	var file struct{ Clients []map[string]json.RawMessage }
	mqtttest.Check(t, json.Unmarshal(text, &file))
	var login []string
	for _, field := range []string{"password", "salt", "iterations", "encoded_password"} {
		if value, found := file.Clients[0][field]; found {
			login = append(login, fmt.Sprintf("%q: %s", field, value))
		}
	}
	site := mqtttest.WriteFile(t, "site.json", strings.ReplaceAll(dynamicSecuritySite, "LOGIN", strings.Join(login, ", ")))

	broker := mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.Accounts = true })
	report := mqtttest.RunCommand(t, mqtttest.Command(t, "accounts", "import", "--dynamic-security", site,
		"--server", broker.HTTP, "--token-file", filepath.Join(broker.Config.Data, "admin-token"))).Succeed()
	if !strings.Contains(report, "Added 9 accounts") || strings.Contains(report, "Allows less") {
		t.Errorf("the import says:\n%s", report)
	}
	mosquitto := runRealMosquitto(t, fmt.Sprintf("plugin %s\nplugin_opt_config_file %s", dynamicSecurityPlugin(t), site))
	for user, count := range map[string]int{"guest": 0, "chief": 8, "fitter": 6, "early": 8, "late": 6, "pump": 4, "stray": 1, "gone": 1} {
		want, got := surveyRights(t, mosquitto, user), surveyRights(t, broker.URL(), user)
		if !slices.Equal(got, want) || len(want) != count {
			t.Errorf("%s: HeirMQ gives %q, and Mosquitto %q; want %d", user, got, want, count)
		}
	}
}
