package e2e

import (
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// returnBehindQoS2 leaves the worker offline with job 2 in flight at QoS 2, and
// job 1 given back by a successor.
func returnBehindQoS2(s *stage, list string) (second *mqtttest.Message) {
	spare := s.spare("spare")
	s.lose(s.worker(list, mqtttest.Persistent))
	s.postJobs(1, 1, 2)
	s.holdJobs(spare, 1, 1)
	worker := s.back("worker")
	s.postJobs(2, 2, 2)
	second = s.holdJobs(worker, 2, 2)[0]
	worker.Disconnect()
	s.lose(spare)
	return second
}

func TestSuccessionLeavesAClientItsOwnQoS2Flights(t *testing.T) {
	onEachStage(t, func(t *testing.T, s *stage) {
		second := returnBehindQoS2(s, "spare")
		worker := s.back("worker")
		again := s.holdJobs(worker, 2, 2)[0]
		expectSame(t, "the packet id", again.PacketID, second.PacketID)
		s.holdJobs(worker, 1, 1)
		worker.ExpectNothing()
	})
}

func TestSuccessorGetsReturnedMessagesBeforeNewerFlights(t *testing.T) {
	t.Parallel()
	s := newStage(t, v5)
	returnBehindQoS2(s, "spare,other")
	s.lose(s.client("worker", mqtttest.Persistent, mqtttest.ReceiveMaximum(1)))
	s.holdJobs(s.spare("other"), 1, 2)
}

func TestSuccessorGetsACrashLoopsSessionsInOrder(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		const sessions, each = 3, 5
		for i := range sessions {
			s.lose(s.worker("spare"))
			s.postJobs(i*each+1, (i+1)*each, 1)
		}
		s.restart() // so that each backlog has to be read first
		spare := s.spare("spare", mqtttest.ReceiveMaximum(1))
		var last uint64
		for i := range sessions {
			term := s.takeJobs(spare, i*each+1, (i+1)*each, inheritedFirst)
			s.checkTermGrew(last, term)
			last = term
		}
	})
}

func TestSuccessorCapacityCountsClientsNotSessions(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s *stage) {
		spare := s.client("spare").Subscribe(1, "$heir/standby?capacity=1", "jobs/#")
		for job := 1; job <= 3; job++ {
			s.lose(s.worker("spare"))
			s.postJobs(job, job, 1)
			s.takeJobs(spare, job, job, inheritedFirst)
		}
		s.lose(s.client("other").Subscribe(1, "$heir/successor/spare", "jobs/#"))
		s.postJobs(4, 4, 1)
		s.takeJobs(spare, 4, 4, inheritedFirst)
		spare.ExpectNothing()
	})
}

func TestSessionsLeftToSuccessorsCountAgainstTheLimit(t *testing.T) {
	mqtttest.OneProcess(t, "each node has a limit of its own")
	t.Parallel()
	const quotaExceeded = 0x97
	s := newStage(t, v5, func(cfg *heirmq.Config) { cfg.Limits.MaxSessions = 2 })
	s.client("plain")
	s.worker("spare", mqtttest.Persistent)
	expectSame(t, "a clean start beside a live session", s.Dial(v5).TryConnect("worker"), quotaExceeded)
	s.lose(s.back("worker"))
	expectSame(t, "a clean start beside a failed session", s.Dial(v5).TryConnect("worker"), quotaExceeded)

	// These leave nothing behind.
	s.client("plain")
	s.back("worker").Disconnect()
	s.client("worker")
}

func TestSuccessorIsShownNoTermThatACrashIssuesAgain(t *testing.T) {
	t.Parallel()
	server := mqtttest.Serve(t)
	inherit := func(id string) string {
		spare := server.Connect(v5, "spare-"+id).Subscribe(0, "$heir/standby", id)
		// The will is published in the very step that hands over.
		server.Connect(v5, id, mqtttest.Will(id, "gone", 0)).Subscribe(0, "$heir/successor/spare-"+id, id).Close()
		return spare.ExpectMessage(id, "gone").User("heir-term")
	}
	expectSame(t, "the first term", inherit("first"), "1")
	server.Restart()
	expectSame(t, "the term after the crash", inherit("second"), "2")
}
