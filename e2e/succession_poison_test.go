package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/seeds"
)

func TestOnePoisonJobCostsFiveCrashes(t *testing.T) {
	t.Parallel()
	const jobs, poison = 100, 5
	few := mqtttest.ReceiveMaximum(10)
	for name, c := range map[string]struct {
		consumers []supervised
		qos       byte
		ordered   bool
	}{
		"a spare, persistent":         {withSpare(mqtttest.Persistent), 1, true},
		"a spare, small windows":      {withSpare(mqtttest.Persistent, few), 1, true},
		"a spare, QoS 2":              {withSpare(mqtttest.Persistent), 2, false},
		"a spare, clean":              {withSpare(), 1, false},
		"a group of one":              {inAGroup(1, few), 1, true},
		"a group of three":            {inAGroup(3), 1, false},
		"a group of three, and QoS 2": {inAGroup(3, few), 2, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := mqtttest.Start(t)
			supervisor := supervise(t, &broker.Endpoints, func(job int) bool { return job == poison }, c.consumers...)
			publishJobs(&broker.Endpoints, jobs, c.qos)
			parked := supervisor.finish(jobs)
			supervisor.mu.Lock()
			defer supervisor.mu.Unlock()
			if len(parked) != 1 || string(parked[0].Payload) != "5" || parked[0].Failures != 5 || supervisor.crashed > 5 {
				t.Fatalf("%d crashes parked %+v", supervisor.crashed, parked)
			}
			if len(supervisor.done) != jobs-1 || c.ordered && !slices.IsSorted(supervisor.done) {
				t.Fatalf("the jobs were done as %v", supervisor.done)
			}
		})
	}
}

// The supervisor's finish checks that nothing is lost, and that whatever is parked was alone in a crash.
func TestRandomCrashesLoseNothingAndBlameNoNeighbour(t *testing.T) {
	t.Parallel()
	first, end := seeds.Chosen(t, "3")
	for seed := first; seed < end; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			const jobs = 60
			random := rand.New(rand.NewPCG(seed, 21))
			consumers, qos, percent := randomConsumers(random), byte(1+random.IntN(2)), 2+random.IntN(25)
			poisons := []int{1 + random.IntN(jobs), 1 + random.IntN(jobs)}[:random.IntN(3)]
			broker := mqtttest.Start(t)
			crashes := func(job int) bool { return slices.Contains(poisons, job) || random.IntN(100) < percent }
			supervisor := supervise(t, &broker.Endpoints, crashes, consumers...)
			publishJobs(&broker.Endpoints, jobs, qos)
			for _, letter := range supervisor.finish(jobs) {
				if letter.Failures < 5 {
					t.Errorf("%+v is parked too soon", letter)
				}
			}
		})
	}
}

func TestARepeatIsNumberedAndFromTheThirdIsSentAlone(t *testing.T) {
	t.Parallel()
	s := newStage(t, v5)
	worker, began := s.worker("nobody", mqtttest.Persistent).Subscribe(0, "$heir/events"), time.Now()
	s.postJobs(1, 3, 1)
	for delivery, want := range []string{"", "2", "3", "4", "5"} {
		last := 3
		if delivery == 2 {
			s.post("jobs/news", "at QoS 0", 0)
		}
		if delivery >= 2 {
			last = 1
		}
		for _, m := range s.holdJobs(worker, 1, last) {
			expectSame(t, "heir-deliveries", m.User("heir-deliveries"), want)
		}
		worker.ExpectNothing()
		s.lose(worker)
		worker = s.back("worker")
	}
	s.expectReply(worker, "$heir/events", `{"event":"parked","client":"worker","topic":"jobs/build"}`)
	second := s.holdJobs(worker, 2, 2)[0]
	worker.ExpectNothing()
	worker.Ack(second)
	worker.Take(jobTopic, "3")
	s.postJobs(4, 5, 1)
	s.holdJobs(worker, 4, 5)

	u := newAPIUser(t, &s.Endpoints)
	u.sees("GET clients/worker/dead-letters", "",
		`{"items":[{"client":"worker","topic":"jobs/build","payload":"MQ==","publisher":"publisher","failures":5,"failed_by":["worker"]}]}`)
	letter := readAPI[api.Page[api.DeadLetter]](u, "GET dead-letters", "").Items[0]
	if letter.ID == "" || letter.Time.Before(began.Add(-time.Second)) || letter.ParkedAt.Before(letter.Time) {
		t.Errorf("%+v lacks its id or its times", letter)
	}
}

