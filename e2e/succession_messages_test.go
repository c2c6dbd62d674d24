package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func windowOf(messages int) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.Limits.MaxInFlight = messages }
}

func TestSuccessorGetsUnacknowledgedThenQueuedThenNew(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]mqtttest.Option{"clean": nil, "persistent": {mqtttest.Persistent}} {
		t.Run(name, func(t *testing.T) {
			onEachStage(t, func(t *testing.T, s *stage) {
				spare, worker := s.spare("spare"), s.worker("spare", options...)
				s.postJobs(1, 8, 1)
				s.takeJobs(worker, 1, 2, ownFirst)
				s.holdJobs(worker, 3, 5)
				s.lose(worker)
				s.postJobs(9, 9, 0)
				s.postJobs(10, 10, 2)
				s.postJobs(11, 11, 1)
				term := s.takeJobs(spare, 3, 5, inheritedAgain)
				if later := s.takeJobs(spare, 6, 11, inheritedFirst); later != term {
					t.Errorf("one hand-over has terms %d and %d", term, later)
				}
				spare.ExpectNothing()
			}, windowOf(3))
		})
	}
}

func TestInheritedMessageKeepsItsPropertiesButNotItsSubscriptionID(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5)
	subscribe := func(c *mqtttest.Client, filter string, id int) {
		c.SubscribeWith(&packets.Properties{SubscriptionIdentifier: &id}, packets.SubOptions{Topic: filter, QoS: 1})
	}
	spare := s.client("spare").Subscribe(1, "$heir/standby")
	subscribe(spare, "jobs/+", 7)
	subscribe(spare, "+/build", 8)
	subscribe(spare, "news", 9)
	worker := s.worker("spare")
	subscribe(worker, jobTopic, 1)
	s.sender().PublishPacket(&packets.Publish{Topic: jobTopic, QoS: 2, Properties: &packets.Properties{
		ResponseTopic: "answers", MessageExpiry: new(uint32(3600)), User: []packets.User{{Key: "trace", Value: "abc"}},
	}})
	s.lose(worker)
	m := spare.Take(jobTopic, "")
	s.checkMarks(spare, m, inheritedAgain)
	if !slices.Equal(m.SubscriptionIDs, []int{7, 8}) || m.QoS != 1 || m.Duplicate ||
		m.User("trace") != "abc" || m.Properties.ResponseTopic != "answers" || m.Properties.MessageExpiry == nil {
		t.Errorf("got %v with ids %v and %v", m, m.SubscriptionIDs, m.Properties)
	}
}

func TestHandOverCrossesVersions(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V31)
	middle := s.Connect(mqtttest.V5, "middle").Subscribe(1, "$heir/standby?all")
	last := s.Connect(mqtttest.V311, "last").Subscribe(1, "$heir/standby?all")
	worker := s.worker("middle,last")
	s.postJobs(1, 2, 1)
	s.lose(worker)
	s.takeJobs(middle, 1, 1, inheritedAgain)
	s.lose(middle)
	s.takeJobs(last, 2, 2, inheritedAgain)
}

func TestLongBacklogIsInheritedInOrder(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		// Several pages of the store, of which every third message is set aside.
		const count = 300
		padding, topics := strings.Repeat(".", 8<<10), []string{"jobs/other", jobTopic, jobTopic}
		s.lose(s.worker("spare"))
		for i := range count {
			s.post(topics[i%3], strconv.Itoa(i)+padding, 1)
		}
		spare := s.client("spare").Subscribe(1, "$heir/standby", jobTopic)
		for i := range count {
			if i%3 != 0 {
				spare.Take(jobTopic, strconv.Itoa(i)+padding)
			}
		}
		spare.Subscribe(1, "jobs/other")
		for i := 0; i < count; i += 3 {
			spare.Take("jobs/other", strconv.Itoa(i)+padding)
		}
		spare.ExpectNothing()
	}, func(cfg *heirmq.Config) { cfg.Durability = heirmq.DurabilityAsync })
}

