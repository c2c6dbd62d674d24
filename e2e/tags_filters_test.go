package e2e

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestTagFilterLeavesOtherFiltersAlone(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.editTags(twoRegions)
		w1 := s.client("w1").Subscribe(1, byRegion, "alarms/#")
		w2 := s.client("w2").Subscribe(1, byRegion)
		everything := s.client("archive").Subscribe(1, "sensors/#")
		s.readings("n1", "s1", "untagged")
		takeReadings(t, w1, "n1")
		takeReadings(t, w2, "s1")
		takeReadings(t, everything, "n1", "s1", "untagged")

		s.client("s1").Publish("alarms/fire", "x", 1)
		w1.Take("alarms/fire", "x")

		w1.Unsubscribe("sensors/#") // another filter than the tagged one
		w2.Unsubscribe(byRegion)
		s.readings("n1", "s1")
		takeReadings(t, w1, "n1")
		takeReadings(t, w2)
	}, mqtttest.InMemory)
}

func TestTagsRouteEveryQoS(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		s.editTags(twoRegions)
		w1, w2, sensor := s.client("w1").Subscribe(2, byRegion), s.client("w2").Subscribe(2, byRegion), s.client("n1")
		for qos := range byte(3) {
			sensor.Publish("sensors/a", "x", qos)
			if m := w1.Take("sensors/a", "x"); m.QoS != qos {
				s.t.Errorf("got %v; want QoS %d", m, qos)
			}
		}
		w2.ExpectNothing()
	}, mqtttest.InMemory)
}

func TestTagKeysOfOneSubscribe(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5, mqtttest.InMemory)
	s.editTags(`{"n1":{"region":"north","line":1},"s1":{"region":"south","line":2},"w1":{"region":"north","line":2}}`)
	w1 := s.client("w1").Subscribe(1, "before")
	subscribeWithKeys(w1, "region", "a", "b", "$tag/line/own", "$share/g/shared")
	w1.Subscribe(1, "after")

	north, south := s.client("n1"), s.client("s1")
	expect := func(topic string, senders ...string) {
		t.Helper()
		north.Publish(topic, "n1", 1)
		south.Publish(topic, "s1", 1)
		for _, id := range senders {
			w1.Take(topic, id)
		}
		w1.ExpectNothing()
	}
	expect("a", "n1")
	expect("b", "n1")
	expect("own", "s1")
	for _, untagged := range []string{"before", "after", "shared"} {
		expect(untagged, "n1", "s1")
	}

	w1.Subscribe(1, "a") // replaces the subscription, and its keys with it
	expect("a", "n1", "s1")
	subscribeWithKeys(w1, "line", "b")
	expect("b", "s1")
	w1.Subscribe(1, "$heir/tags/region")
	expect("b", "s1")
	expect("own", "s1")
	expect("a", "n1")
}

func TestTagKeysOfAClient(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.editTags(`{"a":{"region":"north","line":1},"b":{"region":"south","line":2},"w1":{"region":"north","line":2}}`)
		w1 := s.client("w1").Subscribe(1, "sensors/a").Subscribe(1, "$heir/tags/region").Subscribe(1, "sensors/b")
		s.readings("a", "b")
		takeReadings(t, w1, "a")

		w1.Subscribe(1, "$heir/tags/line")
		s.readings("a", "b")
		takeReadings(t, w1, "b")

		w1.Subscribe(1, "$share/g/sensors/a") // not a plain filter
		s.readings("a")
		takeReadings(t, w1, "a")

		w1.Unsubscribe("$heir/tags/line", "$share/g/sensors/a")
		s.readings("a", "b")
		takeReadings(t, w1, "a", "b")
	}, mqtttest.InMemory)
}

