package heirmq_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// An inbox is a subscription whose messages wait in a channel.
type inbox struct {
	*heirmq.Subscription
	t        *testing.T
	messages chan heirmq.Message
}

func openInbox(t *testing.T, broker *mqtttest.Broker, clientID string, filters ...string) *inbox {
	t.Helper()
	messages := make(chan heirmq.Message, 1000)
	subscription, err := broker.Embedded.Subscribe(t.Context(), heirmq.Subscriber{
		Filters: filters, ClientID: clientID, Handle: func(m heirmq.Message) { messages <- m },
	})
	mqtttest.Check(t, err)
	t.Cleanup(subscription.Close)
	return &inbox{Subscription: subscription, t: t, messages: messages}
}

func (i *inbox) expect(topic, payload string) heirmq.Message {
	i.t.Helper()
	m := mqtttest.Await(i.t, "a message on "+topic, i.messages)
	if m.Topic != topic || string(m.Payload) != payload {
		i.t.Fatalf("got %q %.80q; want %q %.80q", m.Topic, m.Payload, topic, payload)
	}
	return m
}

func publishText(t *testing.T, broker *mqtttest.Broker, topic, payload string) {
	t.Helper()
	mqtttest.Check(t, broker.Embedded.Publish(t.Context(), heirmq.Message{Topic: topic, Payload: []byte(payload), QoS: 1}))
}

func expectErrorWith(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v; want an error with %q", err, words)
	}
}

func TestPublishReachesClientsAndKeepsNoPayload(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	c := broker.Connect(mqtttest.V5, "c", mqtttest.ReceiveMaximum(1)).Subscribe(2, "t")
	for _, size := range []int{1, 100_000} {
		payload := make([]byte, size)
		for qos := range byte(3) {
			copy(payload, strings.Repeat(fmt.Sprint(qos), size))
			mqtttest.Check(t, broker.Embedded.Publish(t.Context(), heirmq.Message{Topic: "t", Payload: payload, QoS: qos, Retain: true}))
		}
		clear(payload)
		for qos := range byte(3) {
			if m := c.Take("t", strings.Repeat(fmt.Sprint(qos), size)); m.QoS != qos {
				t.Errorf("got %v; want QoS %d", m, qos)
			}
		}
	}
	if m := openInbox(t, broker, "", "t").expect("t", strings.Repeat("2", 100_000)); !m.Retain {
		t.Error("the retained message is not marked")
	}
}

func TestPublishSaysWhyItRefuses(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, func(cfg *heirmq.Config) {
		cfg.Limits.MaxPacketSize, cfg.Limits.MaxQueueSize, cfg.Limits.Overflow = 1000, 1000, heirmq.OverflowReject
	})
	broker.Connect(mqtttest.V5, "away", mqtttest.Persistent).Subscribe(1, "full").Disconnect()
	publishText(t, broker, "full", strings.Repeat("x", 900))
	for words, m := range map[string]heirmq.Message{
		"empty": {}, "wildcard": {Topic: "a/#"}, "UTF-8": {Topic: "caf\xe9"}, "QoS 3": {Topic: "t", QoS: 3},
		"reserved": {Topic: "$heir/events"}, "limit of 1000": {Topic: "t", Payload: make([]byte, 1000)},
		"queue": {Topic: "full", Payload: make([]byte, 900), QoS: 1},
	} {
		expectErrorWith(t, broker.Embedded.Publish(t.Context(), m), words)
	}
}

func TestSubscribeGetsMessagesInOrderAndOwnsThem(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	in, publisher := openInbox(t, broker, "", "a/+", "b"), broker.Connect(mqtttest.V311, "publisher")
	for i := range 90 {
		publisher.Publish(fmt.Sprint("a/", i), fmt.Sprint(i), byte(i%3))
	}
	large := strings.Repeat("x", 1<<20)
	publisher.Publish("unwanted", "", 1)
	publisher.Publish("b", large, 1)
	for i := range 90 {
		in.expect(fmt.Sprint("a/", i), fmt.Sprint(i))
	}
	in.expect("b", large)
	in.Close()
	mqtttest.Check(t, in.Err())
}

func TestAHandlerMayPublish(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	subscription, err := broker.Embedded.Subscribe(t.Context(), heirmq.Subscriber{Filters: []string{"ask"}, Handle: func(m heirmq.Message) {
		m.Topic = "answer"
		if err := broker.Embedded.Publish(t.Context(), m); err != nil {
			t.Error(err)
		}
	}})
	mqtttest.Check(t, err)
	defer subscription.Close()
	c := broker.Connect(mqtttest.V5, "c", mqtttest.Persistent).Subscribe(1, "answer")
	c.Publish("ask", "echo", 1)
	c.Take("answer", "echo")
}

