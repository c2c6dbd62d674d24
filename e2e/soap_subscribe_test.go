package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// awaitSettled waits until the broker knows that a subscriber has all of its messages.
func awaitSettled(t *testing.T, broker *mqtttest.Endpoints, subscription soapContent) {
	t.Helper()
	mqtttest.Eventually(t, "the subscriber's acknowledgements", func() bool {
		var state api.Client
		mqtttest.Check(t, json.Unmarshal([]byte(callAPI(t, broker, http.MethodGet, soapClientRoute(subscription), "")), &state))
		return state.Queued == 0 && state.InFlight == 0
	})
}

func TestSOAPSubscriberGetsTextAndNeverMarkup(t *testing.T) {
	inEachSOAP(t, func(t *testing.T, version soapVersion) {
		to := newConsumer(t, acksInReplies)
		broker, web := startWeb(t, calling(to.URL))
		publisher := broker.Connect(v5, "publisher")
		publisher.Retain("line/a", "a", 0)
		publisher.Retain("line/b", "b", 0)
		publisher.Retain("line/kept", "old", 1)
		version.client(t, web).call("", soapSubscribe(to.URL, wsTopics+"Full", "p:line//. | other/*", ""))

		kept := to.take("a", "b", "old")
		expectSame(t, "the first message", []string{kept.XMLName.Space, kept.Header.To, kept.Header.Key, kept.Body.Content.Topic},
			[]string{version.namespace, to.URL, "n:ConsumerReference", "tns:line/kept"})
		expectSame(t, "whether it is marked", strings.Contains(kept.raw, `retained="true"`), true)

		const markup = "</heir:Text></wsnt:Message><x a='1'/>]]>&amp;\r\n"
		publisher.Publish("other/too/deep", "unmatched", 1)
		publisher.PublishPacket(publishWith("line/1/<a b>", markup, 1, packets.Properties{User: []packets.User{{Key: `"><`, Value: "</x>"}}}))
		got := to.take(markup).Body.Content
		expectSame(t, "the topic and property", fmt.Sprint(got.Topic, got.Property), `tns:line/_x0031_/_x003C_a_x0020_b_x003E_[{">< </x>}]`)
		publisher.Publish("other/b", "\x00\xff", 0)
		expectSame(t, "a binary payload", to.next().Body.Content.Binary, "AP8=")
	})
}

func TestSOAPSubscriptionFromSubscribeToUnsubscribe(t *testing.T) {
	to := newConsumer(t, acksInReplies)
	broker, web := startWeb(t, calling(to.URL), withPasswordFile(t, "ann", "bob"), underACL(t, "user ann\ntopic t\n"))
	c := soap11.client(t, web).as("ann")
	for more, fault := range map[string]string{
		"<n:InitialTerminationTime>2001-01-01T00:00:00Z</n:InitialTerminationTime>": "UnacceptableInitialTerminationTimeFault",
		"<n:SubscriptionPolicy><n:UseRaw/></n:SubscriptionPolicy>":                  "UnsupportedPolicyRequestFault",
		"<n:SubscriptionPolicy><p:Fast/></n:SubscriptionPolicy>":                    "UnrecognizedPolicyRequestFault",
	} {
		c.refused("", soapSubscribe(to.URL, mqttDialect, "t", more), fault)
	}
	c.refused("", soapSubscribe(to.URL, "urn:xpath", "t", ""), "TopicExpressionDialectUnknownFault")
	c.refused("", soapSubscribe(to.URL, mqttDialect, "t/#/x", ""), "InvalidTopicExpressionFault")
	c.refused("", soapSubscribe(to.URL, mqttDialect, "$heir/standby", ""), "SubscribeCreationFailedFault")
	c.refused("", soapSubscribe(wsAnonymous, mqttDialect, "t", ""), "SubscribeCreationFailedFault")
	c.refused("", strings.ReplaceAll(soapSubscribe(to.URL, mqttDialect, "t", ""), "TopicExpression", "MessageContent"), "InvalidFilterFault", "q:MessageContent")

	subscription := c.call("", soapSubscribe(to.URL, mqttDialect, "#", "<n:InitialTerminationTime>2090-01-01T01:00:00+01:00</n:InitialTerminationTime>")).Body.Content
	expectSame(t, "its end", subscription.TerminationTime, "2090-01-01T00:00:00Z")
	manager := c.at(subscription.Subscription)
	manager.as("bob").refused("", soapRenew("PT1H"), "ResourceUnknownFault")
	manager.as("bob").refused("", "<n:Unsubscribe/>", "ResourceUnknownFault")
	c.refused("", soapRenew("PT1H"), "ResourceUnknownFault", "?subscription=")
	manager.refused("", soapRenew("-PT1H"), "UnacceptableTerminationTimeFault", "MinimumTime")

	to.change(func() { to.down = true })
	mqtttest.Check(t, broker.Embedded.Publish(t.Context(), heirmq.Message{Topic: "secret", Payload: []byte("not for ann"), QoS: 1}))
	c.send("", soapNotify("t", "queued"))
	broker.Restart()
	to.change(func() { to.down = false })
	to.take("queued")
	expectSame(t, "its new end", manager.call("", soapRenew("2091-01-01T00:00:00")).Body.Content.TerminationTime, "2091-01-01T00:00:00Z")
	manager.call("", "<n:Unsubscribe/>")
	manager.refused("", "<n:Unsubscribe/>", "ResourceUnknownFault")
	awaitSessionEnd(t, broker, subscription.ClientID)

	brief := c.subscribe(to, "t")
	c.at(brief.Subscription).call("", soapRenew("PT0.1S"))
	awaitSessionEnd(t, broker, brief.ClientID)
}