func TestTagKeysOfTheOperator(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		const route = "clients/w1/tag-keys"
		s.editTags(`{"a":{"region":"north","line":1},"b":{"region":"south","line":2},"w1":{"region":"north","line":2}}`)
		callAPI(t, &s.Endpoints, http.MethodPut, route, `["region"]`)
		s.client("w1").Disconnect() // they outlive a session
		w1 := s.client("w1").Subscribe(1, "sensors/#")
		s.readings("a", "b")
		takeReadings(t, w1, "a")

		w1.Subscribe(1, "$heir/tags/line") // the operator's win
		s.readings("a", "b")
		takeReadings(t, w1, "a")

		callAPI(t, &s.Endpoints, http.MethodDelete, route, "")
		s.readings("a", "b")
		takeReadings(t, w1, "b")

		callAPI(t, &s.Endpoints, http.MethodPut, route, `["*"]`)
		s.readings("a", "b")
		takeReadings(t, w1)
		if got := askAPI[[]string](s, http.MethodGet, route, ""); !slices.Equal(got, []string{"*"}) {
			t.Errorf("the keys are %q", got)
		}
	}, mqtttest.InMemory)
}

func TestTagValuesMatch(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		for _, c := range []struct {
			keys, subscriber, publisher string
			matches                     bool
		}{
			{"k", `{"k":["north"]}`, `{"k":["north"]}`, true},
			{"k", `{"k":["north"]}`, `{"k":["North"]}`, false},
			{"k", `{"k":["north"]}`, `{"k":["northeast"]}`, false},
			{"k", `{"k":["7"]}`, `{"k":["007"]}`, false},
			{"région", `{"région":["Île/#"]}`, `{"région":["Île/#"]}`, true},
			{"k", `{"k":["a","b"]}`, `{"k":["b","c"]}`, true},
			{"k", `{"k":["a","b","*"]}`, `{"k":["a","b"]}`, true},
			{"k", `{"k":["a","b"]}`, `{"k":["c","d"]}`, false},
			{"k", `{"k":["*"]}`, `{"k":["anything"]}`, true},
			{"k", `{"k":["*"]}`, `{"other":["x"]}`, false},
			{"k", `{"k":["*"]}`, `null`, false},
			{"k", `{"k":["north"]}`, `{"k":["*"]}`, false},
			{"k", `{"k":["150"]}`, `{"k":["100..199"]}`, false},
			{"k", `{"k":["100..199"]}`, `{"k":["99","200"]}`, false},
			{"k", `{"k":["100..199"]}`, `{"k":["100"]}`, true},
			{"k", `{"k":["100..199"]}`, `{"k":["199"]}`, true},
			{"k", `{"k":["100..199"]}`, `{"k":["0150"]}`, true},
			{"k", `{"k":["100..199"]}`, `{"k":["150.5","15","1000","1x0"]}`, false},
			{"k", `{"k":["100..199","150..250"]}`, `{"k":["160","170"]}`, true},
			{"k", `{"k":["-40..0"]}`, `{"k":["-7"]}`, true},
			{"k", `{"other":["x"]}`, `{"k":["x"],"other":["x"]}`, false},
			{"k", `null`, `{"k":["x"]}`, false},
			{"k", `{"k":["x"],"l":["1"]}`, `{"k":["x"],"l":["2"]}`, true},
			{"k,l", `{"k":["x"],"l":["1..5"]}`, `{"k":["x"],"l":["2"],"m":["y"]}`, true},
			{"l,k", `{"k":["x"],"l":["1"]}`, `{"k":["x"],"l":["2"]}`, false},
			{"k,l", `{"k":["x"]}`, `{"k":["x"],"l":["2"]}`, false},
			{"k,l", `{"k":["x"],"l":["*"]}`, `{"k":["x"]}`, false},
			{"*", `{"k":["x"],"l":["2"]}`, `{"k":["x"],"l":["2"],"m":["y"]}`, true},
			{"*", `{"k":["x"],"l":["2"]}`, `{"k":["x"]}`, false},
			{"*", `null`, `{"k":["x"]}`, false},
			{"*", `null`, `null`, false},
		} {
			worker := s.client("worker").Subscribe(1, "$tag/"+c.keys+"/sensors/#")
			s.editTags(`{"worker":` + c.subscriber + `,"sensor":` + c.publisher + `}`)
			s.readings("sensor")
			if got := len(readyMessages(t, worker)); got > 1 || (got == 1) != c.matches {
				t.Errorf("%+v: got %d messages", c, got)
			}
		}
	}, mqtttest.InMemory)
}

