package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestAPIOperatesOnDeadLetters(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	tourDeadLetters(broker, newAPIUser(t, &broker.Endpoints))
}

// turnDown has a consumer refuse the next message.
func turnDown(consumer *mqtttest.Client, topic string) {
	consumer.Send(&packets.Puback{PacketID: consumer.ExpectMessage(topic, "job").PacketID, ReasonCode: packets.PubackUnspecifiedError})
}

func tourDeadLetters(broker *mqtttest.Broker, u *apiUser) {
	const client = "clients/a%2Fqueue"
	consumer := broker.Connect(mqtttest.V5, "a/queue", mqtttest.Persistent).Subscribe(1, "jobs/#")
	writer := broker.Connect(mqtttest.V5, "writer")
	writer.Publish("jobs/0", "job", 1)
	turnDown(consumer, "jobs/0")
	u.awaits("GET "+client, `{"dead_letters":0,"drops":{"refused":1}}`)

	u.refused(http.StatusNotFound, "GET "+client+"/max-deliveries", "", "no max-deliveries")
	for body, words := range map[string]string{`{}`: "give a number", `{"max_deliveries":-1}`: "not -1", `{"max_deliveries":1.5}`: "max_deliveries"} {
		u.refused(http.StatusBadRequest, "PUT "+client+"/max-deliveries", body, words)
	}
	u.sees("PUT "+client+"/max-deliveries", `{"max_deliveries":3}`, `{"max_deliveries":3}`)
	u.sees("GET "+client+"/max-deliveries", "", `{"max_deliveries":3}`)
	topics := []string{"jobs/1", "jobs/2", "jobs/3", "jobs/4", "jobs/5"}
	for _, topic := range topics {
		writer.Publish(topic, "job", 1)
		turnDown(consumer, topic)
	}
	u.awaits("GET "+client, `{"dead_letters":5,"queued":0}`)
	for range broker.Nodes() {
		expectPaged(u, "GET dead-letters", "topic", topics...)
		u.sees("GET clients", "", `{"items":[{"id":"a/queue","dead_letters":5},{"id":"writer","dead_letters":0}]}`)
		u.awaits("GET status", `{"sessions":2,"queued":0,"dead_letters":5,"parked":5,"failed_deliveries":5,"oldest_waiting":{"offline":"0s"}}`)
	}
	sessions := 0
	for _, node := range readAPI[api.Cluster](u, "GET cluster", "").Nodes {
		sessions += node.Sessions
	}
	expectSame(u.t, "the nodes' sessions", sessions, 2)
	expectSame(u.t, "heirmq_dead_letters", metricOf(u.t, &broker.Endpoints, "heirmq_dead_letters"), 5)
	u.sees("GET clients/writer/dead-letters", "", `{"items":[]}`)
	letters := readAPI[api.Page[api.DeadLetter]](u, "GET "+client+"/dead-letters", "").Items
	u.sees("GET "+client+"/dead-letters?limit=1", "", `{"items":[{"client":"a/queue","publisher":"writer","failures":1,"failed_by":["a/queue"]}]}`)

	// None of these may be taken for all.
	for _, body := range []string{`{"messages":[]}`, `{"messages":null}`, `{}`, `null`, `[]`, ` `} {
		u.expect(http.StatusBadRequest, "POST "+client+"/dead-letters/retry", body)
	}
	u.refused(http.StatusBadRequest, "DELETE "+client+"/dead-letters", `{"messages":["`+letters[0].ID+`"]}`, "no body")
	u.refused(http.StatusNotFound, "DELETE "+client+"/dead-letters/", "", "no route")
	u.refused(http.StatusNotFound, "DELETE "+client+"/queue/", "", "no route")
	u.refused(http.StatusNotFound, "DELETE "+client+"/dead-letters/retry", "", "no dead letter")

	u.sees("DELETE "+client+"/dead-letters/"+letters[0].ID, "", `{"removed":1}`)
	u.sees("POST "+client+"/dead-letters/retry", fmt.Sprintf(`{"messages":[%q]}`, letters[2].ID), `{"retried":1}`)
	consumer.Take("jobs/3", "job")
	u.sees("POST "+client+"/dead-letters/retry", "", `{"retried":3}`)
	consumer.Take("jobs/2", "job")
	turnDown(consumer, "jobs/4")
	turnDown(consumer, "jobs/5")
	u.awaits("GET "+client, `{"dead_letters":2,"queued":0}`)

	consumer.Disconnect()
	u.awaits("GET "+client, `{"online":false}`)
	for _, topic := range topics[:3] {
		writer.Publish(topic, "job", 1)
	}
	second := "DELETE " + client + "/queue/" + readAPI[api.Page[api.Message]](u, "GET "+client+"/queue", "").Items[1].ID
	u.sees(second, "", `{"removed":1}`)
	u.refused(http.StatusNotFound, second, "", "no message")
	u.sees("GET "+client+"/queue", "", `{"items":[{"topic":"jobs/1"},{"topic":"jobs/3"}]}`)

	u.do("DELETE "+client, "")
	u.refused(http.StatusNotFound, "GET "+client, "", "but it has dead letters")
	u.sees("DELETE "+client+"/dead-letters", "", `{"removed":2}`)
	u.do("DELETE "+client+"/max-deliveries", "")
	u.refused(http.StatusNotFound, "GET "+client+"/max-deliveries", "", "no max-deliveries")

	holder := "clients/" + url.PathEscape(session.DeadLetterPrefix+"x")
	for _, call := range []string{"GET %s", "DELETE %s", "GET %s/queue", "DELETE %s/queue", "PUT %s/successors"} {
		u.refused(http.StatusNotFound, fmt.Sprintf(call, holder), "", "reserved")
	}
}
