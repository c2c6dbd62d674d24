package e2e

import (
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestFailuresThatHandOver(t *testing.T) {
	t.Parallel()
	for _, failure := range []struct {
		name, declaration string
		keepAlive         uint16
		onlyV5            bool
		happen            func(*stage, *mqtttest.Client)
	}{
		{name: "closed socket", happen: func(_ *stage, c *mqtttest.Client) { c.Close() }},
		{name: "missed keep-alive", keepAlive: 1, happen: func(*stage, *mqtttest.Client) {}},
		{name: "protocol error", happen: func(s *stage, c *mqtttest.Client) { c.Send(s.version.Hello("worker")) }},
		{name: "malformed packet", happen: func(_ *stage, c *mqtttest.Client) { c.SendBytes([]byte{0, 0}) }},
		{name: "disconnect with will", onlyV5: true, happen: func(_ *stage, c *mqtttest.Client) {
			c.Send(&packets.Disconnect{ReasonCode: packets.DisconnectDisconnectWithWillMessage})
		}},
		{name: "clean takeover", declaration: "?grace=1h", happen: func(s *stage, _ *mqtttest.Client) { s.client("worker") }},
		{name: "stall", declaration: "?stall=500ms", happen: func(*stage, *mqtttest.Client) {}},
	} {
		for _, version := range []mqtttest.Version{mqtttest.V311, mqtttest.V5} {
			if failure.onlyV5 && version != mqtttest.V5 {
				continue
			}
			t.Run(failure.name+"/"+version.String(), func(t *testing.T) {
				t.Parallel()
				s := newStage(t, version)
				mourner, spare := s.client("mourner").Subscribe(1, "wills"), s.spare("spare")
				s.sender()
				worker := s.worker("spare"+failure.declaration, mqtttest.KeepAlive(failure.keepAlive), mqtttest.Will("wills", "gone", 1))
				s.postJobs(1, 1, 1)
				s.holdJobs(worker, 1, 1)
				failure.happen(s, worker)
				s.takeJobs(spare, 1, 1, inheritedAgain)
				mourner.Take("wills", "gone")
				mourner.ExpectNothing()
			})
		}
	}
}

func TestGoodbyeHandsOverOnlyWhenAskedTo(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		spare := s.spare("spare")
		s.worker("spare").Disconnect()
		s.post(jobTopic, "for nobody", 1)
		s.worker("spare?on=failure", mqtttest.Persistent).Disconnect()
		s.postJobs(1, 1, 1)
		spare.ExpectNothing()

		worker := s.back("worker").Subscribe(1, "$heir/successor/spare?on=any")
		s.holdJobs(worker, 1, 1)
		worker.Disconnect()
		s.takeJobs(spare, 1, 1, inheritedAgain)
	})
}

func TestTakeoverThatResumesIsNoFailure(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		spare := s.spare("spare").Subscribe(1, "$heir/events")
		old := s.worker("spare?on=any", mqtttest.Persistent)
		s.postJobs(1, 1, 1)
		sent := s.holdJobs(old, 1, 1)[0]
		worker := s.back("worker")
		if again := worker.Take(jobTopic, "1"); !again.Duplicate || again.PacketID != sent.PacketID {
			t.Errorf("got %v after %v", again, sent)
		}
		old.ExpectDisconnect(0x8E)
		spare.ExpectNothing()
	})
}

func TestSuccessorThatIsTakenOverKeepsWhatItInherited(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		old, next := s.spare("spare", mqtttest.Persistent), s.spare("next")
		s.lose(s.worker("spare,next"))
		s.postJobs(1, 1, 1)
		term := s.checkMarks(old, s.holdJobs(old, 1, 1)[0], inheritedFirst)
		spare := s.back("spare")
		if again := spare.Take(jobTopic, "1"); len(s.Nodes()) > 1 { // it has changed node, which is a new hand-over
			s.checkTermGrew(term, s.checkMarks(spare, again, inheritedAgain))
		} else if !again.Duplicate || s.checkMarks(spare, again, inheritedFirst) != term {
			t.Errorf("got %v with %v; want DUP, and term %d", again, again.Properties.User, term)
		}
		s.postJobs(2, 2, 1)
		s.takeJobs(spare, 2, 2, inheritedFirst)
		next.ExpectNothing()
	})
}