func TestOverlappingTagFiltersGiveOneCopyWithTheMatchingIDs(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5, mqtttest.InMemory)
	s.editTags(`{"n1":{"region":"north","line":1},"w1":{"region":"north","line":2}}`)
	w1 := s.client("w1")
	for i, request := range []packets.SubOptions{{Topic: "sensors/+"}, {Topic: byRegion, QoS: 1}, {Topic: "$tag/line/sensors/#", QoS: 2}} {
		w1.SubscribeWith(&packets.Properties{SubscriptionIdentifier: new(i + 1)}, request)
	}
	s.client("n1").Publish("sensors/n1", "n1", 2)
	if m := takeReadings(t, w1, "n1")[0]; m.QoS != 1 || !slices.Equal(m.SubscriptionIDs, []int{1, 2}) {
		t.Errorf("got %v with the ids %v", m, m.SubscriptionIDs)
	}
}

func TestMalformedTagFiltersAreRefusedOneByOne(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.editTags(twoRegions)
		w1 := s.client("w1")
		for i, filter := range []string{
			"$tag/", "$tag/region", "$tag/region/", "$tag//a", "$tag/region,/a", "$tag/*,region/a", "$tag/+/a", "$tag/#",
			"$tag/region=north/a", "$tag/region/a/#/b", "$tag/region/$tag/line/a", "$tag/region/$share/g/a", "$tag/region/$heir/events",
			"$tag/" + strings.Repeat("k", 129) + "/a", "$tag/" + strings.Repeat("k,", 64) + "k/a",
			"$share/g/$tag/region", "$share/g/$tag//a", "$share//$tag/region/a",
			"$heir/tags", "$heir/tags/", "$heir/tags/region/a", "$heir/tags/#", "$heir/tags/region,*",
		} {
			if got := w1.TrySubscribe(1, filter, "sensors/#"); !slices.Equal(got, []byte{s.refusal(0x8F), 1}) {
				t.Fatalf("%q got the codes % X", filter, got)
			}
			s.Log.AwaitCount(i+1, "refusing subscription", "cause=")
		}
		s.readings("n1", "s1")
		takeReadings(t, w1, "n1", "s1")
	}, mqtttest.InMemory)
}

func TestMalformedTagKeysOfASubscribeAreRefused(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5, mqtttest.InMemory)
	w1 := s.client("w1")
	for _, keys := range []string{"", " ", "region,", "region=north", "*,region", "a/b"} {
		if got := subscribeWithKeys(w1, keys, "sensors/#"); got[0] != 0x8F {
			t.Errorf("%q got the code %X", keys, got)
		}
	}
	s.readings("n1")
	takeReadings(t, w1)
}

func TestTagsRouteAndACLsProtect(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.editTags(`{"open":{"region":"north"},"secret":{"region":"north"},"w1":{"region":"north"},"w2":{"region":"north"}}`)
		s.setACL("topic write sensors/#\ntopic read sensors/open\ntopic read $heir/tags/region\n")
		w1 := s.client("w1").Subscribe(1, byRegion)
		w2 := s.client("w2").Subscribe(1, "$heir/tags/region", "sensors/#")
		if got := w2.TrySubscribe(1, "$heir/tags/line"); got[0] != s.refusal(0x87) {
			t.Errorf("keys that the ACL does not list got the code %X", got)
		}
		s.readings("secret", "open")
		takeReadings(t, w1, "open")
		takeReadings(t, w2, "open")
	}, mqtttest.InMemory)
}
