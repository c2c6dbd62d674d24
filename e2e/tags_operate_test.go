package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/tag"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestCoverageListsPublishersThatReachNoWorker(t *testing.T) {
	t.Parallel()
	for name, filter := range map[string]string{"plain": byRegion, "shared": sharedRegion} {
		t.Run(name, func(t *testing.T) {
			onEachStage(t, func(t *testing.T, s *stage) {
				s.editTags(twoRegions)
				s.readings("s1") // no tagged filter yet
				s.client("w1", mqtttest.Persistent).Subscribe(1, filter).Disconnect()
				s.client("archive").Subscribe(0, "#") // no worker
				s.readings("n1", "s1", "untagged", "s1")
				s.client("other").Publish("elsewhere", "x", 1)
				callAPI(t, &s.Endpoints, http.MethodPost, "explain", `{"from":"asked","topic":"sensors/x"}`)
				s.expectGaps("s1:2", "untagged:1")

				s.editTags(`{"w1":{"region":"*"}}`)
				s.expectGaps("untagged:1")
				s.readings("s1")
				if got := s.tagMisses(); got != 3 {
					t.Errorf("the metric counts %d messages; want 3", got)
				}
			}, mqtttest.InMemory)
		})
	}
}

func TestCoverageKeepsAPublisherUntilAllItsTopicsAreCovered(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5, mqtttest.InMemory)
	s.editTags(twoRegions)
	s.client("w1").Subscribe(1, byRegion)
	s.client("alarmist").Subscribe(1, "$tag/region/alarms/#")
	s.readings("s1")
	s.client("s1").Publish("alarms/fire", "x", 1)
	s.editTags(`{"alarmist":{"region":"south"}}`)
	s.expectGaps("s1:2")
}

func TestCoverageDoesNotCountASubscriberThatCannotGetTheMessage(t *testing.T) {
	t.Parallel()
	t.Run("No Local", func(t *testing.T) {
		s := newStage(t, mqtttest.V5, mqtttest.InMemory)
		s.editTags(twoRegions)
		sensor := s.client("n1")
		sensor.SubscribeWith(nil, packets.SubOptions{Topic: byRegion, NoLocal: true})
		sensor.Publish("sensors/n1", "n1", 1)
		s.expectGaps("n1:1")
	})
	for name, filter := range map[string]string{"ACL": byRegion, "ACL, shared": sharedRegion} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, mqtttest.V5, mqtttest.InMemory)
			s.editTags(twoRegions)
			s.setACL("topic write sensors/#\ntopic read sensors/s1\n")
			s.client("w1").Subscribe(1, filter)
			s.readings("n1")
			s.expectGaps("n1:1")
		})
	}
}

func TestCoverageLeavesOutTheBrokersOwnMessages(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.SysInterval = time.Second })
	s.editTags(twoRegions)
	s.client("w1").Subscribe(0, "$heir/tags/region", "$SYS/#")
	watcher := s.client("watcher").Subscribe(0, "$SYS/broker/uptime")
	for watcher.Receive().Retain {
		continue
	}
	s.expectGaps()
	if got := s.tagMisses(); got != 0 {
		t.Errorf("the metric counts %d messages", got)
	}
}

func TestExplainNamesTheKeyThatFailed(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.editTags(`{"sensor":{"region":"north","line":7},"match":{"region":"north","line":"1..9"},
			"line":{"region":"north","line":"1..5"},"member":{"region":["south","east"]},"lacks":{"region":"north"},"site":{"site":"*"}}`)
		for id, filters := range map[string][]string{
			"match": {"$tag/region,line/sensors/#"}, "line": {"$heir/tags/region,line", "sensors/+"}, "member": {sharedRegion},
			"lacks": {"$tag/line/sensors/#"}, "site": {"$tag/*/sensors/#"}, "none": {"$tag/*/sensors/#"},
		} {
			s.client(id).Subscribe(1, filters...)
		}
		got := map[string]string{}
		for _, d := range askAPI[api.Explanation](s, http.MethodPost, "explain", `{"from":"sensor","topic":"sensors/a"}`).Subscribers {
			if got[d.Client] = d.Reason; d.Delivered != (d.Client == "match") || d.Delivered == (d.Code == "tags") {
				t.Errorf("got %+v", d)
			}
		}
		want := map[string]string{
			"match":  "the client is online and gets it at QoS 1",
			"line":   `tag "line" does not match: the publisher has "7" and the subscriber accepts "1..5"`,
			"member": `tag "region" does not match: the publisher has "north" and the subscriber accepts "east", "south"`,
			"lacks":  `the subscriber has no tag "line"`,
			"site":   `the publisher has no tag "site"`,
			"none":   "the subscriber has no tags",
		}
		if !maps.Equal(got, want) {
			t.Errorf("got %q; want %q", got, want)
		}
	}, mqtttest.InMemory)
}

func (s *stage) balance(dryRun bool) tag.Plan {
	s.t.Helper()
	return askAPI[tag.Plan](s, http.MethodPost, "tags/balance", fmt.Sprintf(`{"key":"region","workers":["w1","w2"],"dry_run":%t}`, dryRun))
}

func TestBalanceGoesByMeasuredTraffic(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V311, mqtttest.InMemory)
	s.editTags(`{"a":{"region":"a"},"b":{"region":"b"},"c":{"region":"c"},"d":{"region":"d"},
		"w1":{"region":["a","b"],"site":"kept"},"w2":{"region":["c","d"]}}`)
	w1, w2 := s.client("w1").Subscribe(1, byRegion), s.client("w2").Subscribe(1, byRegion)
	if plan := s.balance(true); len(plan.Moves) > 0 {
		t.Fatalf("with two publishers each and no traffic, it moves %v", plan.Moves)
	}

	traffic := []string{"a", "a", "a", "b", "c", "d"}
	s.readings(traffic...)
	for range 10 {
		s.client("c").Publish("elsewhere", "no worker's load", 1)
	}
	takeReadings(t, w1, "a", "a", "a", "b")
	takeReadings(t, w2, "c", "d")
	for _, dryRun := range []bool{true, false} {
		s.expectTags("w1", `{"region":["a","b"],"site":["kept"]}`)
		if plan := s.balance(dryRun); !slices.Equal(plan.Moves, []tag.Step{{Value: "b", From: "w1", To: "w2"}}) {
			t.Fatalf("it moves %v", plan.Moves)
		}
	}
	s.expectTags("w1", `{"region":["a"],"site":["kept"]}`)
	s.readings(traffic...)
	takeReadings(t, w1, "a", "a", "a")
	takeReadings(t, w2, "b", "c", "d")
	if plan := s.balance(false); len(plan.Moves) > 0 {
		t.Errorf("a second run moves %v", plan.Moves)
	}
}

func TestBalanceClosesGapsAndUsesAWorkerWithNoTags(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5, mqtttest.InMemory)
	s.editTags(twoRegions)
	s.editTags(`{"w2":null}`)
	w1, w2 := s.client("w1").Subscribe(1, byRegion), s.client("w2").Subscribe(1, byRegion)
	s.readings("n1", "s1")
	s.expectGaps("s1:1")
	s.balance(false)
	s.expectGaps()
	s.readings("n1", "s1")
	takeReadings(t, w1, "n1", "n1")
	takeReadings(t, w2, "s1")
}