func TestSOAPConsumersOfEveryManner(t *testing.T) {
	inEachSOAP(t, func(t *testing.T, version soapVersion) {
		replying, asked, closing, plain := newConsumer(t, acksInReplies), newConsumer(t, acksWhenAsked), newConsumer(t, acksOnClose), newConsumer(t, knowsOnlyNotify)
		broker, web := startWeb(t, calling(replying.URL, asked.URL, closing.URL, plain.URL))
		c, publisher := version.client(t, web), broker.Connect(v5, "publisher")
		for _, to := range []*consumer{replying, asked, closing, plain} {
			to.change(func() { to.down, to.swallow = true, "2" })
			subscription := c.subscribe(to, "t")
			for _, text := range []string{"1", "2", "3"} {
				publisher.Publish("t", text, 1)
			}
			to.await("a call", func() bool { return len(to.calls) > 0 })
			to.change(func() { to.down = false })
			expectSame(t, "whether it is in a sequence", to.take("1", "2", "3").Header.Sequence.MessageNumber > 0, to != plain)
			awaitSettled(t, &broker.Endpoints, subscription)

			to.change(func() { clear(to.last) }) // it has restarted
			publisher.Publish("t", "4", 1)
			to.take("4")
			c.at(subscription.Subscription).call("", "<n:Unsubscribe/>")
			to.change(func() { expectSame(t, "whether it saw a close", to.calls["CloseSequence"] > 0, to == closing) })
		}
	})
}

func TestSOAPDeliveryPolicy(t *testing.T) {
	plain, upgraded := newConsumer(t, takesAnything), newConsumer(t, knowsOnlyNotify)
	broker, web := startWeb(t, calling(plain.URL, upgraded.URL))
	c, publisher := soap12.client(t, web), broker.Connect(v5, "publisher")
	policy := func(word string) string {
		return "<n:SubscriptionPolicy><h:Delivery>" + word + "</h:Delivery></n:SubscriptionPolicy>"
	}
	c.call("", soapSubscribe(plain.URL, mqttDialect, "t", policy("plain")))
	c.call("", soapSubscribe(upgraded.URL, mqttDialect, "strict", policy("reliable")))
	c.call("", soapSubscribe(upgraded.URL, mqttDialect, "t", policy("auto")))

	publisher.Publish("strict", "only in a sequence", 1)
	upgraded.await("two tries", func() bool { return upgraded.calls["CreateSequence"] > 1 })
	publisher.Publish("t", "1", 1)
	plain.take("1")
	upgraded.take("1")
	upgraded.change(func() { upgraded.manner = acksInReplies })
	upgraded.take("only in a sequence")
	publisher.Publish("t", "2", 1)
	expectSame(t, "its number", upgraded.take("2").Header.Sequence.MessageNumber, 1)
}

func TestSOAPConsumerPostsItsAcknowledgements(t *testing.T) {
	to := newConsumer(t, acksOnClose)
	broker, web := startWeb(t, calling(to.URL), withPasswordFile(t, "ann"), func(cfg *heirmq.Config) { cfg.Web.PublicURL = "https://broker.example/" })
	stranger := soap12.client(t, web)
	c := stranger.as("ann")
	subscription := c.subscribe(to, "t")
	c.send("", soapNotify("t", "1"))
	to.take("1")
	awaitSettled(t, &broker.Endpoints, subscription)
	c.send("", soapNotify("t", "2"))
	id := to.take("2").Header.Sequence.Identifier

	var acksTo string
	to.change(func() { acksTo = to.acksTo })
	for _, address := range []string{acksTo, subscription.Subscription} {
		expectSame(t, "whether "+address+" is public", strings.HasPrefix(address, "https://broker.example/soap?"), true)
	}
	ack := func(upper int) string {
		return fmt.Sprintf(`<rm:SequenceAcknowledgement><rm:Identifier>%s</rm:Identifier><rm:AcknowledgementRange Lower="1" Upper="%d"/></rm:SequenceAcknowledgement>`, id, upper)
	}
	c.refused(ack(1), "", "wsrm:UnknownSequence")
	stranger.at(acksTo).refused(ack(2), "", "wsrm:InvalidAcknowledgement")
	stranger.at(acksTo).send(ack(1), soapNotify("t", "the address is no login"))
	awaitSettled(t, &broker.Endpoints, subscription)
	c.send("", soapNotify("t", "3"))
	expectSame(t, "the next message's sequence", to.take("3").Header.Sequence.Identifier, id)
}

