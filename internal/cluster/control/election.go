package control

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// An election is what a node knows of who leads. Raft would draw its timeouts from a source
// that cannot be seeded, so the timer is here, and Raft is only told when to campaign.
type election struct {
	term   uint64
	leader metadata.NodeID
	// patience counts the ticks until the node gives up on the leader, or campaigns again.
	patience int
	// helped is when the node last took part in confirming a leader's leases, and helpedEarlier
	// is the same for the terms before this one.
	helped, helpedEarlier time.Time
}

func (m *Machine) tickRaft() {
	if m.leader != nil {
		m.log.Tick()
		m.leader.undecided, m.leader.readDue, m.ticked = true, true, true
		return
	}
	m.log.TickQuiesced() //nolint:staticcheck // It is the only way to pass time without Raft's own timeout.
	if m.election.patience--; m.election.patience > 0 {
		return
	}
	m.campaign()
}

func (m *Machine) campaign() {
	m.election.patience = 1 + m.random.IntN(electionTicks-1)
	_ = m.log.ForgetLeader() // Neither this nor Campaign fails.
	if state := m.state(); state != nil && slices.Contains(state.Voters(), m.saved.ID) {
		_ = m.log.Campaign()
	}
	m.observe(nil)
}

// observe follows Raft's term and leader, after it has been given a message, which may be nil.
func (m *Machine) observe(message *raftpb.Message) {
	e, status := &m.election, m.log.BasicStatus()
	if status.GetTerm() != e.term {
		e.term, e.helpedEarlier, m.leader = status.GetTerm(), e.helped, nil
		e.patience = max(e.patience, electionTicks/2) // Let the candidate finish.
		// If the vote is split, one that has only voted tries next.
		waiting := !m.pulse.campaignAt.IsZero()
		if m.pulse.campaignAt = (time.Time{}); waiting && status.RaftState == raft.StateFollower && status.Lead == 0 {
			m.awaitPulse()
		}
	}
	if leader := metadata.NodeID(status.Lead); leader != e.leader {
		if e.leader, m.lease.due = leader, true; leader != 0 && leader != m.pulse.from {
			m.pulse.campaignAt = time.Time{}
		}
	}
	if message != nil && message.GetFrom() == status.Lead && message.GetTerm() == e.term {
		e.helped, e.patience = m.now, electionTicks+1+m.random.IntN(electionTicks/2+1)
	}
	switch leads := m.isLeader(); {
	case leads && m.leader == nil:
		m.leader = m.newLeader()
		m.discovery.due = true
	case !leads:
		m.leader = nil
	}
}