func TestWhatASuccessorWouldNotSeeIsSetAside(t *testing.T) {
	t.Parallel()
	for name, retry := range map[string]func(s *stage, spare *mqtttest.Client) *mqtttest.Client{
		"until it subscribes": func(_ *stage, spare *mqtttest.Client) *mqtttest.Client { return spare.Subscribe(1, "jobs/#") },
		"until it offers all": func(_ *stage, spare *mqtttest.Client) *mqtttest.Client {
			return spare.Subscribe(1, "$heir/standby?all")
		},
		"until the next successor": func(s *stage, spare *mqtttest.Client) *mqtttest.Client {
			spare.Disconnect()
			return s.spare("next")
		},
		"until the client returns": func(s *stage, _ *mqtttest.Client) *mqtttest.Client { return s.back("worker") },
	} {
		t.Run(name, func(t *testing.T) {
			onEachStage(t, func(_ *testing.T, s *stage) {
				spare := s.client("spare").Subscribe(1, "$heir/standby", "jobs/seen")
				worker := s.worker("spare,next", mqtttest.Persistent)
				s.postJobs(1, 1, 1)
				s.post("jobs/seen", "in flight", 1)
				s.lose(worker)
				s.postJobs(2, 3, 1)
				s.post("jobs/seen", "new", 1)
				spare.Take("jobs/seen", "in flight")
				spare.Take("jobs/seen", "new")
				spare.ExpectNothing()

				taker := retry(s, spare)
				s.postJobs(4, 4, 1)
				s.holdJobs(taker, 1, 4)
				taker.ExpectNothing()
			})
		})
	}
}

func TestQoS0SubscriptionInheritsOnlyQoS0(t *testing.T) {
	t.Parallel()
	for _, filters := range [][]string{{"$heir/standby", "jobs/#"}, {"$heir/standby?all"}} {
		t.Run(filters[0][len("$heir/"):], func(t *testing.T) {
			onEachStage(t, func(_ *testing.T, s *stage) {
				spare := s.client("spare").Subscribe(0, filters...)
				s.lose(s.worker("spare"))
				s.postJobs(1, 1, 1)
				s.postJobs(2, 2, 2)
				s.post(jobTopic, "light", 0)
				spare.Take(jobTopic, "light")
				spare.Subscribe(1, filters...)
				s.takeJobs(spare, 1, 2, inheritedFirst)
			})
		})
	}
}

func TestMessageTooLargeForASuccessorIsKept(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5)
	spare := s.spare("spare", func(c *packets.Connect) { c.Properties.MaximumPacketSize = new(uint32(200)) })
	s.lose(s.worker("spare", mqtttest.Persistent))
	large := strings.Repeat(".", 170) // it is the marks that do not fit
	s.post(jobTopic, large, 1)
	s.postJobs(1, 1, 1)
	s.takeJobs(spare, 1, 1, inheritedFirst)
	s.back("worker").Take(jobTopic, large)
}

func TestSuccessorGetsNothingThatEitherMayNotRead(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		const rules = "topic write jobs/#\npattern read $heir/#\nuser ann\ntopic read jobs/#\n%s\nuser bob\ntopic read jobs/#\n%s\n"
		s.addUsers()
		s.setACL(fmt.Sprintf(rules, "topic deny jobs/never", "topic deny jobs/private"))
		s.lose(s.worker("spare", stageLogin("ann")))
		for _, topic := range []string{"jobs/never", "jobs/revoked", "jobs/private", jobTopic} {
			s.post(topic, "1", 1)
		}
		s.setACL(fmt.Sprintf(rules, "topic deny jobs/revoked", "topic deny jobs/private"))
		spare := s.client("spare", stageLogin("bob")).Subscribe(1, "$heir/standby?all&for=worker")
		s.takeJobs(spare, 1, 1, inheritedFirst)
		spare.ExpectNothing()

		s.setACL(fmt.Sprintf(rules, "", ""))
		spare.Take("jobs/revoked", "1")
		spare.Take("jobs/private", "1")
		spare.ExpectNothing()
	})
}