func TestASuccessorAndTheCleanClientBothHearOfADeadLetter(t *testing.T) {
	t.Parallel()
	const parked = `{"event":"parked","client":"worker","topic":"jobs/build"}`
	s := newStage(t, v5, func(cfg *heirmq.Config) { cfg.Limits.MaxDeliveries = 2 })
	spare, worker := s.spare("spare"), s.worker("spare")
	s.postJobs(1, 1, 1)
	s.holdJobs(worker, 1, 1)
	s.lose(worker)
	s.holdJobs(spare, 1, 1)
	s.lose(spare)

	hear := func(c *mqtttest.Client) {
		for m := c.Subscribe(0, "$heir/events").Receive(); m.Text() != parked; m = c.Receive() {
			continue
		}
	}
	hear(s.spare("spare"))
	hear(s.worker("spare"))
	newAPIUser(t, &s.Endpoints).sees("GET dead-letters", "", `{"items":[{"client":"worker","failed_by":["worker","spare"]}]}`)
}

func TestOnlyAConsumersFailureCountsAgainstAMessage(t *testing.T) {
	t.Parallel()
	s := newStage(t, v5)
	worker := s.worker("nobody", mqtttest.Persistent)
	plain := s.client("plain", mqtttest.Persistent).Subscribe(1, "jobs/#")
	s.postJobs(1, 2, 1)
	for range 6 {
		s.holdJobs(worker, 1, 2)
		worker.Disconnect()
		worker = s.back("worker")
		expectSame(t, "the mark for a client with no successor", s.holdJobs(plain, 1, 2)[0].User("heir-deliveries"), "")
		s.lose(plain)
		plain = s.back("plain")
	}
	for range 2 {
		s.holdJobs(worker, 1, 2)
		s.restart()
		worker = s.back("worker")
	}
	s.holdJobs(worker, 1, 2)
	newAPIUser(t, &s.Endpoints).sees("GET dead-letters", "", `{"items":[]}`)
}

func TestNoLimitOnDeliveriesParksNothingAndSendsNothingAlone(t *testing.T) {
	t.Parallel()
	s := newStage(t, v5, func(cfg *heirmq.Config) { cfg.Limits.MaxDeliveries = 0 })
	worker := s.worker("nobody", mqtttest.Persistent)
	s.postJobs(1, 2, 1)
	for range 7 {
		s.holdJobs(worker, 1, 2)
		s.lose(worker)
		worker = s.back("worker")
	}
	expectSame(t, "heir-deliveries", s.holdJobs(worker, 1, 2)[1].User("heir-deliveries"), "8")
}

func TestAMessageThatIsRefusedIsParkedOrCounted(t *testing.T) {
	t.Parallel()
	s := newStage(t, v5)
	u := newAPIUser(t, &s.Endpoints)
	member, plain := s.client("member").Subscribe(2, "$share/builders/jobs/#"), s.client("plain").Subscribe(2, "jobs/#")
	s.postJobs(1, 1, 1)
	s.postJobs(2, 2, 2)
	for _, c := range []*mqtttest.Client{member, plain} {
		held := s.holdJobs(c, 1, 2)
		c.Send(&packets.Puback{PacketID: held[0].PacketID, ReasonCode: 0x99}, &packets.Pubrec{PacketID: held[1].PacketID, ReasonCode: 0x80})
		c.ExpectNothing()
	}
	u.sees("GET clients/plain", "", `{"drops":{"refused":2}}`)

	// They outlive the clean session and the broker, and go back to the group.
	member.Disconnect()
	s.restart()
	u.sees("GET dead-letters", "", `{"items":[{"client":"member","payload":"MQ==","failures":1},{"client":"member","payload":"Mg=="}]}`)
	u.refused(409, "POST clients/member/dead-letters/retry", "", "no session")
	other := s.client("other").Subscribe(2, "$share/builders/jobs/#")
	u.sees("POST clients/member/dead-letters/retry", "", `{"retried":2}`)
	s.takeJobs(other, 1, 2, ownAgain)
	u.sees("GET dead-letters", "", `{"items":[]}`)
}