func TestSubscribeWithAnIDResumesAcrossARestart(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	in := openInbox(t, broker, "worker", "jobs")
	publishText(t, broker, "jobs", "handled")
	in.expect("jobs", "handled")
	in.Close()
	publishText(t, broker, "jobs", "before")
	broker.Restart()
	publishText(t, broker, "jobs", "after")
	in = openInbox(t, broker, "worker", "jobs")
	in.expect("jobs", "before")
	in.expect("jobs", "after")

	openInbox(t, broker, "worker", "jobs")
	mqtttest.Await(t, "the first subscription to end", in.Done())
	expectErrorWith(t, in.Err(), "another connection")
}

func TestSubscribeSaysWhyItRefuses(t *testing.T) {
	t.Parallel()
	broker, ignore := mqtttest.Start(t), func(heirmq.Message) {}
	for words, subscriber := range map[string]heirmq.Subscriber{
		"Filters":    {Handle: ignore},
		"Handle":     {Filters: []string{"t"}},
		`"a/#/b"`:    {Filters: []string{"t", "a/#/b"}, Handle: ignore},
		"UTF-8":      {Filters: []string{"caf\xe9"}, Handle: ignore},
		"65535":      {Filters: []string{strings.Repeat("x", 65536)}, Handle: ignore},
		"connection": {Filters: []string{"t"}, ClientID: "$web/x", Handle: ignore},
	} {
		_, err := broker.Embedded.Subscribe(t.Context(), subscriber)
		expectErrorWith(t, err, words)
	}
}

func TestSubscribeOutlastsItsContext(t *testing.T) {
	t.Parallel()
	broker, messages := mqtttest.Start(t), make(chan heirmq.Message, 1)
	ctx, cancel := context.WithCancel(t.Context())
	subscription, err := broker.Embedded.Subscribe(ctx, heirmq.Subscriber{Filters: []string{"t"}, Handle: func(m heirmq.Message) { messages <- m }})
	cancel()
	mqtttest.Check(t, err)
	defer subscription.Close()
	publishText(t, broker, "t", "")
	mqtttest.Await(t, "the message", messages)
}

func TestSubscribeOutlastsTheKeepAliveLimit(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, func(cfg *heirmq.Config) { cfg.Limits.MaxKeepAlive = time.Second })
	in := openInbox(t, broker, "", "t")
	broker.Connect(mqtttest.V5, "silent since later").ExpectDisconnect(packets.DisconnectKeepAliveTimeout)
	publishText(t, broker, "t", "still here")
	in.expect("t", "still here")
}

func TestDialNeedsNoListenerLoginOrRights(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, func(cfg *heirmq.Config) {
		cfg.Listen, cfg.HTTP = nil, heirmq.HTTPOff
		cfg.PasswordFile, cfg.ACLFile = mqtttest.WriteFile(t, "passwords", ""), mqtttest.WriteFile(t, "acl", "topic deny #\n")
	})
	for _, version := range []mqtttest.Version{mqtttest.V31, mqtttest.V311, mqtttest.V5} {
		conn, err := broker.Embedded.Dial()
		mqtttest.Check(t, err)
		c := mqtttest.NewClient(t, conn, version).Connect("c").Subscribe(2, "t")
		for qos := range byte(3) {
			c.Publish("t", "x", qos)
			c.Take("t", "x")
		}
		c.Disconnect()
	}
}

func TestReloadAppliesToConnectedClientsOrChangesNothing(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	c := broker.Connect(mqtttest.V5, "c").Subscribe(0, "first")
	bad := broker.Config
	bad.Limits.MaxSubscriptions, bad.Limits.MaxTopicLevels = 1, -1
	expectErrorWith(t, broker.Embedded.Reload(bad), "max-topic-levels")
	c.Subscribe(0, "second")

	broker.Reload(func(cfg *heirmq.Config) { cfg.Limits.MaxSubscriptions, cfg.Listen = 1, nil })
	if reason := c.TrySubscribe(0, "third")[0]; reason != packets.SubackQuotaexceeded {
		t.Errorf("SUBACK has 0x%02X", reason)
	}
	broker.Log.Await("needs a restart")
	broker.Connect(mqtttest.V5, "publisher").Publish("second", "kept", 1)
	c.Take("second", "kept")
}

func TestAClosedBrokerSaysSo(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	in, embedded := openInbox(t, broker, "", "t"), broker.Embedded
	broker.Stop()
	mqtttest.Await(t, "the subscription to end", in.Done())
	_, dialed := embedded.Dial()
	_, subscribed := embedded.Subscribe(t.Context(), heirmq.Subscriber{Filters: []string{"t"}, Handle: func(heirmq.Message) {}})
	for call, err := range map[string]error{
		"Err": in.Err(), "Dial": dialed, "Subscribe": subscribed, "Ready": embedded.Ready(),
		"Publish": embedded.Publish(t.Context(), heirmq.Message{Topic: "t"}), "Reload": embedded.Reload(broker.Config),
	} {
		if !errors.Is(err, heirmq.ErrClosed) {
			t.Errorf("%s gives %v", call, err)
		}
	}
	mqtttest.Check(t, embedded.Close())
}
