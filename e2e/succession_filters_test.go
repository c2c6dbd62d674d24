package e2e

import (
	"slices"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestStandbyReceivesOnlyWhatItInherits(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		s.sender().Retain("jobs/old", "retained", 1)
		// The offer takes effect first, though it comes last in its packet.
		spare := s.client("spare").Subscribe(1, "jobs/#", "$heir/standby").Subscribe(1, "jobs/old")
		worker := s.worker("spare")
		worker.Take("jobs/old", "retained")
		s.postJobs(1, 1, 1)
		s.takeJobs(worker, 1, 1, ownFirst)
		spare.ExpectNothing()

		s.lose(worker)
		s.postJobs(2, 2, 1)
		s.takeJobs(spare, 2, 2, inheritedFirst)
		spare.ExpectNothing()
	})
}

func TestStandbyComesAndGoesDuringAConnection(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		c := s.client("spare").Subscribe(1, "jobs/#").Subscribe(1, "$heir/standby")
		s.postJobs(1, 1, 1)
		c.Unsubscribe("$heir/standby")
		s.postJobs(2, 2, 1)
		s.takeJobs(c, 2, 2, ownFirst)

		c.Subscribe(1, "$heir/standby")
		s.postJobs(3, 3, 1)
		c.Subscribe(1, "$heir/offer")
		s.postJobs(4, 4, 1)
		s.takeJobs(c, 4, 4, ownFirst)
	})
}

func TestWorkingOfferStaysLiveAndInherits(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		worker := s.worker("colleague")
		s.postJobs(1, 2, 1)
		colleague := s.client("colleague").Subscribe(1, "$heir/offer", "jobs/+", "news")
		s.post("news", "before", 1)
		colleague.Take("news", "before")
		s.lose(worker)
		s.takeJobs(colleague, 1, 2, inheritedAgain)
		s.post("news", "after", 1)
		s.checkMarks(colleague, colleague.Take("news", "after"), ownFirst)
	})
}

func TestCandidatesArePolledAndPushed(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		const filter = "$heir/candidates/acme"
		bystander := s.client("bystander").Subscribe(1, "#", "+/candidates/#")
		s.client("plain").Subscribe(1, "$heir/standby")
		s.client("reserved").Subscribe(1, "$heir/standby/acme?for=somebody")
		asker := s.client("asker", mqtttest.Persistent).Subscribe(1, "$heir/offer/acme", filter)
		s.expectReply(asker, filter, `{"candidates":[]}`)

		spare := s.client("spare").Subscribe(1, "$heir/standby/acme?mac=02-00-00-00-00-0A")
		const listed = `{"candidates":[{"client":"spare","vendor":"acme","mac":"02:00:00:00:00:0a"}]}`
		s.expectReply(asker, filter, listed)
		asker.Subscribe(1, filter)
		s.expectReply(asker, filter, listed)
		s.lose(asker)
		asker = s.back("asker")
		s.expectReply(asker, filter, listed)

		s.lose(spare)
		s.expectReply(asker, filter, `{"candidates":[]}`)

		asker.Unsubscribe(filter)
		asker.Subscribe(1, "$heir/candidates")
		s.expectReply(asker, "$heir/candidates", `{"candidates":[{"client":"plain"}]}`)
		s.client("late").Subscribe(1, "$heir/standby/acme")
		s.client("later").Subscribe(1, "$heir/standby")
		s.expectReply(asker, "$heir/candidates", `{"candidates":[{"client":"plain"},{"client":"later"}]}`)
		asker.ExpectNothing()
		bystander.ExpectNothing()
	})
}

func TestSuccessionEventsGoOnlyToWhomTheyConcern(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		const events = "$heir/events"
		bystander := s.client("bystander").Subscribe(1, events, "$heir/standby?all")
		spare := s.spare("spare").Subscribe(1, events)
		worker := s.worker("spare", mqtttest.Persistent).Subscribe(1, events)
		s.postJobs(1, 12, 1)
		s.lose(worker)
		s.expectReply(spare, events, `{"event":"inherited","client":"worker","term":1,"filters":["jobs/#"],"queued":12}`)
		s.takeJobs(spare, 1, 12, inheritedAgain)

		worker = s.back("worker")
		s.expectReply(spare, events, `{"event":"released","client":"worker","term":1}`)
		s.expectReply(worker, events, `{"event":"covered","client":"spare","term":1,"messages":12}`)

		// A device that starts clean is told as soon as it asks.
		s.lose(worker)
		s.expectReply(spare, events, `{"event":"inherited","client":"worker","term":2,"filters":["jobs/#"],"queued":0}`)
		s.postJobs(13, 14, 1)
		s.takeJobs(spare, 13, 14, inheritedFirst)
		worker = s.client("worker").Subscribe(1, events)
		s.expectReply(worker, events, `{"event":"covered","client":"spare","term":2,"messages":2}`)
		worker.ExpectNothing()
		bystander.ExpectNothing()
	})
}

