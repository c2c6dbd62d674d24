package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func after(stream *mqtttest.EventStream) string { return "Last-Event-ID: " + stream.LastID }

func quickKeepAlive(cfg *heirmq.Config) { cfg.Web.KeepAlive = 20 * time.Millisecond }

func TestWebStreamCarriesAnyMessageAsOneEvent(t *testing.T) {
	broker, web := startWeb(t, allowingControlCharacters, mqtttest.InMemory, quickKeepAlive)
	publisher := broker.Connect(v5, "publisher")
	publisher.Retain("a/kept", "from before", 1)
	broker.Settle()
	stream := web.Subscribe("filter=a/+&filter=b/%23")
	expectSame(t, "the content type", stream.Header.Get("Content-Type"), "text/event-stream")
	expectSame(t, "retain", stream.Take("a/kept", "from before").Retain, true)

	const forged = "x\n\nid: 9\revent: closed\r\ndata: {}\n\n"
	publisher.PublishPacket(&packets.Publish{Topic: "b/" + forged, Payload: []byte(forged), QoS: 2, Properties: &packets.Properties{
		ContentType: forged, ResponseTopic: "reply", CorrelationData: []byte{0xff}, User: []packets.User{{Key: forged, Value: forged}},
	}})
	event := stream.Take("b/"+forged, forged)
	expectSame(t, "the properties", []any{event.ID, event.ContentType, event.ResponseTopic, event.CorrelationData, event.Properties},
		[]any{"", forged, "reply", []byte{0xff}, [][2]string{{forged, forged}}})

	for _, payload := range []string{"\xff\x00", "", "<é>\u2028\x00", strings.Repeat("large", 100_000), "last"} {
		publisher.Publish("c", "unwanted", 0)
		publisher.Publish("a/1", payload, 0)
		expectSame(t, "whether it is in base64", stream.Take("a/1", payload).Payload == nil, payload == "\xff\x00")
	}
	mqtttest.Eventually(t, "a comment", func() bool { return strings.HasSuffix(stream.Raw.String(), "\n:\n") })
	stream.Close()
	newAPIUser(t, &broker.Endpoints).awaits("GET clients?search=$web", `{"items":[]}`)
}

func TestWebStreamResumesAfterItsLastEvent(t *testing.T) {
	broker, web := startWeb(t)
	const query = "filter=jobs&client=desk"
	post := func(payloads ...string) {
		publisher := broker.Connect(v5, "publisher")
		for _, payload := range payloads {
			publisher.Publish("jobs", payload, 1)
		}
		publisher.Disconnect()
	}
	first := web.Subscribe(query)
	post("1", "2", "3")
	first.Take("jobs", "1")
	first.Raw.Await(`"3"`)

	second := web.Subscribe(query, after(first))
	first.Raw.Await(`"status":409`)
	second.Take("jobs", "2")
	second.Close()
	post("4")
	broker.Restart()
	third := web.Subscribe(query+"&last_event_id="+first.LastID, after(second))
	third.Take("jobs", "3")
	third.Take("jobs", "4")
	broker.Restart()
	third.ExpectEnd()
	third.Raw.Await(`"status":503`)
	post("5")
	fourth := web.Subscribe(query + "&last_event_id=" + third.LastID)
	fourth.Take("jobs", "5")

	// The id from an ended session confirms nothing of the next.
	web.Expect(http.StatusNoContent, "DELETE", "/subscribe?client=desk", "")
	fourth.ExpectEnd()
	newAPIUser(t, &broker.Endpoints).awaits("GET clients?search=$web", `{"items":[]}`)
	web.Subscribe(query).Close()
	post("6")
	web.Subscribe(query).Take("jobs", "6")
	web.Subscribe(query, after(fourth)).Take("jobs", "6")
}

func TestWebStreamIsRecalledToConfirmAFullWindow(t *testing.T) {
	broker, web := startWeb(t, mqtttest.InMemory)
	const query, window, count = "filter=jobs&client=desk", 10_000, 10_005
	stream := web.Subscribe(query)
	fill(broker.Connect(v5, "publisher"), "jobs", count, 5)
	for i := range count {
		if i == window {
			stream.ExpectEnd()
			newAPIUser(t, &broker.Endpoints).sees("GET "+webClientRoute("desk"), "", `{"online":true,"in_flight":10000}`)
			stream = web.Subscribe(query, after(stream))
		}
		stream.Take("jobs", numbered(i, 5))
	}
}

func TestWebStreamLeavesWhatItHasNotConfirmedToItsSuccessor(t *testing.T) {
	broker, web := startWeb(t, quickKeepAlive)
	const query = "filter=jobs&filter=$heir/successor/spare&client=desk"
	spare, publisher := broker.Connect(v5, "spare").Subscribe(1, "$heir/standby", "jobs"), broker.Connect(v5, "publisher")
	stream := web.Subscribe(query)
	publisher.Publish("jobs", "confirmed", 1)
	stream.Take("jobs", "confirmed")
	stream.ExpectEnd()
	stream = web.Subscribe(query, after(stream))
	stream.Close()
	publisher.Publish("jobs", "after a lost connection", 1)
	expectSame(t, "heir-for", spare.Take("jobs", "after a lost connection").User("heir-for"), "$web/desk")
	spare.Ping()

	broker.Reload(func(cfg *heirmq.Config) { cfg.Web.Timeout = time.Second })
	stream = web.Subscribe(query, after(stream))
	publisher.Publish("jobs", "never confirmed", 1)
	stream.Take("jobs", "never confirmed")
	expectSame(t, "heir-redelivered", spare.Take("jobs", "never confirmed").User("heir-redelivered"), "true")
}

func TestWebStreamInherits(t *testing.T) {
	broker, web := startWeb(t)
	stream := web.Subscribe("filter=jobs&filter=$heir/standby&client=spare")
	worker := broker.Connect(v5, "worker").Subscribe(1, "$heir/successor/$web%2Fspare", "jobs")
	broker.Connect(v5, "publisher").Publish("jobs", "unfinished", 1)
	worker.ExpectMessage("jobs", "unfinished")
	worker.Close()
	expectSame(t, "the first property", stream.Take("jobs", "unfinished").Properties[0], [2]string{"heir-for", "worker"})
}

func TestWebClientsHaveTags(t *testing.T) {
	in := newInbox(t)
	broker, web := startWeb(t, calling(in.URL))
	callAPI(t, &broker.Endpoints, "POST", "tags", `{"$web/user/ann":{"region":["north"]},"$web/user/bob":{"region":["south"]},
		"$web/desk":{"region":["north"]},"$web/hook/south":{"region":["south"]}}`)
	callAPI(t, &broker.Endpoints, "PUT", "webhooks/south", in.hook("$tag/region/jobs"))
	stream := web.Subscribe("filter=$tag/region/jobs&client=desk")
	for _, payload := range []string{"1", "2"} {
		for _, user := range []string{"ann", "bob"} {
			web.Expect(http.StatusOK, "POST", toJobs, user+payload, ownBasic(user))
		}
		stream.Take("jobs", "ann"+payload)
		in.take("bob" + payload)
	}
}
