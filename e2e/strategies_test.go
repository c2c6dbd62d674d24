package e2e

import (
	"fmt"
	"maps"
	"strconv"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const sharedSensors = "$share/g/sensors/#"

func shareStrategy(group string, strategy config.Strategy) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.ShareStrategies = map[string]config.Strategy{group: strategy} }
}

func (s *stage) groupOf(filter string, ids ...string) (members []*mqtttest.Client) {
	s.t.Helper()
	for _, id := range ids {
		members = append(members, s.client(id).Subscribe(1, filter))
	}
	return members
}

// readingsInTurn is readings through one node, since each node keeps its own turn.
func (s *stage) readingsInTurn(sensors ...string) { sendReadings(s.Nodes()[0], s.version, sensors...) }

const reportedLoads = "other nodes learn of a member's load a moment later"

func TestRoundRobinIsTheDefault(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		members := s.groupOf(sharedSensors, "w1", "w2", "w3")
		s.readingsInTurn("a", "a", "a", "b", "b", "b")
		for _, member := range members {
			takeReadings(t, member, "a", "b")
		}
	}, mqtttest.InMemory, shareStrategy("another", config.StrategyStickyTopic))
}

// Publishers that alternate would, with one turn for the whole group, always
// reach the same member of each pool.
func TestTurnsInATaggedGroupAreFairForEachPool(t *testing.T) {
	t.Parallel()
	for _, strategy := range []config.Strategy{config.StrategyRoundRobin, config.StrategyLeastInFlight} {
		t.Run(string(strategy), func(t *testing.T) {
			if strategy == config.StrategyLeastInFlight {
				mqtttest.OneProcess(t, reportedLoads)
			}
			onEachStage(t, func(t *testing.T, s *stage) {
				s.editTags(`{"n":{"region":"north"},"n1":{"region":"north"},"n2":{"region":"north"},
					"s":{"region":"south"},"s1":{"region":"south"},"s2":{"region":"south"},"s3":{"region":"south"}}`)
				north, south := s.groupOf(sharedRegion, "n1", "n2"), s.groupOf(sharedRegion, "s1", "s2", "s3")
				for range 6 {
					s.readingsInTurn("n", "s")
				}
				for _, member := range north {
					takeReadings(t, member, "n", "n", "n")
				}
				for _, member := range south {
					takeReadings(t, member, "s", "s")
				}
			}, mqtttest.InMemory, shareStrategy("", strategy))
		})
	}
}

func TestAMemberOfTwoPoolsGetsNoMoreThanTheOthers(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5, mqtttest.InMemory)
	s.editTags(twoRegions)
	s.editTags(`{"both":{"region":"*"}}`)
	members := s.groupOf(sharedRegion, "w1", "w2", "both")
	for range 15 {
		s.readingsInTurn("n1", "s1")
	}
	for _, member := range members {
		if got := len(readyMessages(t, member)); got < 9 || got > 11 {
			t.Errorf("%s got %d of 30", member.ID, got)
		}
	}
}

func TestLeastInFlightAvoidsAMemberThatDoesNotAcknowledge(t *testing.T) {
	mqtttest.OneProcess(t, reportedLoads)
	t.Parallel()
	for name, filter := range map[string]string{"untagged": sharedSensors, "tagged": sharedRegion} {
		t.Run(name, func(t *testing.T) {
			onEachStage(t, func(t *testing.T, s *stage) {
				s.editTags(`{"n1":{"region":"north"},"stuck":{"region":"north"},"quick":{"region":"north"}}`)
				members := s.groupOf(filter, "stuck", "quick")
				stuck, quick := members[0], members[1]
				s.readings("n1", "n1")
				held := stuck.Receive()
				takeReadings(t, quick, "n1")
				for range 10 {
					s.readings("n1")
					takeReadings(t, quick, "n1")
				}
				stuck.Ack(held)
				takeReadings(t, stuck)
				s.readings("n1", "n1")
				takeReadings(t, stuck, "n1")
				takeReadings(t, quick, "n1")
			}, mqtttest.InMemory, shareStrategy("g", config.StrategyLeastInFlight))
		})
	}
}

