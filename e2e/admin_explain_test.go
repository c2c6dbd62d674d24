package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// explains expects the decisions for a question, each as "CLIENT CODE".
func (u *apiUser) explains(question, want string) (answer api.Explanation) {
	u.t.Helper()
	answer = readAPI[api.Explanation](u, "POST explain", question)
	if got := explainedCodes(answer); got != want {
		u.t.Errorf("%s:\n got %s\nwant %s", question, got, want)
	}
	return answer
}

func explainedCodes(answer api.Explanation) string {
	var codes []string
	for _, decision := range answer.Subscribers {
		codes = append(codes, decision.Client+" "+decision.Code)
	}
	return strings.Join(codes, ", ")
}

func TestExplainAgreesWithWhatIsDelivered(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, underACL(t, "topic #\nuser blind\ntopic write #\nuser mute\n"))
	operator := newAPIUser(t, &broker.Endpoints)
	online := map[string]*mqtttest.Client{}
	join := func(id, filter string, options ...mqtttest.Option) *mqtttest.Client {
		online[id] = broker.Connect(mqtttest.V5, id, options...).Subscribe(1, filter)
		return online[id]
	}
	const topic = "a/topic/with/a/name/that/is/too/long/for/the/smallest/client"
	join("plain", "a/#")
	join("blind", "#", mqtttest.Login("blind", ""))
	join("tiny", "#", func(c *packets.Connect) { c.Properties.MaximumPacketSize = new(uint32(50)) })
	join("tagged", "$tag/region/a/#")
	join("member-1", "$share/g/a/#")
	join("member-2", "$share/g/a/#")
	join("elsewhere", "b")
	join("self", "b").SubscribeWith(nil, packets.SubOptions{Topic: topic, QoS: 1, NoLocal: true})
	broker.Connect(mqtttest.V5, "away", mqtttest.Persistent).Subscribe(1, topic).Disconnect()
	operator.do("POST tags", `{"self":{"region":["north"]},"tagged":{"region":["south"]}}`)

	for _, qos := range []byte{1, 0} {
		answer := readAPI[api.Explanation](operator, "POST explain", `{"from":"self","topic":"`+topic+`","qos":`+string('0'+qos)+`}`)
		got := explainedCodes(answer)
		away := []string{"away offline", "away queued"}[qos]
		for _, want := range []string{away, "plain sent", "blind denied", "tiny too_large", "tagged tags", "self no_local", "other_member"} {
			if !strings.Contains(got, want) || len(answer.Subscribers) != 8 {
				t.Errorf("QoS %d: got %s; want 8 with %s", qos, got, want)
			}
		}
		online["self"].Publish(topic, "real", qos)
		for _, decision := range answer.Subscribers {
			if client := online[decision.Client]; client != nil && decision.Delivered {
				client.Take(topic, "real")
			}
			if decision.Code == "tags" && !strings.Contains(decision.Reason, "region") {
				t.Errorf("%q does not name the key", decision.Reason)
			}
		}
		for _, client := range online {
			client.ExpectNothing()
		}
	}
	operator.sees("GET clients/away", "", `{"queued":1,"drops":{"offline":1}}`)
	if answer := operator.explains(`{"from":"new","user":"mute","topic":"b"}`, "blind denied, elsewhere refused, self refused, tiny refused"); answer.Refused == "" {
		t.Error("the refusal has no cause")
	}
}

func TestExplainTellsOfFullQueuesAndSlowReaders(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) {
		cfg.Limits.MaxQueueSize, cfg.Limits.MaxCleanQueueSize, cfg.Limits.MaxUnsentQoS0 = 1, 1, 1
	})
	operator := newAPIUser(t, &broker.Endpoints)
	broker.Connect(mqtttest.V5, "away", mqtttest.Persistent).Subscribe(1, "a").Disconnect()
	writer := broker.Connect(mqtttest.V5, "writer")
	writer.Publish("a", "", 1)
	operator.explains(`{"topic":"a"}`, "away queue_full")
	broker.Reload(func(cfg *heirmq.Config) { cfg.Limits.Overflow = heirmq.OverflowReject })
	if len(broker.Nodes()) > 1 {
		for _, node := range broker.Nodes() {
			mqtttest.Eventually(t, "word of the full queue", func() bool {
				return readAPI[api.Explanation](newAPIUser(t, node), "POST explain", `{"topic":"a"}`).Refused != ""
			})
		}
	}
	operator.explains(`{"topic":"a"}`, "away refused")

	broker.Connect(mqtttest.V5, "stuck").Subscribe(0, "b")
	mqtttest.Eventually(t, "the reader's socket to fill", func() bool {
		writer.Publish("b", strings.Repeat("x", 512<<10), 0)
		return explainedCodes(readAPI[api.Explanation](operator, "POST explain", `{"topic":"b","qos":0}`)) == "stuck slow"
	})
}

