package control

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// Acknowledgements wait for the log whenever a backup stalls, and that backup may be the leader.
// So the leader sends the other voters a pulse between Raft's heartbeats, and they campaign soon
// after it stops. That only hastens an election: no lease depends on when one is held, and if the
// hasty one fails, the timer of [election] goes on.

const (
	pulseInterval = maxTick / 4
	// minSilence is how long a voter waits for a pulse, if none has been late.
	minSilence = 4 * pulseInterval
	// A delay of more than maxDelay is taken for a fault, and not for how busy or far the nodes are.
	maxDelay = electionTicks * maxTick
	// delayMemory is about how long a delay makes a voter more patient.
	delayMemory = 10 * time.Second
)

// A pulse is a node's side of that.
type pulse struct {
	// next is when the leader sends one.
	next time.Time
	// from has sent the last one, which came at heardAt. gapFrom is the same time, until that node is heard again.
	from             metadata.NodeID
	heardAt, gapFrom time.Time
	// campaignAt is zero unless the node is waiting for a pulse.
	campaignAt time.Time
	// delay is the longest of late: between two pulses, or for a write of the control file.
	delay time.Duration
}

// pulsing reports whether pulses are of use. Two voters cannot elect without each other, and with
// a short lease Raft's heartbeats are quick enough.
func (m *Machine) pulsing() bool {
	return m.leader != nil && m.TickInterval() > 2*pulseInterval && len(m.state().Voters()) > 2
}

// tickPulse sends a pulse or campaigns if that is due, and returns when either is due next, or zero.
func (m *Machine) tickPulse() (next time.Time) {
	p := &m.pulse
	switch {
	case m.pulsing():
		if !m.now.Before(p.next) {
			p.next = m.now.Add(pulseInterval)
			for _, id := range m.state().Voters() {
				if id != m.saved.ID {
					m.send(Message{To: id, Pulse: m.election.term})
				}
			}
		}
		return p.next
	case p.campaignAt.IsZero() || m.now.Before(p.campaignAt):
	case m.now.Sub(p.campaignAt) > pulseInterval: // This node was held up itself, and pulses may be in its inbox.
		p.campaignAt = m.now.Add(2 * pulseInterval)
	default:
		if p.campaignAt = (time.Time{}); m.leader == nil {
			m.campaign()
		}
	}
	return p.campaignAt
}

// hear notes how long the sender of the last pulse has been silent, even if it has been replaced for that.
func (p *pulse) hear(now time.Time, from metadata.NodeID) {
	if from != p.from || p.gapFrom.IsZero() {
		return
	}
	if gap := now.Sub(p.gapFrom); gap <= maxDelay {
		p.delay = max(p.delay, gap)
	}
	p.gapFrom = time.Time{}
}

func (m *Machine) onPulse(from metadata.NodeID, term uint64) {
	if p := &m.pulse; term == m.election.term && m.state() != nil {
		p.delay -= p.delay / (delayMemory / pulseInterval)
		p.from, p.heardAt, p.gapFrom = from, m.now, m.now
		m.awaitPulse()
	}
}

// Wrote says how long a write of the control file has taken. A leader sends nothing while it
// writes, and its disk may be as slow as this node's.
func (m *Machine) Wrote(took time.Duration) { m.pulse.delay = max(m.pulse.delay, min(took, maxDelay)) }

// silence is how long the leader may send no pulse.
func (p *pulse) silence() time.Duration { return max(minSilence, p.delay*3/2) }

// awaitPulse sets the time to campaign. The voters take turns, so that they do not split the vote.
func (m *Machine) awaitPulse() {
	p := &m.pulse
	others := slices.DeleteFunc(m.state().Voters(), func(id metadata.NodeID) bool { return id == p.from })
	if turn := slices.Index(others, m.saved.ID); turn >= 0 {
		p.campaignAt = m.now.Add(p.silence() + time.Duration(turn)*p.silence()/5)
	}
}

// mayBackCandidate reports whether to answer a node that asks for a pre-vote. Raft would stay loyal
// to a leader whose pulse has stopped, and would desert one that it has forgotten for a moment.
func (m *Machine) mayBackCandidate() bool {
	p := &m.pulse
	if p.heardAt.IsZero() || m.leader != nil || m.election.leader != 0 && m.election.leader != p.from {
		return true
	}
	if m.now.Sub(p.heardAt) < p.silence()/2 {
		return false
	}
	_ = m.log.ForgetLeader() // It does not fail.
	if later := m.now.Add(p.silence() / 2); !p.campaignAt.IsZero() && p.campaignAt.Before(later) {
		p.campaignAt = later
	}
	return true
}