func TestLeastInFlightCountsWhatWaitsBehindASmallWindow(t *testing.T) {
	mqtttest.OneProcess(t, reportedLoads)
	t.Parallel()
	s := newStage(t, mqtttest.V5, mqtttest.InMemory, shareStrategy("", config.StrategyLeastInFlight))
	narrow := s.client("narrow", mqtttest.ReceiveMaximum(1)).Subscribe(1, sharedSensors)
	wide := s.client("wide").Subscribe(1, sharedSensors)
	s.readings("a", "a", "a", "a", "a", "a")
	takeReadings(t, wide, "a", "a", "a")
	takeReadings(t, narrow, "a", "a", "a")
}

const stickyKeys = 400

// ownersOfKeys returns who got each key's messages, which must be two.
func ownersOfKeys(t *testing.T, members []*mqtttest.Client) map[string]string {
	t.Helper()
	owners := map[string]string{}
	for _, member := range members {
		counts := map[string]int{}
		for _, m := range readyMessages(t, member) {
			counts[m.Text()]++
		}
		for key, count := range counts {
			if count != 2 || owners[key] != "" {
				t.Fatalf("%s got %d messages of key %s, whose other owner is %q", member.ID, count, key, owners[key])
			}
			owners[key] = member.ID
		}
		// The bounds are more than three standard deviations from an even share.
		if even := stickyKeys / len(members); len(counts) < even*2/3 || len(counts) > even*4/3 {
			t.Errorf("%s has %d of %d keys, among %d members", member.ID, len(counts), stickyKeys, len(members))
		}
	}
	if len(owners) != stickyKeys {
		t.Fatalf("%d of %d keys came", len(owners), stickyKeys)
	}
	return owners
}

// checkStickiness takes a function that sends two messages for each key, with
// the key as their payload.
func checkStickiness(s *stage, send func()) {
	t := s.t
	members := s.groupOf(sharedSensors, "worker-1", "worker-2", "worker-3", "worker-4")
	send()
	four := ownersOfKeys(t, members)

	members = append(members, s.groupOf(sharedSensors, "worker-5")...)
	send()
	five := ownersOfKeys(t, members)
	for key, owner := range five {
		if owner != four[key] && owner != "worker-5" {
			t.Fatalf("when worker-5 joined, key %s moved from %s to %s", key, four[key], owner)
		}
	}

	members[0].Disconnect()
	send()
	for key, owner := range ownersOfKeys(t, members[1:]) {
		if owner != five[key] && five[key] != "worker-1" {
			t.Fatalf("when worker-1 left, key %s moved from %s to %s", key, five[key], owner)
		}
	}

	members[0] = s.groupOf(sharedSensors, "worker-1")[0]
	send()
	if !maps.Equal(ownersOfKeys(t, members), five) {
		t.Error("worker-1 came back to other keys")
	}
}

func TestStickyTopicsAreSpreadEvenlyAndFewMove(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5, mqtttest.InMemory, shareStrategy("g", config.StrategyStickyTopic))
	publishers := []*mqtttest.Client{s.client("a"), s.client("b")}
	checkStickiness(s, func() {
		for _, publisher := range publishers {
			for key := range stickyKeys {
				publisher.Send(&packets.Publish{Topic: fmt.Sprint("sensors/", key), Payload: []byte(strconv.Itoa(key))})
			}
			publisher.Ping()
		}
	})
}

func TestStickyPublishersAreSpreadEvenlyAndFewMove(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V311, mqtttest.InMemory, shareStrategy("", config.StrategyStickyPublisher))
	var publishers []*mqtttest.Client
	for key := range stickyKeys {
		publishers = append(publishers, s.client(fmt.Sprint("sensor-", key)))
	}
	checkStickiness(s, func() {
		for _, publisher := range publishers {
			key := []byte(publisher.ID)
			publisher.Send(&packets.Publish{Topic: "sensors/a", Payload: key}, &packets.Publish{Topic: "sensors/b", Payload: key})
			publisher.Ping()
		}
	})
}

func TestAReloadChangesTheStrategyOfALiveGroup(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5, mqtttest.InMemory, shareStrategy("g", config.StrategyStickyTopic))
	members := s.groupOf(sharedSensors, "w1", "w2")
	s.Reload(shareStrategy("g", config.StrategyRoundRobin))
	s.readingsInTurn("a", "a")
	for _, member := range members {
		if got := readyMessages(t, member); len(got) != 1 {
			t.Errorf("%s got %v", member.ID, got)
		}
	}
}
