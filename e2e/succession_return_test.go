package e2e

import (
	"strconv"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestResumingClientGetsBackWhatItsSuccessorWasNotSent(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		spare := s.spare("spare")
		s.lose(s.worker("spare", mqtttest.Persistent))
		s.postJobs(1, 6, 1)
		held := s.holdJobs(spare, 1, 2)
		worker := s.back("worker")
		s.postJobs(7, 7, 1)
		s.takeJobs(worker, 3, 7, ownFirst)

		spare.Ack(held[0])
		spare.ExpectNothing()
		s.lose(spare)
		s.takeJobs(worker, 2, 2, ownAgain)
		worker.ExpectNothing()
	}, windowOf(2))
}

func TestSessionPresentIgnoresAQueueKeptForASuccessor(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.lose(s.worker("spare"))
		s.postJobs(1, 2, 1)
		worker := s.client("worker", mqtttest.Persistent)
		if worker.Connack.SessionPresent {
			t.Error("a clean session is present after its connection")
		}
		worker.ExpectNothing()
		s.takeJobs(s.spare("spare"), 1, 2, inheritedFirst)
	})
}

func TestRebootedDeviceLeavesItsOldQueueToTheSuccessor(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		spare := s.spare("spare")
		s.worker("spare", mqtttest.Persistent)
		s.postJobs(1, 3, 1)
		worker := s.client("worker")
		s.postJobs(4, 4, 1)
		worker.Subscribe(1, jobTopic)
		s.postJobs(5, 5, 1)
		s.post("jobs/other", "not yet subscribed to", 1)

		s.takeJobs(spare, 1, 2, inheritedAgain)
		s.takeJobs(spare, 3, 4, inheritedFirst)
		spare.Take("jobs/other", "not yet subscribed to")
		s.takeJobs(worker, 5, 5, ownFirst)
		spare.ExpectNothing()
		worker.ExpectNothing()
	}, windowOf(2))
}

func TestRebootedDeviceAndItsSuccessorNeverBothGetASharedMessage(t *testing.T) {
	t.Parallel()
	const shared = "$share/builders/jobs/#"
	for name, filters := range map[string][2]string{
		"shared again": {shared, shared}, "shared then plain": {shared, "jobs/#"}, "plain then shared": {"jobs/#", shared},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, mqtttest.V5)
			spare := s.spare("spare")
			s.client("worker").Subscribe(1, "$heir/successor/spare", filters[0])
			worker := s.client("worker")
			s.postJobs(1, 1, 1)
			s.takeJobs(spare, 1, 1, inheritedFirst)
			worker.Subscribe(1, filters[1])
			s.postJobs(2, 3, 1)
			s.takeJobs(worker, 2, 3, ownFirst)
			spare.ExpectNothing()
		})
	}
}

func TestRebootsUnderLoadNeitherLoseNorDouble(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		const count, rebootEvery = 400, 40
		spare, worker := s.spare("spare"), s.worker("spare")
		publisher := s.sender()
		for first := 0; first < count; first += rebootEvery {
			// The publisher's acknowledgements stay unread, so the reboot falls among its messages.
			s.lose(worker)
			worker = s.client("worker")
			for job := first; job < first+rebootEvery; job++ {
				if job == first+rebootEvery/2 {
					worker.Send(&packets.Subscribe{PacketID: 1, Subscriptions: []packets.SubOptions{
						{Topic: "jobs/#", QoS: 1}, {Topic: "$heir/successor/spare"},
					}})
				}
				publisher.Send(&packets.Publish{Topic: jobTopic, Payload: []byte(strconv.Itoa(job)), QoS: 1, PacketID: publisher.NextID()})
			}
			mqtttest.Answer[*packets.Suback](worker)
			for range rebootEvery {
				mqtttest.Expect[*packets.Puback](publisher)
			}
			s.post(jobTopic, "end", 1)

			m := worker.Receive()
			split, err := strconv.Atoi(m.Text())
			if worker.Ack(m); err != nil {
				split = first + rebootEvery
			} else {
				s.takeJobs(worker, split+1, first+rebootEvery-1, ownFirst)
				worker.Take(jobTopic, "end")
			}
			s.takeJobs(spare, first, split-1, inheritedFirst)
			spare.ExpectNothing()
		}
	})
}

func TestSuccessorGetsAWindowInOrderOfArrival(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		spare := s.spare("spare")
		s.lose(s.worker("spare", mqtttest.Persistent))
		s.postJobs(1, 2, 1)
		s.holdJobs(spare, 1, 2)
		worker := s.back("worker")
		s.postJobs(3, 3, 2)
		s.holdJobs(worker, 3, 3)
		s.lose(spare)
		s.holdJobs(worker, 1, 2)

		s.lose(worker)
		s.postJobs(4, 4, 1)
		spare = s.spare("spare")
		s.takeJobs(spare, 1, 2, inheritedAgain)
		s.holdJobs(spare, 3, 4)
	})
}

func TestSuccessorsGetARetainedMessageBeforeTheLiveOnesThatFollowedIt(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		s.sender().Retain(jobTopic, "1", 1)
		worker := s.worker("spare")
		s.holdJobs(worker, 1, 1)
		s.postJobs(2, 3, 1)
		s.lose(worker)

		spare := s.spare("spare")
		s.holdJobs(spare, 1, 1)
		s.lose(spare)
		s.takeJobs(s.spare("spare"), 1, 1, inheritedAgain)
	}, windowOf(1))
}
