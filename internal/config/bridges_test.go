package config

import (
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/broker/limits"
	"github.com/heirmq/heirmq/internal/connector/definition"
)

const soundBridge = "[[bridge]]\nid = 'centre'\nurl = 'mqtts://hub'\ntopics = [{ filter = 'a' }]\n"

func TestBridgesInEveryWayThatTOMLWritesThem(t *testing.T) {
	const fields = "id = 'centre'\nurl = 'mqtts://hub'\nprotocol = 5\nkeep-alive = '1m'\nmax-in-flight = 1_000\nuser = 'ann'\npassword-file = 'pw'\ntls-ca = '../ca'\n"
	const inline = `topics = [
  { filter = "data/#", direction = "out", qos = 1, remote-prefix = "site7/" }, # up
  { filter = "cmd/#", direction = "in" },
]
`
	const headed = "[[bridge.topics]]\nfilter = 'data/#'\ndirection = 'out'\nqos = 1\nremote-prefix = 'site7/'\n[[ bridge . topics ]]\nfilter = 'cmd/#'\ndirection = 'in'\n"
	const second = "[[bridge]]\nid = 'b'\nurl = 'ws://b'\n[[bridge.topics]]\nfilter = 'x'\n"
	for _, text := range []string{
		"[[bridge]]\n" + fields + inline + second,
		"\ufeff" + strings.ReplaceAll("[[bridge]]\n"+fields+headed+second, "\n", " \r\n"),
		"bridge = [{" + strings.ReplaceAll(fields, "\n", ", ") + strings.TrimSpace(inline) + "}, {id = 'b', url = 'ws://b', topics = [{filter = 'x'}]}]",
	} {
		path := save(t, text)
		folder, want := filepath.Dir(path), Default()
		want.Bridges = []definition.Bridge{{
			ID: "centre", URL: "mqtts://hub", Protocol: definition.MQTT5, KeepAlive: limits.Duration(time.Minute), MaxInFlight: 1000,
			Login: definition.Login{User: "ann", PasswordFile: filepath.Join(folder, "pw")}, TLS: definition.TLS{CA: filepath.Join(folder, "..", "ca")},
			Topics: []definition.Topic{{Filter: "data/#", Direction: definition.Out, QoS: new(1), RemotePrefix: "site7/"}, {Filter: "cmd/#", Direction: definition.In}},
		}, {ID: "b", URL: "ws://b", Topics: []definition.Topic{{Filter: "x"}}}}
		got := mustLoad(t, nil, "--config", path)
		if wantConfig(t, got, want); !slices.Equal(got.Files(), slices.Sorted(slices.Values([]string{want.Bridges[0].CA, want.Bridges[0].PasswordFile}))) {
			t.Errorf("the files are %q", got.Files())
		}
	}
}