func TestExplainTellsOfSuccessors(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory)
	operator := newAPIUser(t, &broker.Endpoints)
	broker.Connect(mqtttest.V5, "worker").Subscribe(1, "$heir/successor/spare", "jobs/#").Close()
	operator.awaits("GET successions", `{"items":[{"state":"waiting"}]}`)
	operator.explains(`{"topic":"jobs/small"}`, "worker queued")

	broker.Connect(mqtttest.V5, "spare").Subscribe(1, "$heir/standby", "jobs/small")
	if answer := operator.explains(`{"topic":"jobs/small"}`, "worker inherited, spare standby"); answer.Subscribers[0].Successor != "spare" {
		t.Errorf("got %+v", answer)
	}
	operator.explains(`{"topic":"jobs/large"}`, "worker set_aside")

	broker.Connect(mqtttest.V5, "worker").Subscribe(1, "jobs/large")
	operator.explains(`{"topic":"jobs/large"}`, "worker sent, worker replaced")
	operator.explains(`{"topic":"jobs/large","to":"worker"}`, "worker sent")
}

// crowdOut subscribes to a topic so often that an explanation for all leaves a client out.
func crowdOut(broker *mqtttest.Broker, u *apiUser, topic, client string) {
	const crowd = 20
	for i := range crowd {
		filters := make([]string, api.MaxDecisions/crowd+1)
		for group := range filters {
			filters[group] = fmt.Sprintf("$share/g%d-%d/%s", i, group, topic)
		}
		broker.Connect(mqtttest.V5, fmt.Sprint("crowd-", i)).Subscribe(1, filters...)
	}
	if all := readAPI[api.Explanation](u, "POST explain", `{"topic":"`+topic+`"}`); all.Omitted == 0 || strings.Contains(explainedCodes(all), client) {
		u.t.Fatalf("%d are omitted, but not %s", all.Omitted, client)
	}
}

func TestExplainGivesOneClientExactlyOneEntry(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, underACL(t, "topic #\nuser mute\n"))
	operator := newAPIUser(t, &broker.Endpoints)
	broker.Connect(mqtttest.V5, "several").Subscribe(1, "$tag/region/a/#", "a/#", "a/+")
	broker.Connect(mqtttest.V5, "elsewhere").Subscribe(1, "b")
	broker.Connect(mqtttest.V5, "waiting", mqtttest.Persistent).Subscribe(1, "a/1").Disconnect()
	operator.awaits("GET clients/waiting", `{"online":false}`)

	if len(broker.Nodes()) == 1 { // a cluster would take long to spread them
		crowdOut(broker, operator, "a/1", "waiting")
	}
	for range broker.Nodes() {
		for client, code := range map[string]string{"several": "sent", "waiting": "queued", "elsewhere": "no_filter", "nobody": "no_session"} {
			if answer := operator.explains(`{"topic":"a/1","to":"`+client+`"}`, client+" "+code); answer.Omitted != 0 {
				t.Errorf("%s: %d are omitted", client, answer.Omitted)
			}
		}
	}
	operator.explains(`{"topic":"a/1","to":"waiting","qos":0}`, "waiting offline")
	operator.explains(`{"topic":"a/1","to":"waiting","user":"mute"}`, "waiting refused")
	operator.refused(http.StatusBadRequest, "POST explain", `{"topic":"a/1","to":"\u0000"}`, "not a client id")
}
