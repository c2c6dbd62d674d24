package e2e

import (
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestFirstSuccessorThatQualifiesInherits(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		s.spare("offline", mqtttest.Persistent).Disconnect()
		passedOver := []*mqtttest.Client{
			s.client("silent").Subscribe(1, "news"),
			s.client("reserved").Subscribe(1, "$heir/standby?all&for=somebody,else"),
			s.client("full").Subscribe(1, "$heir/standby?all&capacity=1"),
			s.spare("later"),
		}
		s.lose(s.client("other").Subscribe(1, "$heir/successor/full"))
		chosen := s.spare("a/b+#?,%*&:")
		s.lose(s.worker("unknown,offline,silent,reserved,full,a%2Fb%2B%23%3F%2C%25%2A%26%3A,later"))
		s.postJobs(1, 1, 1)
		s.takeJobs(chosen, 1, 1, inheritedFirst)
		for _, c := range append(passedOver, s.back("offline")) {
			c.ExpectNothing()
		}
	})
}

func TestSuccessorByMAC(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		owner := s.client("owner").Subscribe(1, "$heir/standby?all&mac=02-00-00-00-00-0A")
		second := s.client("second").Subscribe(1, "$heir/standby?all&mac=0200.0000.000a")
		s.lose(s.worker("mac:02:00:00:00:00:0a"))
		s.postJobs(1, 1, 1)
		s.takeJobs(owner, 1, 1, inheritedFirst)
		second.ExpectNothing()
		s.lose(owner)
		s.postJobs(2, 2, 1)
		s.takeJobs(second, 2, 2, inheritedFirst)
	})
}

func TestStarChoosesTheLeastLoadedOfItsVendor(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		plain := s.spare("plain")
		busy := s.client("busy").Subscribe(1, "$heir/standby/acme?all")
		idle := s.client("idle").Subscribe(1, "$heir/standby/acme?all")
		s.lose(s.client("other").Subscribe(1, "$heir/successor/busy"))
		s.lose(s.worker("*?vendor=acme"))
		s.postJobs(1, 1, 1)
		s.takeJobs(idle, 1, 1, inheritedFirst)
		plain.ExpectNothing()
		busy.ExpectNothing()
	})
}

func TestMessagesWaitUntilASuccessorHasRoom(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		s.lose(s.client("other", mqtttest.Persistent).Subscribe(1, "$heir/successor/spare"))
		s.lose(s.worker("spare"))
		s.postJobs(1, 2, 1)
		s.post(jobTopic, "not kept", 0)
		s.postJobs(3, 4, 2)
		spare := s.client("spare").Subscribe(2, "$heir/standby?capacity=1", "jobs/#")
		spare.ExpectNothing()
		s.back("other")
		s.takeJobs(spare, 1, 4, inheritedFirst)
	})
}

func TestOfferMayFollowTheDeclaration(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		// Made in mid-connection, the declaration covers what is in flight already.
		worker := s.client("worker").Subscribe(1, "jobs/#")
		s.postJobs(1, 2, 1)
		worker.Subscribe(0, "$heir/successor/spare")
		spare := s.spare("spare")
		s.lose(worker)
		s.takeJobs(spare, 1, 2, inheritedAgain)
	})
}

func TestNewDeclarationReplacesTheOldAndUnsubscribeWithdraws(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		old, spare := s.spare("old"), s.spare("spare")
		worker := s.worker("old", mqtttest.Persistent).Subscribe(1, "$heir/successor/spare")
		worker.Unsubscribe("$heir/successor/old")
		s.lose(worker)
		s.postJobs(1, 1, 1)
		s.takeJobs(spare, 1, 1, inheritedFirst)

		worker = s.back("worker")
		worker.Unsubscribe("$heir/successor/spare")
		s.lose(worker)
		s.postJobs(2, 2, 1)
		old.ExpectNothing()
		spare.ExpectNothing()
		s.takeJobs(s.back("worker"), 2, 2, ownFirst)
	})
}

func TestWithdrawnOfferPassesTheQueueOn(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		first, second := s.spare("first"), s.spare("second")
		s.lose(s.worker("first,second"))
		s.postJobs(1, 1, 1)
		held := s.holdJobs(first, 1, 1)[0]
		first.Unsubscribe("$heir/standby", "jobs/#")
		s.postJobs(2, 2, 1)
		s.checkTermGrew(s.checkMarks(first, held, inheritedFirst), s.takeJobs(second, 2, 2, inheritedFirst))

		// It still owes the one that it was sent.
		s.lose(first)
		s.takeJobs(second, 1, 1, inheritedAgain)
	})
}

func TestSuccessorsOfSuccessorsInheritWithoutLooping(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		s.lose(s.spare("b").Subscribe(1, "$heir/successor/worker,c"))
		s.lose(s.spare("c").Subscribe(1, "$heir/successor/b,worker,d"))
		s.lose(s.worker("b").Subscribe(1, "$heir/offer"))
		s.postJobs(1, 3, 1)
		d := s.spare("d")
		s.takeJobs(d, 1, 3, inheritedFirst)
		d.ExpectNothing()
	})
}

func TestOfferIsOpenOnlyToItsOwnUser(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		s.addUsers()
		anonymous, foreign := s.spare("anonymous"), s.spare("foreign", stageLogin("bob"))
		worker := s.worker("foreign,anonymous,own,invited", stageLogin("ann")).Subscribe(1, "$heir/candidates")
		s.expectReply(worker, "$heir/candidates", `{"candidates":[]}`)
		s.lose(worker)
		s.postJobs(1, 1, 1)
		own := s.spare("own", stageLogin("ann"))
		s.takeJobs(own, 1, 1, inheritedFirst)
		own.Disconnect()

		s.postJobs(2, 2, 1)
		invited := s.client("invited", stageLogin("bob")).Subscribe(1, "$heir/standby?all&for=worker")
		s.takeJobs(invited, 2, 2, inheritedFirst)
		invited.Disconnect()

		s.postJobs(3, 3, 1)
		foreign.ExpectNothing()
		s.Reload(func(cfg *heirmq.Config) { cfg.Succession.OffersAcrossUsers = true })
		s.takeJobs(foreign, 3, 3, inheritedFirst)
		anonymous.ExpectNothing()
	})
}