func TestSOAPPurgedMessageLeavesNoGap(t *testing.T) {
	to := newConsumer(t, acksInReplies)
	broker, web := startWeb(t, calling(to.URL))
	subscription, publisher := soap12.client(t, web).subscribe(to, "t"), broker.Connect(v5, "publisher")
	publisher.Publish("t", "1", 1)
	to.take("1")
	awaitSettled(t, &broker.Endpoints, subscription)

	to.change(func() { to.down = true })
	publisher.Publish("t", "purged", 1)
	to.await("its first try", func() bool { return to.calls["Notify"] > 1 })
	callAPI(t, &broker.Endpoints, http.MethodDelete, soapClientRoute(subscription)+"/queue", "")
	publisher.Publish("t", "2", 1)
	to.await("the sequence's close", func() bool { return to.calls["CloseSequence"] > 0 })
	to.change(func() { to.down = false })
	expectSame(t, "its number", to.take("2").Header.Sequence.MessageNumber, 1)
}

func TestSOAPSubscribersHaveTagsAndSuccessors(t *testing.T) {
	worker, spare := newConsumer(t, acksInReplies), newConsumer(t, knowsOnlyNotify)
	broker, web := startWeb(t, calling(worker.URL, spare.URL), func(cfg *heirmq.Config) { cfg.Web.FailAfter = 20 * time.Millisecond })
	c := soap12.client(t, web)
	standby := c.subscribe(spare, "$heir/standby", "jobs/#")
	working := c.subscribe(worker, "$heir/successor/"+url.QueryEscape(standby.ClientID)+"?on=any", "$tag/region/jobs/#")
	callAPI(t, &broker.Endpoints, http.MethodPost, "tags", fmt.Sprintf(`{%q: {"region": ["north"]}, "n": {"region": ["north"]}, "s": {"region": ["south"]}}`, working.ClientID))
	north, south := broker.Connect(v5, "n"), broker.Connect(v5, "s")

	south.Publish("jobs/a", "south", 1)
	north.Publish("jobs/a", "1", 1)
	worker.take("1")
	awaitSettled(t, &broker.Endpoints, working)
	worker.Close()
	south.Publish("jobs/a", "south", 1)
	north.Publish("jobs/a", "2", 1)
	if got := fmt.Sprint(spare.take("2").Body.Content.Property); !strings.Contains(got, "{heir-for "+working.ClientID+"}") {
		t.Errorf("an inherited message has the properties %s", got)
	}
}

func TestClusterSOAPSurvivesATakeover(t *testing.T) {
	to := newConsumer(t, acksInReplies)
	cluster := serveBackedUp(t, 3, callingFlags(to.URL)...)
	on := func(node int) soapClient { return soap12.client(t, cluster.Nodes[node].WebClient()) }
	subscription, id := on(0).subscribe(to, "t"), on(1).createSequence()
	on(2).at(subscription.Subscription).call("", soapRenew("PT1H"))
	on(2).call(rmNumber(id, 1), soapNotify("t", "1"))
	before := to.take("1").Header.Sequence

	to.change(func() { to.down = true })
	on(1).call(rmNumber(id, 2), soapNotify("t", "2"))
	on(0).call(rmNumber(id, 4), soapNotify("t", "4"))
	cluster.Destroy(cluster.Nodes[0])
	to.change(func() { to.down = false })
	awaitRetired(t, cluster.Nodes[1], "a")

	expectSame(t, "the acknowledgement", on(1).call(rmNumber(id, 3), soapNotify("t", "3")).acknowledged(), "1-4")
	after := to.take("2", "3", "4").Header.Sequence
	expectSame(t, "the sequence", fmt.Sprint(after.Identifier, after.MessageNumber), fmt.Sprint(before.Identifier, 4))
	for node := 1; node <= 2; node++ {
		on(node).at(subscription.Subscription).call("", soapRenew("PT1H"))
	}
	on(1).at(subscription.Subscription).call("", "<n:Unsubscribe/>")
	on(2).at(subscription.Subscription).refused("", soapRenew("PT1H"), "ResourceUnknownFault")
}
