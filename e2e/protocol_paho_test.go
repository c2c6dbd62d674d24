package e2e

import (
	"context"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	mqtt "github.com/eclipse/paho.mqtt.golang"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func awaitToken(t *testing.T, token mqtt.Token) {
	t.Helper()
	mqtttest.Await(t, "Paho", token.Done())
	mqtttest.Check(t, token.Error())
}

func TestPahoForMQTT3OnEveryTransport(t *testing.T) {
	onEachTransport(t, func(t *testing.T, broker *everyTransport, url string) {
		for _, version := range []mqtttest.Version{v31, v311} {
			const count = 30
			name, received := version.String(), make(chan mqtt.Message, 2*count)
			connect := func(id string) mqtt.Client {
				c := mqtt.NewClient(mqtt.NewClientOptions().AddBroker(url).SetTLSConfig(broker.clientTLS()).
					SetClientID(id + name).SetProtocolVersion(uint(version)).SetCleanSession(false).SetAutoReconnect(false).
					SetDefaultPublishHandler(func(_ mqtt.Client, m mqtt.Message) { received <- m }))
				awaitToken(t, c.Connect())
				t.Cleanup(func() { c.Disconnect(0) })
				return c
			}
			subscriber, publisher := connect("subscriber"), connect("publisher")
			awaitToken(t, subscriber.Subscribe(name+"/queued", 2, nil))
			subscriber.Disconnect(uint(mqtttest.Patience.Milliseconds()))
			mqtttest.Eventually(t, "Paho to leave", func() bool { return !clientState(t, broker.Broker, "subscriber"+name).Online })
			awaitToken(t, publisher.Publish(name+"/queued", 2, false, "waited"))
			awaitToken(t, publisher.Publish(name+"/live", 1, true, "kept"))

			subscriber = connect("subscriber")
			expectSame(t, "the queued message", string(mqtttest.Await(t, "a message", received).Payload()), "waited")
			awaitToken(t, subscriber.Subscribe(name+"/live", 2, nil))
			expectSame(t, "RETAIN", mqtttest.Await(t, "a message", received).Retained(), true)
			for i := range count {
				publisher.Publish(name+"/live", byte(i%3), false, numbered(i, 2))
			}
			for i := range count {
				m := mqtttest.Await(t, "a message", received)
				expectSame(t, "the payload", string(m.Payload()), numbered(i, 2))
				expectSame(t, "QoS", m.Qos(), byte(i%3))
			}
			awaitToken(t, subscriber.Unsubscribe(name+"/live"))
		}
	})
}

func TestPahoForMQTT5(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	ctx, cancel := context.WithTimeout(t.Context(), mqtttest.Patience)
	defer cancel()
	received, goodbyes := make(chan *paho.Publish, 8), make(chan *paho.Disconnect, 2)
	connect := func(hello *paho.Connect) (*paho.Client, *paho.Connack) {
		c := paho.NewClient(paho.ClientConfig{
			Conn:               packets.NewThreadSafeConn(mqtttest.Dial(t, broker.URL(), nil)),
			OnServerDisconnect: func(goodbye *paho.Disconnect) { goodbyes <- goodbye },
			OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(p paho.PublishReceived) (bool, error) {
				received <- p.Packet
				return true, nil
			}},
		})
		answer, err := c.Connect(ctx, hello)
		mqtttest.Check(t, err)
		return c, answer
	}
	lasting := &paho.ConnectProperties{SessionExpiryInterval: new(uint32(600))}
	subscriber, answer := connect(&paho.Connect{CleanStart: true, Properties: lasting})
	publisher, _ := connect(&paho.Connect{ClientID: "publisher", WillMessage: &paho.WillMessage{Topic: "jobs/will", QoS: 1}})
	_, err := subscriber.Subscribe(ctx, &paho.Subscribe{
		Subscriptions: []paho.SubscribeOptions{{Topic: "$share/g/jobs/#", QoS: 2}},
		Properties:    &paho.SubscribeProperties{SubscriptionIdentifier: new(7)},
	})
	mqtttest.Check(t, err)

	for qos, topic := range []string{"jobs/1", "", ""} {
		_, err := publisher.Publish(ctx, &paho.Publish{Topic: topic, QoS: byte(qos), Properties: &paho.PublishProperties{
			TopicAlias: new(uint16(1)), ResponseTopic: "done", User: paho.UserProperties{{Key: "k", Value: "v"}},
		}})
		mqtttest.Check(t, err)
		m := mqtttest.Await(t, "a message", received)
		expectSame(t, "QoS", int(m.QoS), qos)
		expectSame(t, "the message", []string{m.Topic, m.Properties.ResponseTopic, m.Properties.User.Get("k"), valueOf(m.Properties.SubscriptionIdentifier)},
			[]string{"jobs/1", "done", "v", "7"})
	}
	id := answer.Properties.AssignedClientID
	mqtttest.Eventually(t, "Paho to acknowledge", func() bool { return clientState(t, broker, id).InFlight == 0 })

	_, answer = connect(&paho.Connect{ClientID: id, Properties: lasting})
	expectSame(t, "Session Present", answer.SessionPresent, true)
	expectSame(t, "the reason", mqtttest.Await(t, "a DISCONNECT", goodbyes).ReasonCode, packets.DisconnectSessionTakenOver)
	mqtttest.Check(t, publisher.Disconnect(&paho.Disconnect{ReasonCode: packets.DisconnectDisconnectWithWillMessage}))
	expectSame(t, "the will", mqtttest.Await(t, "a message", received).Topic, "jobs/will")
}
