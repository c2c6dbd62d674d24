package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func allowingControlCharacters(cfg *heirmq.Config) { cfg.AllowControlCharacters = true }

func TestNamesWithControlCharactersAreRefused(t *testing.T) {
	broker, web := startWeb(t, mqtttest.InMemory)
	watcher := broker.Connect(v5, "watcher").Subscribe(1, "#")
	for _, control := range []string{"\t", "\n", "\x1b", "\x7f", "\u0085", "\ufdd0", "\uffff", "\U0001fffe"} {
		name, client := "house/room2"+control+"b", broker.Connect(v5, "client")
		expectSame(t, "the answer to a topic", client.TryPublish(&packets.Publish{Topic: name, QoS: 1, Retain: true}), 0x90)
		reply := &packets.Properties{ResponseTopic: name}
		expectSame(t, "the answer to a Response Topic", client.TryPublish(&packets.Publish{Topic: "a", QoS: 1, Properties: reply}), 0x90)
		client.Publish(name, "", 0)
		expectSame(t, "the answer to filters", client.TrySubscribe(1, name, "$share/"+control+"/a", "$heir/successor/"+control), []byte{0x8F, 0x8F, 0x8F})

		old := broker.Connect(mqtttest.V311, "old")
		old.Send(&packets.Publish{Topic: name, QoS: 1, PacketID: 1})
		old.ExpectClose()

		expectConnack(t, broker.Dial(v5), 0x85, name)
		expectConnack(t, broker.Dial(v5), loginWrong, "c", mqtttest.Login(name, "password"))
		expectConnack(t, broker.Dial(v5), 0x90, "c", mqtttest.Will(name, "", 0))
		if broker.Embedded.Publish(t.Context(), heirmq.Message{Topic: name}) == nil {
			t.Errorf("the program could publish to %q", name)
		}
	}
	expectProblem(t, web.Do(http.MethodPost, "/publish?topic=a%09b", ""), http.StatusBadRequest, "allow-control-characters")
	expectProblem(t, web.Do(http.MethodGet, "/subscribe?filter=a%09b", ""), http.StatusBadRequest, "allow-control-characters")
	expectProblem(t, web.Do(http.MethodGet, "/subscribe?filter=a&client=a%09b", ""), http.StatusBadRequest, "allow-control-characters")
	expectProblem(t, web.Do(http.MethodPost, "/publish?topic=a", "", inSequence("a\tb", 1)...), http.StatusBadRequest, "allow-control-characters")
	operator := newAPIUser(t, &broker.Endpoints)
	operator.refused(http.StatusBadRequest, "POST publish", `{"topic":"a\tb"}`, "allow-control-characters")
	operator.sees("GET retained", "", `{"items":[]}`)

	const unusual = "zoë/\u00a0\u200b\ufffd/😀 ~"
	broker.Connect(v5, unusual, mqtttest.Login(unusual, "")).Publish(unusual, "first", 1)
	watcher.Take(unusual, "first")
}

