package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestHandOverGoesOnAfterARestart(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		spare := s.spare("spare", mqtttest.Persistent)
		s.lose(s.worker("spare"))
		s.postJobs(1, 5, 1)
		term := s.takeJobs(spare, 1, 1, inheritedFirst)
		s.holdJobs(spare, 2, 3)
		s.restart()
		s.postJobs(6, 6, 1)
		spare = s.back("spare")
		s.checkTermGrew(term, s.takeJobs(spare, 2, 3, inheritedAgain))
		s.takeJobs(spare, 4, 6, inheritedFirst)
		spare.ExpectNothing()
	}, windowOf(2))
}

func TestClientHasTimeToComeBackAfterARestart(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		s.worker("spare?on=any", mqtttest.Persistent)
		s.postJobs(1, 1, 1)
		s.restart()
		spare := s.spare("spare")
		s.postJobs(2, 2, 1)
		spare.ExpectNothing()
		worker := s.back("worker")
		if m := worker.Take(jobTopic, "1"); !m.Duplicate {
			t.Errorf("%v is not marked as a repeat", m)
		}
		s.takeJobs(worker, 2, 2, ownFirst)

		// The declaration was stored too.
		s.lose(worker)
		s.postJobs(3, 3, 1)
		s.takeJobs(spare, 3, 3, inheritedFirst)
	})
}

func TestClientThatStaysAwayAfterARestartHasFailed(t *testing.T) {
	t.Parallel()
	const patience = 300 * time.Millisecond
	for name, wait := range map[string]struct {
		options string
		setting time.Duration
	}{
		"after the setting": {"", patience}, "after its own grace": {"?grace=" + patience.String(), time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			onEachStage(t, func(t *testing.T, s *stage) {
				s.worker("spare" + wait.options)
				s.postJobs(1, 1, 1)
				s.stop()
				start := time.Now()
				s.Restart()
				s.postJobs(2, 2, 1)
				spare := s.spare("spare")
				s.takeJobs(spare, 1, 1, inheritedAgain)
				s.takeJobs(spare, 2, 2, inheritedFirst)
				if waited := time.Since(start); waited < patience {
					t.Errorf("the hand-over came after %s", waited)
				}
			}, func(cfg *heirmq.Config) { cfg.Succession.RestartGrace = wait.setting })
		})
	}
}

func TestShutdownStartsNoHandOver(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5)
	var spares []string
	for i := range 16 {
		spares = append(spares, s.spare(fmt.Sprint("spare", i)).ID)
	}
	for _, spare := range spares {
		s.lose(s.client("for-"+spare).Subscribe(1, "$heir/successor/"+spare+",*"))
	}
	s.stop()
	if lines := s.Log.Lines("handing over"); len(lines) != len(spares) {
		t.Errorf("%d failures led to %d hand-overs", len(spares), len(lines))
	}
}

func TestSetAsideMessagesAndCoversSurviveARestart(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		spare := s.client("spare").Subscribe(1, "$heir/standby", "jobs/seen")
		s.lose(s.worker("spare", mqtttest.Persistent).Subscribe(1, "$heir/events"))
		s.postJobs(1, 2, 1)
		s.post("jobs/seen", "taken", 1)
		spare.Take("jobs/seen", "taken")
		spare.Ping()
		s.restart()
		worker := s.back("worker")
		s.expectReply(worker, "$heir/events", `{"event":"covered","client":"spare","term":1,"messages":1}`)
		s.takeJobs(worker, 1, 2, ownFirst)
		worker.ExpectNothing()
	})
}

func TestRebootedDeviceKeepsBothQueuesThroughARestart(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		s.lose(s.worker("spare"))
		s.postJobs(1, 1, 1)
		s.client("worker", mqtttest.Persistent).Subscribe(1, jobTopic).Disconnect()
		s.restart()
		s.postJobs(2, 2, 1)
		s.post("jobs/other", "for the old filter", 1)
		worker, spare := s.back("worker"), s.spare("spare")
		s.takeJobs(worker, 2, 2, ownFirst)
		s.takeJobs(spare, 1, 1, inheritedFirst)
		spare.Take("jobs/other", "for the old filter")
		worker.ExpectNothing()
		spare.ExpectNothing()
	})
}

func TestHandOverSurvivesAKilledBroker(t *testing.T) {
	t.Parallel()
	server := mqtttest.Serve(t)
	s := &stage{Broker: &mqtttest.Broker{Endpoints: server.Endpoints}, t: t, version: mqtttest.V5}
	spare, worker := s.spare("spare", mqtttest.Persistent, mqtttest.ReceiveMaximum(2)), s.worker("spare")
	s.postJobs(1, 4, 2)
	s.lose(worker)
	s.postJobs(5, 6, 1)
	held := s.holdJobs(spare, 1, 2)
	term := s.checkMarks(spare, held[0], inheritedAgain)
	spare.Send(&packets.Pubrec{PacketID: held[0].PacketID})
	mqtttest.Expect[*packets.Pubrel](spare)

	server.Restart()
	s.Endpoints = server.Endpoints
	spare = s.back("spare")
	s.finishRelease(spare, held[0])
	s.finishRelease(spare, held[1])
	s.checkTermGrew(term, s.takeJobs(spare, 2, 4, inheritedAgain))
	s.takeJobs(spare, 5, 6, inheritedFirst)
	spare.ExpectNothing()
}
