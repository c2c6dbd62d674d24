package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestTraceFollowsOneClientAcrossConnections(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, underACL(t, "topic open/#\n"))
	await := newAPIUser(t, &broker.Endpoints).trace("a%2Fb")
	writer := broker.Connect(mqtttest.V5, "writer")
	followed := broker.Connect(mqtttest.V5, "a/b", mqtttest.Persistent).Subscribe(1, "open/#")
	writer.Publish("open/1", "", 1)
	followed.Take("open/1", "")
	followed.TryPublish(&packets.Publish{Topic: "closed", QoS: 1})
	followed.Disconnect()
	writer.Publish("open/2", "", 0)
	for _, event := range []string{
		`{"kind":"received","packet":"CONNECT"}`,
		`{"kind":"sent","packet":"CONNACK"}`,
		`{"kind":"received","packet":"SUBSCRIBE","topic":"open/#","qos":1}`,
		`{"kind":"sent","packet":"PUBLISH","topic":"open/1","qos":1}`,
		`{"kind":"received","packet":"PUBACK"}`,
		`{"kind":"refused","topic":"closed"}`,
		`{"kind":"closed","detail":"goodbye"}`,
		`{"kind":"dropped","detail":"offline"}`,
	} {
		await(event)
	}
	// Only now, since the client would get a message that is still on its way from another node.
	broker.Connect(mqtttest.V311, "a/b", mqtttest.Persistent).Ping()
	await(`{"kind":"received","packet":"PINGREQ"}`)
	broker.Stop() // which an open trace must not hold up
}

func TestSysTopicsFollowTheBroker(t *testing.T) {
	mqtttest.OneProcess(t, "$SYS/broker is about one node")
	t.Parallel()
	broker := mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.SysInterval = 0 })
	everything := broker.Connect(mqtttest.V5, "everything").Subscribe(0, "#")
	watcher := broker.Connect(mqtttest.V5, "watcher").Subscribe(0, "$SYS/broker/#")
	watcher.ExpectNothing()
	broker.Connect(mqtttest.V5, "away", mqtttest.Persistent).Disconnect()
	everything.Retain("a", "b", 1)
	everything.ExpectMessage("a", "b")

	broker.Reload(func(cfg *heirmq.Config) { cfg.SysInterval = 10 * time.Millisecond })
	want := map[string]string{
		"clients/connected": "2", "clients/disconnected": "1", "clients/total": "3", "clients/maximum": "3",
		"subscriptions/count": "2", "retained messages/count": "1", "publish/messages/received": "1",
	}
	for deadline := time.Now().Add(mqtttest.Patience); len(want) > 0; {
		m := watcher.Receive()
		if name := strings.TrimPrefix(m.Topic, "$SYS/broker/"); want[name] == m.Text() {
			delete(want, name)
		}
		if time.Now().After(deadline) {
			t.Fatalf("never saw %v", want)
		}
	}
	everything.ExpectNothing()

	if reason := everything.TryPublish(&packets.Publish{Topic: "$SYS/broker/version", Payload: []byte("forged"), QoS: 1, Retain: true}); reason != 0x87 {
		t.Errorf("publishing under $SYS got 0x%02X", reason)
	}
	if m := everything.Subscribe(0, "$SYS/broker/version").Receive(); !m.Retain || !strings.HasPrefix(m.Text(), "heirmq version ") {
		t.Errorf("got %v", m)
	}
}

func TestSysEventsOfAClientAreInOrder(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory)
	watcher := broker.Connect(mqtttest.V5, "watcher").Subscribe(1, "$SYS/clients/a%2F%23/+")
	// All the connections race for the id, and each takes it from another.
	racers := make([]*mqtttest.Client, 30)
	for i := range racers {
		racers[i] = broker.Dial(mqtttest.V5)
	}
	for _, racer := range racers {
		racer.Send(mqtttest.V5.Hello("a/#", mqtttest.Persistent, mqtttest.Login("ann", "")))
	}
	type event struct{ Client, User, Address, Reason string }
	next := func(kind string) (e event) {
		m := watcher.Receive()
		mqtttest.Check(t, json.Unmarshal(m.Payload, &e))
		if m.Topic != "$SYS/clients/a%2F%23/"+kind || e.Client != "a/#" || e.User != "ann" {
			t.Fatalf("got %v; want %s", m, kind)
		}
		return e
	}
	for i := range racers {
		came, reason := next("connected"), "takeover"
		if i == len(racers)-1 {
			newAPIUser(t, &broker.Endpoints).do("DELETE clients/a%2F%23/connection", "")
			reason = "failure"
		}
		if went := next("disconnected"); went.Address != came.Address || went.Reason != reason {
			t.Fatalf("%+v follows %+v", went, came)
		}
	}
}

