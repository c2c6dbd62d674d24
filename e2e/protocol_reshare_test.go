package e2e

import (
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// The backlog of these tests is many times what a clean member may have queued.
const shareCount, shareSize = 600, 1000

func smallCleanQueues(cfg *heirmq.Config) { cfg.Limits.MaxCleanQueueSize = 100_000 }

func TestASharedBacklogPassesNoFasterThanItIsTaken(t *testing.T) {
	withAndWithoutStore(t, func(_ *testing.T, broker *mqtttest.Broker) {
		broker.Connect(v5, "away", mqtttest.Persistent).Subscribe(1, "$share/g/t").Disconnect()
		fill(broker.Connect(v5, "publisher"), "t", shareCount, shareSize)
		member := broker.Connect(v5, "member", mqtttest.ReceiveMaximum(5)).Subscribe(1, "$share/g/t")
		takeNumbered(member, "t", 0, shareCount, shareSize)
		expectSame(t, "drops", len(clientState(t, broker, "member").Drops), 0)
	}, smallCleanQueues)
}

func TestASharedBacklogWaitsForAMemberThatAcknowledges(t *testing.T) {
	withAndWithoutStore(t, func(_ *testing.T, broker *mqtttest.Broker) {
		publisher := broker.Connect(v5, "publisher")
		for _, next := range []string{"newcomer", "careless"} {
			filter := "$share/g/" + next
			broker.Connect(v5, "away", mqtttest.Persistent).Subscribe(1, filter).Disconnect()
			fill(publisher, next, 10, 1)
			member := broker.Connect(v5, "careless").Subscribe(0, filter)
			member.ExpectNothing()
			if next != member.ID {
				member = broker.Connect(v5, next)
			}
			takeNumbered(member.Subscribe(1, filter), next, 0, 10, 1)
		}
	})
}

func TestAStuckSharedGroupDoesNotHoldUpASuccessor(t *testing.T) {
	t.Parallel()
	s := newStage(t, v5, smallCleanQueues)
	s.worker("spare", mqtttest.ReceiveMaximum(1)).Subscribe(1, "$share/g/t").Close()
	fill(s.sender(), "t", shareCount, shareSize)
	s.postJobs(1, 1, 1)
	member := s.client("member", mqtttest.ReceiveMaximum(5)).Subscribe(1, "$share/g/t")
	s.takeJobs(s.spare("spare"), 1, 1, inheritedFirst)

	seen := map[string]bool{}
	for range shareCount {
		m := member.Receive()
		seen[m.Text()] = true
		member.Ack(m)
	}
	expectSame(t, "distinct messages", len(seen), shareCount)
}