func TestBridgeErrorsNameFileLineBridgeAndCause(t *testing.T) {
	const open = "[[bridge]]\nid = 'centre'\nurl = 'mqtt://hub'\n"
	for _, c := range [][2]string{
		{soundBridge + "keepalive = '1m'", `5: bridge "centre": unknown field "keepalive"; did you mean "keep-alive"?`},
		{"[[bridge]]\nulr = 1\nid = 'late'", `2: bridge "late": unknown field "ulr"`},
		{soundBridge + soundBridge, `6: bridge "centre": another bridge has this id`},
		{soundBridge + "\n[[bridge]]\nurl = 'mqtt://a'", `6: bridge number 2: id is 1 to`},
		{soundBridge + "take-over-session = 's'\n" + strings.Replace(soundBridge, "centre", "b", 1) + "take-over-session = 's'", `10: bridge "b": take-over-session is also that of the bridge "centre"`},
		{"\n" + open, `2: bridge "centre": topics lists 1 to`},
		{open + "topics = [\n{filter = 'a'},\n{filter = 'a/#/b'},\n]", `6: bridge "centre": topics, number 2: "a/#/b"`},
		{open + "[[bridge.topics]]\nfilter = 'a'\nqos = 3", `6: bridge "centre": topics, number 1: qos is 0, 1 or 2`},
		{open + "topics = ['a/#']", `4: bridge "centre": topics, number 1: expected fields such as filter`},
		{open + "[[bridge.topics]]\nfilter = 'a'\nuser = 'ann'", `6: bridge "centre": user is a field of the bridge, not of a topic`},
		{soundBridge + "direction = 'in'", `5: bridge "centre": direction is a field of a topic`},
		{soundBridge + "log-level = 'debug'", `5: bridge "centre": log-level is a setting of the broker, so it must stand above the first [[bridge]]`},
		{open + "[[bridge.topics]]\nconnector-allow-urls = []", `5: bridge "centre": connector-allow-urls is a setting of the broker`},
		{soundBridge + "log_level = 'debug'", `5: bridge "centre": unknown field "log_level"; if you mean the broker's setting "log-level"`},
		{"url = 'mqtt://hub'", `1: unknown setting "url"; a bridge has such a field`},
		{"bridge = 'centre'", "1: a bridge is defined below the heading [[bridge]]"},
		{strings.Repeat("[bridge]\nid = 'a'\n", 2), "1: write [[bridge]], with double brackets"},
		{open + "[bridge.topics]", "4: write [[bridge.topics]], with double brackets"},
		{"[[Bridges]]", "1: unknown heading \"Bridges\"; did you mean [[bridge]]?"},
		{open + "[[topic]]", "4: unknown heading \"topic\"; did you mean [[bridge.topics]]?"},
		{"[bridge.centre]", "1: unknown heading \"bridge.centre\"; write [[bridge]], with its id"},
		{"[[bridge.topics]]", "1: [[bridge.topics]] must follow the [[bridge]]"},
		{soundBridge + "[[bridge.topics]]", "5: "},
		{soundBridge + "protocol = 3.1.1", `in straight "quotes"`},
		{soundBridge + "tls-ca = '~/ca'", `5: bridge "centre": tls-ca: "~/ca" starts with ~`},
		{soundBridge + `tls-ca = "C:\temp\new"`, `5: bridge "centre": tls-ca holds a control character; in TOML, a path with backslashes goes in 'single quotes'`},

		{soundBridge + "password = hunter2", "5: "},
		{soundBridge + "password = 31337313373133731337313373", `5: bridge "centre": password takes text in quotes`},
		{soundBridge + "password = 'hunter2", "5: "},
		{soundBridge + "pasword = 'hunter2'", `did you mean "password"?`},
		{soundBridge + "tls-key = '''\n-----BEGIN PRIVATE KEY-----\nhunter2\n'''", "5: bridge \"centre\": tls-key names a file"},
		{"[[bridge]]\nid = 'a'\nurl = 'mqtt://ann:hunter2@hub:x'", `3: bridge "a": url: give a URL`},
		{"connector-allow-urls = ['mqtt://ann:hunter2@hub']", "1: connector-allow-urls: the URL must hold no user name"},
		{"connector-allow-urls = ['https://hub']", "with mqtt, mqtts, ws or wss"},
	} {
		path := save(t, c[0])
		_, err := loaderWith(t, "--config", path).Load(nil)
		if wantError(t, err, path+":", c[1]); err != nil && (strings.Contains(err.Error(), "hunter") || strings.Contains(strings.TrimPrefix(err.Error(), path), "31337")) {
			t.Errorf("%v shows the secret", err)
		}
	}
}

func TestAProgramsBridgesAreCheckedToo(t *testing.T) {
	c := mustLoad(t, nil, "--config", save(t, soundBridge))
	c.Bridges = append(c.Bridges, c.Bridges[0])
	wantError(t, c.Validate(), `bridge "centre": another bridge has this id`)
	c.Bridges[1].ID = ""
	wantError(t, c.Validate(), "bridge number 2: id is")
}

func TestBridgeTableFindsOneBridge(t *testing.T) {
	want := definition.Bridge{URL: "mqtts://hub", Topics: []definition.Topic{{Filter: "a"}}}
	other := strings.NewReplacer("centre", "b", "hub", "b").Replace(soundBridge)
	for _, text := range []string{"url = 'mqtts://hub'\n[[bridge.topics]]\nfilter = 'a'", soundBridge, "node = 'n'\n" + other + soundBridge} {
		var got definition.Bridge
		table, err := BridgeTable("f", text, "centre")
		if err == nil {
			err = definition.Decode(table, &got)
		}
		if got.ID = ""; err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s\ngives %+v, %v", text, got, err)
		}
	}
	_, err := BridgeTable("f", other+soundBridge, "c")
	wantError(t, err, `f must have one [[bridge]] with the id "c", and has 0`)
}