func TestGraceWaitsForAReconnect(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		spare := s.spare("spare")
		s.lose(s.worker("spare?grace=1h", mqtttest.Persistent))
		s.postJobs(1, 1, 1)
		spare.ExpectNothing()
		worker := s.back("worker")
		s.takeJobs(worker, 1, 1, ownFirst)
		worker.Disconnect()

		// A clean session is kept through its grace too.
		const grace = 300 * time.Millisecond
		worker = s.worker("spare?grace=" + grace.String())
		start := time.Now()
		s.lose(worker)
		s.postJobs(2, 3, 1)
		s.takeJobs(spare, 2, 3, inheritedFirst)
		if waited := time.Since(start); waited < grace {
			t.Errorf("the hand-over came after %s", waited)
		}
	})
}

func TestStallCountsOnlyWhileSomethingIsOwed(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		const limit = 400 * time.Millisecond
		idle := s.client("idle").Subscribe(1, "$heir/successor/spare?stall="+limit.String(), "news")
		unlimited := s.client("unlimited").Subscribe(1, "$heir/successor/nobody", "jobs/#")
		spare, worker := s.spare("spare"), s.worker("spare?stall="+limit.String())
		start := time.Now()
		s.postJobs(1, 1, 1)

		// A client that only pings is alive to keep-alive, but stalled.
		mqtttest.Eventually(t, "the worker to be cut off", func() bool {
			_, _ = worker.Conn.Write(s.version.Encode(new(packets.Pingreq)))
			return len(s.Log.Lines("client=worker", "stall limit")) > 0
		})
		if waited := time.Since(start); waited < limit {
			t.Errorf("it was cut off after %s", waited)
		}
		s.takeJobs(spare, 1, 1, inheritedAgain)
		idle.Ping()
		unlimited.Ping()
	})
}

func TestSuccessorAlwaysHasAStallLimit(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		stuck := s.spare("stuck")
		s.lose(s.worker("stuck,spare"))
		s.postJobs(1, 1, 1)
		s.holdJobs(stuck, 1, 1)
		stuck.ExpectDisconnect(0x97)
		s.takeJobs(s.spare("spare"), 1, 1, inheritedAgain)
	}, func(cfg *heirmq.Config) { cfg.Succession.SuccessorStall = 500 * time.Millisecond })
}

func TestExpiryEndsTheHandOverOfAnEndedSessionOnly(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		const events = "$heir/events"
		spare, patient := s.spare("spare").Subscribe(1, events), s.client("patient").Subscribe(1, "$heir/standby?all")
		s.lose(s.client("persistent", mqtttest.Persistent).Subscribe(1, "$heir/successor/patient?expiry=1ms", "jobs/#"))
		s.lose(s.worker("spare?expiry=200ms"))
		s.expectReply(spare, events, `{"event":"inherited","client":"worker","term":2,"filters":["jobs/#"],"queued":0}`)
		s.expectReply(spare, events, `{"event":"released","client":"worker","term":2}`)
		s.postJobs(1, 1, 1)
		s.takeJobs(patient, 1, 1, provenance{heirFor: "persistent"})
		spare.ExpectNothing()
	})
}

func TestHandOverOutlastsTheSessionExpiry(t *testing.T) {
	t.Parallel()
	s := newStage(t, mqtttest.V5)
	mourner := s.client("mourner").Subscribe(1, "wills")
	s.lose(s.worker("spare", mqtttest.Expiry(1), mqtttest.Will("wills", "gone", 1), mqtttest.WillDelay(3600)))
	s.postJobs(1, 1, 1)
	mourner.Take("wills", "gone") // the session has ended
	s.postJobs(2, 2, 1)
	if s.client("worker", mqtttest.Persistent).Connack.SessionPresent {
		t.Error("an expired session is present")
	}
	s.takeJobs(s.spare("spare"), 1, 2, inheritedFirst)
}
