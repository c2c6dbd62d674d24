package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const toJobs = "/publish?topic=jobs"

func expectAck(t *testing.T, answer mqtttest.WebAnswer, want string) {
	t.Helper()
	expectSame(t, "Heir-Ack", answer.Header.Get("Heir-Ack"), want)
}

func TestWebPublishReachesMQTT(t *testing.T) {
	broker, web := startWeb(t)
	reader := broker.Connect(v5, "reader").Subscribe(2, "#")
	post := func(query, body string, headers ...string) *mqtttest.Message {
		t.Helper()
		web.Expect(http.StatusOK, "POST", "/publish"+query, body, headers...)
		m := reader.Receive()
		reader.Ack(m)
		expectSame(t, "the payload", m.Text(), body)
		return m
	}
	m := post("?topic=a/b", `{"c":1}`, "Content-Type: application/json; charset=utf-8")
	expectSame(t, "topic, QoS and type", []any{m.Topic, m.QoS, m.Properties.ContentType}, []any{"a/b", 1, "application/json; charset=utf-8"})
	m = post("?topic=caf%C3%A9%20%26&qos=0", "\x00\xff\r\n", "Content-Type: application/x-www-form-urlencoded")
	expectSame(t, "topic, QoS and type", []any{m.Topic, m.QoS, m.Properties.ContentType}, []any{"café &", 0, ""})
	m = post("?qos=2&expiry=600", strings.Repeat("large", 100_000), "Heir-Topic: by/a%20header")
	expectSame(t, "topic, QoS and expiry", []any{m.Topic, m.QoS, m.Properties.MessageExpiry != nil}, []any{"by/a header", 2, true})
	post("?topic=empty", "")
	post("?topic=state&retain=true", "on")
	broker.Settle()
	broker.Connect(v5, "late").Subscribe(1, "#").Take("state", "on")
}

func TestWebNamesWhatIsWrongWithARequest(t *testing.T) {
	broker, web := startWeb(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.Limits.MaxPacketSize = heirmq.KiB })
	reader := broker.Connect(v5, "reader").Subscribe(1, "#")
	for _, test := range []struct {
		call    string
		headers []string
		status  int
		words   string
	}{
		{"POST /publish", nil, 400, "name the topic"},
		{"POST /publish?topic=a/%23", nil, 400, "wildcard"},
		{"POST /publish?topic=a/+", nil, 400, "wildcard"},
		{"POST /publish?topic=%ff", nil, 400, "UTF-8"},
		{"POST /publish?topic=100%", nil, 400, "%25"},
		{"POST /publish?topic=a&topic=b", nil, 400, "twice"},
		{"POST /publish?topic=a&qos=3", nil, 400, "0, 1 or 2"},
		{"POST /publish?topic=a&retain=yes", nil, 400, "true or false"},
		{"POST /publish?topic=a&retained=true", nil, 400, "unknown parameter"},
		{"POST /publish?topic=a&expiry=1h", nil, 400, "seconds"},
		{"POST /publish?topic=$heir/events", nil, 403, ""},
		{"POST " + toJobs, []string{"Content-Type: a/\xff"}, 400, "UTF-8"},
		{"POST " + toJobs, []string{"Heir-Sequence: s"}, 400, "Heir-Message-Number"},
		{"POST " + toJobs, []string{"Heir-Message-Number: 1"}, 400, "Heir-Sequence"},
		{"POST " + toJobs, []string{"Heir-Ack-Requested: true"}, 400, "Heir-Sequence"},
		{"POST " + toJobs, inSequence("s", 0), 400, "from 1"},
		{"POST " + toJobs, inSequence("s", 1, "Heir-Message-Number: 2"), 400, "one Heir-Message-Number"},
		{"POST " + toJobs, inSequence(strings.Repeat("s", 300), 1), 400, "256"},
		{"GET " + toJobs, nil, 400, "POST publishes"},
		{"PUT " + toJobs, nil, 405, "POST"},
		{"POST /", nil, 404, "/publish"},
		{"GET /subscribe", nil, 400, "filter"},
		{"GET /subscribe?filter=", nil, 400, "%23"},
		{"GET /subscribe?filter=a&filter=a/%23/b", nil, 400, "a/#/b"},
		{"GET /subscribe?filter=$heir/nonsense", nil, 400, "$heir/nonsense"},
		{"GET /subscribe?filter=a&client=hook/a", nil, 400, "no /"},
		{"GET /subscribe?filter=a&client=c", []string{"Last-Event-ID: x"}, 400, "not the id"},
		{"DELETE /subscribe", nil, 400, "client"},
	} {
		method, path, _ := strings.Cut(test.call, " ")
		expectProblem(t, web.Do(method, path, "", test.headers...), test.status, test.words)
	}
	expectProblem(t, web.Do("POST", toJobs, strings.Repeat("x", 1025)), http.StatusRequestEntityTooLarge, "1024")
	expectProblem(t, web.Do("POST", toJobs, strings.Repeat("x", 1024)), http.StatusRequestEntityTooLarge, "1024")
	reader.ExpectNothing()
}

func TestWebSequenceIsPublishedOnceInOrderAcrossARestart(t *testing.T) {
	broker, web := startWeb(t, func(cfg *heirmq.Config) { cfg.Limits.MaxHeldMessages = 2 })
	broker.Connect(v5, "reader", mqtttest.Persistent).Subscribe(1, "jobs").Disconnect()
	send := func(number, status int, ack string) {
		t.Helper()
		expectAck(t, web.Expect(status, "POST", toJobs, numbered(number, 1), inSequence("s", number)...), ack)
	}
	const sequence = "Heir-Sequence: s"
	web.Expect(http.StatusNotFound, "GET", "/publish", "", sequence)
	send(1, http.StatusOK, "1-1")
	send(4, http.StatusAccepted, "1-1,4-4")
	send(3, http.StatusAccepted, "1-1,3-4")
	send(5, http.StatusTooManyRequests, "1-1,3-4")
	broker.Restart()
	expectAck(t, web.Expect(http.StatusOK, "GET", "/publish", "", sequence), "1-1,3-4")
	send(1, http.StatusOK, "1-1,3-4")
	send(4, http.StatusAccepted, "1-1,3-4")
	send(2, http.StatusOK, "1-4")
	expectAck(t, web.Expect(http.StatusOK, "POST", toJobs, "5", sequence, "Heir-Message-Number: 5"), "")
	send(7, http.StatusAccepted, "1-5,7-7")
	expectAck(t, web.Expect(http.StatusOK, "DELETE", toJobs, "", sequence), "1-5,7-7")
	web.Expect(http.StatusNotFound, "DELETE", "/publish", "", sequence)

	reader := broker.Connect(v5, "reader", mqtttest.Persistent)
	for _, payload := range []string{"1", "2", "3", "4", "5", "7"} {
		reader.Take("jobs", payload)
	}
	reader.ExpectNothing()
}