func TestMalformedHeirFilterIsRefusedAndChangesNothing(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		spare, worker := s.spare("spare"), s.worker("spare")
		for filter, cause := range map[string]string{
			"$heir/successor/other?grace=5": "missing unit",
			"$heir/successor/mac:nonsense":  "not a MAC address",
			"$heir/standby?capacity=0":      "whole number from 1",
			"$heir/#":                       "no wildcards",
			"$heir/deputy":                  "filters are",
			"$share/g/$heir/events":         "shared",
		} {
			if got := worker.TrySubscribe(1, filter, "news"); !slices.Equal(got, []byte{s.refusal(0x8F), 1}) {
				t.Errorf("%s: SUBACK % X", filter, got)
			}
			s.Log.Await("client=worker", filter, cause)
		}
		s.lose(worker)
		s.postJobs(1, 1, 1)
		s.takeJobs(spare, 1, 1, inheritedFirst)
	})
}

func TestClientsCannotPublishToHeirTopics(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		listener := s.client("listener").Subscribe(1, "$heir/events", "news")
		sender := s.client("sender")
		reason := sender.TryPublish(&packets.Publish{Topic: "$heir/events", Payload: []byte("{}"), QoS: 1, Retain: true})
		if s.version == mqtttest.V5 && reason != 0x87 {
			t.Errorf("PUBACK has 0x%02X; want 0x87", reason)
		}
		if dying := s.Dial(s.version); dying.TryConnect("dying", mqtttest.Will("$heir/events", "{}", 1)) == 0 {
			s.lose(dying)
		}
		listener.Subscribe(1, "$heir/events")
		s.post("news", "first", 1)
		listener.Take("news", "first")
	})
}

func TestHeirPropertiesAreRemovedFromWhatClientsPublish(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5)
	given := []packets.User{{Key: "heir-for", Value: "x"}, {Key: "heirloom", Value: "kept"}, {Key: "heir-redelivered", Value: "true"}}
	worker := s.worker("spare")
	s.sender().PublishPacket(&packets.Publish{Topic: jobTopic, QoS: 1, Properties: &packets.Properties{User: given}})
	s.lose(s.client("dying", mqtttest.Will(jobTopic, "", 1), func(c *packets.Connect) { c.WillProperties.User = given }))
	for range 2 {
		if got := worker.Receive().Properties.User; !slices.Equal(got, given[1:2]) {
			t.Errorf("the user properties are %v", got)
		}
	}
}

func TestHeirFiltersLastAsLongAsTheSession(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		s.spare("spare", mqtttest.Persistent).Disconnect()
		s.worker("spare", mqtttest.Persistent).Disconnect()
		spare, worker := s.back("spare"), s.back("worker")
		s.lose(worker)
		s.postJobs(1, 1, 1)
		s.takeJobs(spare, 1, 1, inheritedFirst)
		spare.Disconnect()

		spare = s.client("spare").Subscribe(1, "jobs/#")
		s.postJobs(2, 2, 1)
		s.takeJobs(spare, 2, 2, ownFirst)
		spare.ExpectNothing()
	})
}

func TestHeirFiltersNeedReadRights(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.setACL("topic readwrite #\ntopic read $heir/standby\ntopic read $heir/successor/spare\n")
		c := s.client("worker")
		for filter, want := range map[string]byte{
			"$heir/standby?all&capacity=2":   1,
			"$heir/successor/spare?grace=1s": 1,
			"$heir/standby/acme":             s.refusal(0x87),
			"$heir/successor/spare,other":    s.refusal(0x87),
			"$heir/candidates":               s.refusal(0x87),
			"$heir/events":                   s.refusal(0x87),
		} {
			if got := c.TrySubscribe(1, filter)[0]; got != want {
				t.Errorf("%s: SUBACK 0x%02X; want 0x%02X", filter, got, want)
			}
		}
		c.ExpectNothing()
	})
}