func TestQoS2MovesOnlyBeforePubrec(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		spare, worker := s.spare("spare"), s.worker("spare", mqtttest.Persistent)
		s.postJobs(1, 2, 2)
		held := s.holdJobs(worker, 1, 2)
		worker.Send(&packets.Pubrec{PacketID: held[0].PacketID})
		s.lose(worker)
		moved := spare.Take(jobTopic, "2")
		if s.checkMarks(spare, moved, inheritedAgain); moved.QoS != 2 {
			t.Errorf("got %v; want QoS 2", moved)
		}
		spare.ExpectNothing()

		// Both ids are released, and are kept until PUBCOMP, across connections too.
		worker = s.back("worker")
		mqtttest.Expect[*packets.Pubrel](worker)
		mqtttest.Expect[*packets.Pubrel](worker)
		s.postJobs(3, 3, 2)
		if m := worker.Take(jobTopic, "3"); m.PacketID == held[0].PacketID || m.PacketID == held[1].PacketID {
			t.Errorf("%v has an id that is still in use", m)
		}
		s.lose(worker)
		worker = s.back("worker")
		s.finishRelease(worker, held[0])
		s.finishRelease(worker, held[1])
		s.lose(worker)
		s.back("worker").ExpectNothing()
	})
}

func TestSuccessorFailsToo(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		first, second := s.spare("first", mqtttest.Persistent), s.spare("second")
		s.lose(s.worker("first,second"))
		s.postJobs(1, 1, 1)
		s.postJobs(2, 3, 2)
		s.postJobs(4, 6, 1)
		term := s.takeJobs(first, 1, 1, inheritedFirst)
		held := s.holdJobs(first, 2, 4)
		first.Send(&packets.Pubrec{PacketID: held[0].PacketID})
		s.lose(first)
		s.checkTermGrew(term, s.takeJobs(second, 3, 4, inheritedAgain))
		s.takeJobs(second, 5, 6, inheritedFirst)

		first = s.back("first")
		s.finishRelease(first, held[0])
		s.finishRelease(first, held[1])
		first.ExpectNothing()
	}, windowOf(3))
}

func TestSuccessorFailsWithPartOfTheWindow(t *testing.T) {
	t.Parallel()
	for _, next := range []string{"second", "worker"} {
		t.Run(next, func(t *testing.T) {
			t.Parallel()
			s := newStage(t, mqtttest.V5)
			first, worker := s.spare("first", mqtttest.ReceiveMaximum(2)), s.worker("first,second", mqtttest.Persistent)
			s.postJobs(1, 5, 1)
			s.lose(worker)
			s.holdJobs(first, 1, 2)
			s.lose(first)
			if next == "worker" {
				worker = s.back("worker")
				s.takeJobs(worker, 1, 2, ownAgain)
				s.holdJobs(worker, 3, 5)
			} else {
				s.takeJobs(s.spare("second"), 1, 5, inheritedAgain)
			}
		})
	}
}

func TestShareOfAGroupGoesToItsOtherMembersFirst(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		const shared = "$share/builders/jobs/#"
		spare := s.spare("spare")
		worker := s.client("worker").Subscribe(1, "$heir/successor/spare", shared)
		s.postJobs(1, 4, 1)
		member := s.client("member", mqtttest.Persistent).Subscribe(1, shared)
		s.lose(worker)
		s.takeJobs(member, 1, 2, ownAgain)
		s.takeJobs(member, 3, 4, ownFirst)
		s.postJobs(5, 8, 1)
		s.takeJobs(member, 5, 8, ownFirst)
		spare.ExpectNothing()

		member.Disconnect()
		s.postJobs(9, 14, 1)
		held := s.holdJobs(spare, 9, 10)
		s.checkMarks(spare, held[0], inheritedFirst)

		// What the successor has not been sent goes back to the group with its first member.
		member = s.back("member")
		s.takeJobs(member, 11, 14, ownFirst)
		spare.Ack(held[0])
		spare.ExpectNothing()
	}, windowOf(2))
}
