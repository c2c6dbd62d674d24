package e2e

import (
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestFiltersMatchLiveAndRetainedMessagesAlike(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		const topics = "$x/b / /a A a a/ a//c a/b a/b/c" // in the order of a replay
		matches := map[string]string{
			"#": "/ /a A a a/ a//c a/b a/b/c", "+": "A a", "+/+": "/ /a a/ a/b", "/+": "/ /a", "a": "a", "a/": "a/",
			"a/#": "a a/ a//c a/b a/b/c", "a/+": "a/ a/b", "a/+/c": "a//c a/b/c", "+/b": "a/b", "$x/#": "$x/b",
		}
		publisher, subscribers := broker.Connect(version, "publisher"), map[string]*mqtttest.Client{}
		for filter := range matches {
			subscribers[filter] = broker.Connect(version, filter).Subscribe(1, filter)
		}
		for name := range strings.FieldsSeq(topics) {
			publisher.Retain(name, "x", 1)
		}
		broker.Settle()
		for filter, c := range subscribers {
			c.Subscribe(1, filter)
			for _, replayed := range []bool{false, true} {
				for name := range strings.FieldsSeq(matches[filter]) {
					expectSame(t, "RETAIN", c.Take(name, "x").Retain, replayed)
				}
			}
			c.ExpectNothing()
		}
	})
}

func TestABadFilterIsRefusedAlone(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		c, invalid := broker.Connect(version, "c"), byte(0x80)
		if version == v5 {
			invalid = packets.SubackTopicFilterinvalid
		}
		for _, filter := range []string{"", "a/#/b", "a#", "a/b+", "$share/g", "$share//t", "$share/g+/t", "$share/g/"} {
			expectSame(t, "SUBACK for "+filter, c.TrySubscribe(1, "before", filter, "alive"), []byte{1, invalid, 1})
		}
		broker.Log.Await("refusing subscription", "a/#/b", "last level")
		expectAlive(c)
	})
}

func TestSubscribingAgainReplacesAndUnsubscribingEnds(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		c, publisher := broker.Connect(version, "c").Subscribe(2, "a/+").Subscribe(1, "a/+"), broker.Connect(version, "publisher")
		c.Unsubscribe("a/b", "a/#") // filters are compared as text
		publisher.Publish("a/b", "sent", 2)
		m := c.ExpectMessage("a/b", "sent")
		expectSame(t, "QoS", m.QoS, 1)
		c.Unsubscribe("a/+")
		c.Ack(m)
		publisher.Publish("a/b", "unheard", 2)
		c.ExpectNothing()
	})
}

func TestOverlappingFiltersGiveOneCopyAtTheHighestQoS(t *testing.T) {
	inEachVersion(t, func(t *testing.T, broker *mqtttest.Broker, version mqtttest.Version) {
		var all []*mqtttest.Client
		for i := range 12 { // a wide route is searched in another way
			c := broker.Connect(version, numbered(i, 2), mqtttest.Persistent)
			for j, filter := range []string{"a/b", "a/+", "a/#"} {
				subscribeWithID(c, filter, byte((i+j)%3), j+1)
			}
			all = append(all, c)
		}
		all[0].Disconnect()
		broker.Connect(version, "publisher").Publish("a/b", "x", 2)
		all[0] = broker.Connect(version, all[0].ID, mqtttest.Persistent)
		for _, c := range all {
			m := c.Take("a/b", "x")
			if expectSame(t, "QoS", m.QoS, 2); version == v5 {
				expectSame(t, "the ids", m.SubscriptionIDs, []int{1, 2, 3})
			}
			c.ExpectNothing()
		}
	})
}

func TestASubscriptionIDComesOnceForEachFilterThatHasIt(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	c := broker.Connect(v5, "c")
	c.SubscribeWith(&packets.Properties{SubscriptionIdentifier: new(7)}, packets.SubOptions{Topic: "a/+"}, packets.SubOptions{Topic: "a/b"})
	broker.Connect(v5, "publisher").Publish("a/b", "x", 0)
	expectSame(t, "the ids", c.Take("a/b", "x").SubscriptionIDs, []int{7, 7})
}

func TestSubscriptionIDsFollowTheLatestSubscribe(t *testing.T) {
	t.Parallel()
	c := mqtttest.Start(t).Connect(v5, "c")
	c.Retain("t", "kept", 0)
	const largest = 268_435_455
	for _, id := range []int{1, largest} {
		subscribeWithID(c, "t", 0, id)
		expectSame(t, "the ids of a replay", c.Take("t", "kept").SubscriptionIDs, []int{id})
		c.Publish("t", "live", 0)
		expectSame(t, "the ids", c.Take("t", "live").SubscriptionIDs, []int{id})
	}
	c.Subscribe(0, "t").Take("t", "kept")
	subscribeWithID(c, "$share/g/t", 0, 5)
	c.Publish("t", "both", 0)
	expectSame(t, "the ids of a plain and a shared copy", append(c.Take("t", "both").SubscriptionIDs, c.Take("t", "both").SubscriptionIDs...), []int{5})
}

func TestNoLocalAndRetainAsPublished(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	c, other := broker.Connect(v5, "c"), broker.Connect(v5, "other").Subscribe(1, "t")
	c.SubscribeWith(nil, packets.SubOptions{Topic: "t", QoS: 1, NoLocal: true, RetainAsPublished: true})
	for qos := range byte(2) {
		c.Retain("t", "mine", qos)
		expectSame(t, "RETAIN without the option", other.Take("t", "mine").Retain, false)
		for _, retain := range []bool{true, false} {
			other.PublishPacket(&packets.Publish{Topic: "t", Payload: []byte("theirs"), QoS: qos, Retain: retain})
			other.Take("t", "theirs")
			expectSame(t, "RETAIN as published", c.Take("t", "theirs").Retain, retain)
		}
	}
	// No Local is one filter's, and does not hide a message from another.
	c.SubscribeWith(nil, packets.SubOptions{Topic: "+", RetainHandling: packets.RetainDoNotSend})
	c.Publish("t", "mine", 1)
	expectSame(t, "QoS", c.Take("t", "mine").QoS, 0)
	c.ExpectNothing()
}

func TestRetainHandling(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t)
	publisher := broker.Connect(v5, "publisher")
	publisher.Retain("t", "kept", 1)
	for handling, replays := range [][]bool{{true, true}, {true, false}, {false, false}} {
		c := broker.Connect(v5, "")
		for _, replayed := range replays {
			c.SubscribeWith(nil, packets.SubOptions{Topic: "t", QoS: 1, RetainHandling: byte(handling)})
			publisher.Publish("t", "live", 1)
			if replayed {
				c.Take("t", "kept")
			}
			c.Take("t", "live")
		}
	}
}
