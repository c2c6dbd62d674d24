package e2e

import (
	"net/http"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestRetainedMessagesAreJudgedByTheirPublishersTags(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.editTags(twoRegions)
		for _, id := range []string{"n1", "s1", "untagged"} {
			sensor := s.client(id)
			sensor.Retain("sensors/"+id, id, 1)
			sensor.Disconnect()
		}
		if m := takeReadings(t, s.client("w1").Subscribe(1, byRegion), "n1")[0]; !m.Retain {
			t.Errorf("got %v", m)
		}
		takeReadings(t, s.client("w2").Subscribe(1, "sensors/#", "$heir/tags/region"), "s1")
		takeReadings(t, s.client("tagless").Subscribe(1, byRegion))
		takeReadings(t, s.client("w1").Subscribe(1, sharedRegion))
		takeReadings(t, s.client("w1").Subscribe(1, "sensors/#"), "n1", "s1", "untagged")
		if s.version == mqtttest.V5 {
			w1 := s.client("w1")
			subscribeWithKeys(w1, "region", "sensors/#")
			takeReadings(t, w1, "n1")
		}

		// An edit replays nothing, and the next SUBSCRIBE goes by the table as it then is.
		callAPI(t, &s.Endpoints, http.MethodPut, "clients/w2/tag-keys", `["region"]`)
		w2 := s.client("w2").Subscribe(1, "sensors/#")
		takeReadings(t, w2, "s1")
		s.editTags(`{"n1":{"region":"south"}}`)
		takeReadings(t, w2)
		takeReadings(t, w2.Subscribe(1, "sensors/#"), "n1", "s1")
	})
}

func TestWillsAreJudgedByTheirPublishersTags(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.editTags(twoRegions)
		w1, w2 := s.client("w1").Subscribe(1, byRegion), s.client("w2").Subscribe(1, byRegion)
		dying := func(id string) *mqtttest.Client { return s.client(id, mqtttest.Will("sensors/"+id, id, 1)) }
		s.lose(dying("untagged"))
		s.lose(dying("n1"))
		takeReadings(t, w1, "n1")

		moved := dying("n1")
		s.editTags(`{"n1":{"region":"south"}}`)
		s.lose(moved)
		takeReadings(t, w2, "n1")

		dying("s1")
		s.client("s1") // a takeover
		takeReadings(t, w2, "s1")
		takeReadings(t, w1)
	}, mqtttest.InMemory)
}

func TestSharedSubscriptionsChooseAmongMembersWhoseTagsMatch(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.editTags(twoRegions)
		s.editTags(`{"w3":{"region":"north"}}`)
		w1, w2 := s.client("w1").Subscribe(1, sharedRegion), s.client("w2").Subscribe(1, sharedRegion)
		w3 := s.client("w3", mqtttest.Persistent).Subscribe(1, sharedRegion)
		tagless := s.client("tagless").Subscribe(1, sharedRegion)
		s.readings("n1", "s1", "untagged", "n1", "s1")
		takeReadings(t, w1, "n1")
		takeReadings(t, w2, "s1", "s1")
		takeReadings(t, w3, "n1")

		w3.Disconnect()
		s.readings("n1", "n1")
		takeReadings(t, w1, "n1", "n1")

		// With no matching member online, they wait for the first that is.
		w1.Disconnect()
		s.readings("n1", "n1")
		takeReadings(t, w2)
		takeReadings(t, s.client("w1").Subscribe(1, sharedRegion), "n1", "n1")
		takeReadings(t, s.back("w3"))
		takeReadings(t, tagless)
	})
}

func TestWhatATaggedMemberLeavesGoesToOneThatMatches(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.editTags(twoRegions)
		s.editTags(`{"w3":{"region":"north"}}`)
		w1, w2 := s.client("w1").Subscribe(1, sharedRegion), s.client("w2").Subscribe(1, sharedRegion)
		s.readings("n1", "n1")
		w3 := s.client("w3").Subscribe(1, sharedRegion)
		s.lose(w1)
		takeReadings(t, w3, "n1", "n1")
		takeReadings(t, w2)
	}, mqtttest.InMemory)
}

func TestASuccessorInheritsByTheFailedClientsTags(t *testing.T) {
	t.Parallel()
	for name, filters := range map[string][]string{"filter": {byRegion}, "client": {"$heir/tags/region", "sensors/#"}} {
		t.Run(name, func(t *testing.T) {
			onEachStage(t, func(t *testing.T, s *stage) {
				s.editTags(twoRegions)
				s.editTags(`{"e1":{"region":"east"}}`)
				w1 := s.client("w1").Subscribe(1, "$heir/successor/w2").Subscribe(1, filters...)
				w2 := s.client("w2").Subscribe(1, "$heir/offer").Subscribe(1, filters...)
				s.readings("n1")
				s.lose(w1)
				s.checkMarks(w2, takeReadings(t, w2, "n1")[0], provenance{heirFor: "w1", redelivered: "true"})

				s.readings("e1", "n1")
				s.checkMarks(w2, takeReadings(t, w2, "n1")[0], provenance{heirFor: "w1"})
				s.readings("s1")
				s.checkMarks(w2, takeReadings(t, w2, "s1")[0], ownFirst)

				s.editTags(`{"w1":{"region":"east"}}`)
				s.readings("n1", "e1")
				s.checkMarks(w2, takeReadings(t, w2, "e1")[0], provenance{heirFor: "w1"})
			})
		})
	}
}

func TestARebootedTaggedWorkerAndItsSuccessorNeverBothGetAMessage(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.editTags(twoRegions)
		spare := s.client("spare").Subscribe(1, "$heir/standby", "sensors/#")
		s.lose(s.client("w1").Subscribe(1, "$heir/successor/spare", byRegion))
		w1 := s.client("w1")
		s.editTags(swapWorkers) // reaches the old session too
		s.readings("n1", "s1")
		takeReadings(t, spare, "s1")

		w1.Subscribe(1, byRegion)
		s.readings("n1", "s1")
		takeReadings(t, w1, "s1")
		takeReadings(t, spare)
	})
}

func TestATaggedShareGoesToTheSuccessorOnlyWithNoMatchingMemberOnline(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.editTags(twoRegions)
		s.editTags(`{"w3":{"region":"north"}}`)
		spare := s.client("spare").Subscribe(1, "$heir/standby", "sensors/#")
		w1 := s.client("w1").Subscribe(1, "$heir/successor/spare", sharedRegion)
		w2 := s.client("w2").Subscribe(1, sharedRegion)
		s.readings("n1")
		w3 := s.client("w3").Subscribe(1, sharedRegion)
		s.lose(w1)
		s.readings("n1")
		takeReadings(t, w3, "n1", "n1")
		takeReadings(t, spare)

		w3.Disconnect()
		s.readings("n1", "s1")
		s.checkMarks(spare, takeReadings(t, spare, "n1")[0], provenance{heirFor: "w1"})
		takeReadings(t, w2, "s1")
	})
}