// refuseJobs has a client refuse the jobs that it is about to be sent.
func (s *stage) refuseJobs(c *mqtttest.Client, first, last int) {
	s.t.Helper()
	for job := first; job <= last; job++ {
		s.postJobs(job, job, 1)
		c.Send(&packets.Puback{PacketID: s.holdJobs(c, job, job)[0].PacketID, ReasonCode: 0x80})
		c.ExpectNothing()
	}
}

func TestARetryWhileTheClientIsComingBackReachesItsSuccessor(t *testing.T) {
	t.Parallel()
	s := newStage(t, v5)
	spare, worker := s.spare("spare"), s.worker("spare")
	s.refuseJobs(worker, 1, 3)
	s.lose(worker)
	worker = s.client("worker")
	newAPIUser(t, &s.Endpoints).sees("POST clients/worker/dead-letters/retry", "", `{"retried":3}`)
	s.lose(worker)
	s.takeJobs(spare, 1, 3, inheritedAgain)
}

func TestARetryStopsAtAFullQueue(t *testing.T) {
	t.Parallel()
	s := newStage(t, v5, func(cfg *heirmq.Config) { cfg.Limits.MaxQueueSize = 250 }) // three jobs
	worker, u := s.worker("nobody", mqtttest.Persistent), newAPIUser(t, &s.Endpoints)
	s.refuseJobs(worker, 1, 4)
	worker.Disconnect()
	s.postJobs(5, 5, 1)
	u.refused(409, "POST clients/worker/dead-letters/retry", "", "max-queue-size")
	u.sees("GET clients/worker", "", `{"queued":3,"dead_letters":2,"dropped":0}`)
}

func TestCoverOutlastsACrashBetweenTheFiltersAndTheDeclaration(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		spare := s.spare("spare")
		for i, options := range [][]mqtttest.Option{nil, {mqtttest.Persistent}} {
			s.lose(s.worker("spare"))
			worker := s.client("worker", options...).Subscribe(1, "jobs/#")
			s.postJobs(i, i, 1)
			s.holdJobs(worker, i, i)
			s.lose(worker)
			s.postJobs(9, 9, 1)
			s.takeJobs(spare, i, i, inheritedAgain)
			s.takeJobs(spare, 9, 9, inheritedFirst)
		}
	})
}

func TestDeadLettersNeitherExpireNorOverflow(t *testing.T) {
	t.Parallel()
	s := newStage(t, v5, func(cfg *heirmq.Config) { cfg.Limits.MaxQueueSize = 1 })
	worker, witness := s.worker("nobody", mqtttest.Persistent), s.client("witness", mqtttest.Persistent).Subscribe(1, "late")
	witness.Disconnect()
	for _, topic := range []string{jobTopic, jobTopic, jobTopic, "late"} {
		s.sender().PublishPacket(&packets.Publish{Topic: topic, QoS: 1, Properties: &packets.Properties{MessageExpiry: new(uint32(1))}})
		if topic == jobTopic {
			worker.Send(&packets.Puback{PacketID: worker.Receive().PacketID, ReasonCode: 0x80})
		}
	}
	u := newAPIUser(t, &s.Endpoints)
	u.awaits("GET clients/witness", `{"drops":{"expired":1}}`)
	u.sees("GET dead-letters", "", `{"items":[{"qos":1},{"qos":1},{"qos":1}]}`)
}

func TestCoverOutlastsCrashesBetweenADeclarationAndItsFilters(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		spare := s.spare("spare")
		s.lose(s.worker("spare"))
		for crash := range 20 {
			worker := s.client("worker").Subscribe(1, "$heir/successor/spare")
			if crash%2 == 0 {
				worker.Subscribe(1, "config")
			}
			s.lose(worker)
		}
		for job := 1; job <= 10; job++ {
			s.postJobs(job, job, 1)
			spare.Take(jobTopic, strconv.Itoa(job))
		}
	})
}