func TestOperatorsSetNothingForAnIDWithAControlCharacter(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory)
	operator := newAPIUser(t, &broker.Endpoints)
	settings := []struct{ method, route, body string }{
		{"PUT", "clients/a%09b/tags", `{"site":["north"]}`},
		{"PATCH", "clients/a%09b/tags", `{"set":{"line":["1"]}}`},
		{"POST", "tags", `{"plain":{"site":["south"]},"c\rd":{"site":["south"]}}`},
		{"PUT", "clients/a%09b/successors", `{"successors":["spare"]}`},
		{"PUT", "clients/plain/successors", `{"successors":["spare","a\tb"]}`},
		{"PUT", "clients/plain/successors", `{"successors":["a%09b"]}`},
		{"POST", "bans", `{"client":"a\tb"}`},
	}
	expectRefusals := func() {
		for _, s := range settings {
			operator.refused(http.StatusBadRequest, s.method+" "+s.route, s.body, "allow-control-characters")
		}
	}
	expectRefusals()
	for request, body := range map[string]string{
		"PUT clients/a%09b/offer":    `{"standby":true}`,
		"PUT clients/a%09b/tag-keys": `["site"]`,
		"POST tags/move":             `{"key":"site","values":["north"],"from":"plain","to":"a\tb"}`,
		"POST tags/balance":          `{"key":"site","workers":["plain","a\tb"]}`,
	} {
		operator.refused(http.StatusBadRequest, request, body, "allow-control-characters")
	}
	operator.sees("GET tags", "", `{"items":[]}`)
	operator.sees("GET bans", "", `{"items":[]}`)

	broker.Reload(allowingControlCharacters)
	for _, s := range settings {
		callAPI(t, &broker.Endpoints, s.method, s.route, s.body)
	}

	// What was set meanwhile can still be cleared.
	broker.Reload(func(cfg *heirmq.Config) { cfg.AllowControlCharacters = false })
	expectRefusals()
	operator.sees("PATCH clients/a%09b/tags", `{"remove":{"line":null}}`, `{"site":["north"],"line":null}`)
	operator.sees("PUT clients/a%09b/tags", `{}`, `{}`)
	operator.do("DELETE clients/a%09b/tags", "")
	operator.do("POST tags", `{"plain":null,"c\rd":null}`)
	operator.do("DELETE clients/a%09b/successors", "")
	operator.sees("GET tags", "", `{"items":[]}`)
}

func TestControlCharactersThatAreStoredBreakNoReader(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, allowingControlCharacters)
	broker.Connect(v5, "away", mqtttest.Persistent).Subscribe(1, "queue/#").Disconnect()
	device := broker.Connect(v5, "de\tvice")
	for _, room := range []string{"0", "1", "2\tb", "3", "4"} {
		device.Retain("house/room"+room, "on", 1)
		device.Publish("queue/"+room, "on", 1)
	}
	device.PublishPacket(&packets.Publish{Topic: "house/room5", Payload: []byte("on"), QoS: 1, Retain: true, Properties: &packets.Properties{
		ContentType: "a\nb", User: []packets.User{{Key: "note", Value: "two\r\nlines"}},
	}})
	broker.Reload(func(cfg *heirmq.Config) { cfg.AllowControlCharacters = false })
	device.ExpectDisconnect(loginForbidden)
	broker.Restart()

	read := func(arguments ...string) []string {
		host, port := broker.HostPort()
		arguments = append(arguments, "-h", host, "-p", port, "-V", "5", "-q", "1", "-C", "5", "-F", "%t%C%P")
		return strings.Fields(mqtttest.Run(t, "mosquitto_sub", arguments...).Succeed())
	}
	expectSame(t, "the retained topics", read("-t", "house/#"),
		[]string{"house/room0", "house/room1", "house/room3", "house/room4", "house/room5a?bnote:two??lines"})
	expectSame(t, "the queued topics", read("-t", "queue/#", "-i", "away", "-c"), []string{"queue/0", "queue/1", "queue/2?b", "queue/3", "queue/4"})

	reader := broker.Connect(v5, "reader").Subscribe(0, "house/+")
	awaitDrops(t, broker, "reader", "control_characters", 1)
	broker.Log.Await("withholding a retained message", `room2\tb`)
	reader.Close()
	broker.Reload(allowingControlCharacters)
	broker.Connect(v5, "reader").Subscribe(0, "house/room2\tb").Take("house/room2\tb", "on")
}

func TestPropertiesAreMaskedOnEveryPathToAnMQTTClient(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory)
	reader, writer := broker.Connect(v5, "reader").Subscribe(1, "t"), broker.Connect(v5, "writer")
	message := func(qos byte) packets.Packet {
		return &packets.Publish{Topic: "t", QoS: qos, PacketID: uint16(qos), Properties: &packets.Properties{
			CorrelationData: []byte("\t"), User: []packets.User{{Key: "a\u0085", Value: "b"}},
		}}
	}
	writer.Send(message(0), message(0), message(0), message(1)) // alone, in a burst, and in the window
	for range 4 {
		properties := reader.Take("t", "").Properties
		expectSame(t, "the properties", []string{properties.User[0].Key, string(properties.CorrelationData)}, []string{"a??", "\t"})
	}
}