func TestMetricsCountAndAreBoundedAndDocumented(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, underACL(t, "topic open/#\n"))
	operator := newAPIUser(t, &broker.Endpoints)
	scrape := func() (series map[string]string) {
		series = map[string]string{}
		for line := range strings.Lines(string(operator.expect(http.StatusOK, "GET /metrics", ""))) {
			if name, value, _ := strings.Cut(strings.TrimSpace(line), " "); strings.HasPrefix(name, "heirmq_") {
				series[name] = value
			}
		}
		return series
	}
	idle := len(scrape())

	writer := broker.Connect(mqtttest.V5, "writer")
	for i := range 3 {
		broker.Connect(mqtttest.V5, fmt.Sprint("away-", i), mqtttest.Persistent).Subscribe(1, "open/#").Disconnect()
	}
	writer.Publish("open/a", "", 0)
	writer.Publish("open/b", "", 1)
	writer.Publish("closed", "", 0)
	for name, want := range map[string]int{
		"ready": len(broker.Nodes()), "clients_online": 1, "sessions": 4, "subscriptions": 3, "queued_messages": 3, "connects_total": 4,
		`messages_dropped_total{reason="offline"}`: 3, `messages_refused_total{reason="denied"}`: 1,
	} {
		mqtttest.Eventually(t, fmt.Sprint(name, " to be ", want), func() bool { return metricOf(t, &broker.Endpoints, "heirmq_"+name) == want })
	}
	if busy := len(scrape()); busy != idle {
		t.Errorf("%d series grew to %d", idle, busy)
	}

	text := operator.expect(http.StatusOK, "GET /metrics", "")
	if problems, err := promlint.New(bytes.NewReader(text)).Lint(); err != nil || len(problems) > 0 || !bytes.Contains(text, []byte("go_goroutines")) {
		t.Errorf("got %v, %v from\n%s", problems, err, text)
	}
	manual, err := os.ReadFile("../docs/monitoring.md")
	mqtttest.Check(t, err)
	for series := range scrape() {
		name, _, _ := strings.Cut(series, "{")
		name = regexp.MustCompile(`_(bucket|sum|count)$`).ReplaceAllString(name, "") // of a histogram
		_, reason, _ := strings.Cut(strings.TrimSuffix(series, `"}`), `reason="`)
		for _, word := range []string{name, reason} {
			if word != "" && !bytes.Contains(manual, []byte("`"+word+"`")) {
				t.Errorf("the manual lacks %s", word)
			}
		}
	}
}

func TestStatusAndMetricsTellHowLongMessagesWait(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	u, writer := newAPIUser(t, &broker.Endpoints), broker.Connect(mqtttest.V5, "writer")
	broker.Connect(mqtttest.V5, "away", mqtttest.Persistent).Subscribe(1, "old").Disconnect()
	slow := broker.Connect(mqtttest.V5, "slow").Subscribe(1, "new")
	u.awaits("GET clients/away", `{"online":false}`)
	u.sees("GET status", "", `{"oldest_waiting":{"online":"0s","offline":"0s"},"ack_times":{"count":0}}`)
	awaitAges := func(what string, holds func(api.Ages) bool) {
		mqtttest.Eventually(t, what, func() bool { return holds(readAPI[api.Status](u, "GET status", "").OldestWaiting) })
	}
	const waited = api.Duration(70 * time.Millisecond)
	writer.Publish("old", "", 1)
	awaitAges("an absent client's message to age", func(a api.Ages) bool { return a.Offline > waited && a.Online == 0 })
	writer.Publish("new", "", 1)
	awaitAges("a connected client's to age", func(a api.Ages) bool { return a.Online > waited && a.Offline > a.Online })
	slow.Take("new", "")
	u.awaits("GET status", `{"oldest_waiting":{"online":"0s"},"ack_times":{"count":1}}`)
	for series, want := range map[string]int{`_bucket{le="0.064"}`: 0, `_bucket{le="262.144"}`: 1, `_bucket{le="+Inf"}`: 1, "_count": 1} {
		expectSame(t, series, metricOf(t, &broker.Endpoints, "heirmq_publish_to_ack_seconds"+series), want)
	}
	var metrics string
	for range broker.Nodes() {
		metrics += string(u.expect(http.StatusOK, "GET /metrics", ""))
	}
	expectSame(t, "the nodes with no old message", strings.Count(metrics, `heirmq_oldest_message_age_seconds{consumer="offline"} 0`+"\n"), len(broker.Nodes())-1)
}
