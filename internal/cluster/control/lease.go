package control

import (
	"fmt"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

const (
	// A node ends its lease early by 1/driftMargin of it, since clocks run at different rates.
	driftMargin = 20
	// maxPending bounds the grants that wait for the log.
	maxPending = 8
)

// A lease is a node's side of its dealings with the leader.
type lease struct {
	// due is set when a request is to be sent.
	due  bool
	seq  uint64
	echo Stamp
	// pending are the grants for which the node has yet to catch up with the log.
	pending []Grant
	ends    time.Time
}

// request sends the node's report if that is due, and reports whether it did.
func (m *Machine) request() bool {
	m.redeem()
	to := m.findLeader()
	if !m.lease.due || to == 0 {
		return false
	}
	m.lease.due = false
	m.lease.seq++
	request := &Request{
		Report: m.fullReport(), Seq: m.lease.seq, Revision: m.revision, Asked: m.now.Sub(m.started), Echo: m.lease.echo,
		Quiet: m.now.Sub(m.election.helpedEarlier), Urgent: m.lease.ends.Sub(m.now) < m.report.Settings.Lease/2, Server: m.discovery.roll.Server,
		Admitted: m.admitted,
	}
	if m.lease.echo.Term != m.election.term { // This node may yet be helping an earlier leader.
		request.Quiet = 0
	}
	if state := m.state(); state != nil {
		request.Index = state.Index
	}
	m.send(Message{To: to, Request: request})
	return true
}

// fullReport adds what the control file knows.
func (m *Machine) fullReport() metadata.Report {
	report := m.report
	report.Settings.Protocol = Protocol
	report.Stopped, report.Returning = m.saved.Stopped, report.Home != 0 && report.Home == m.saved.Home
	if m.now.Sub(m.started) > returnLeases*report.Settings.Lease {
		report.Witnessed = m.witness.run
	}
	switch {
	case m.admitted:
		report.Imports = nil
	case m.saved.Imports != nil:
		report.Imports = m.saved.Imports
	case m.saved.Home != 0: // The folder's own record of members has been imported, or is of this cluster.
		report.Imports = nil
	}
	return report
}

// findLeader asks Raft, or else Redis: the leader does not speak to a node that it has yet to admit.
func (m *Machine) findLeader() (leader metadata.NodeID) {
	if m.election.leader != 0 {
		return m.election.leader
	}
	var best *Listed
	for other := range m.others() {
		if other.Leads == 0 || !other.present() || m.saved.Cluster.ID != 0 && other.Cluster != m.saved.Cluster {
			continue
		}
		if best == nil || other.Cluster == best.Cluster && other.Leads > best.Leads || other.Cluster.Supersedes(best.Cluster) || other.Cluster.OlderThan(best.Cluster) {
			best, leader = other, other.ID
		}
	}
	return leader
}

func (m *Machine) onAnswer(answer *Answer) {
	l := &m.lease
	newLeader := answer.Stamp.Run != l.echo.Run || answer.Stamp.Term != l.echo.Term
	if newLeader || answer.Stamp.At > l.echo.At {
		l.echo = answer.Stamp
		l.due = l.due || answer.Grant == nil
	}
	if answer.Over {
		m.end(errDeclaredDown)
	}
	if answer.Refusal != "" && !m.admitted {
		m.end(fmt.Errorf("%w: %s", ErrRefused, answer.Refusal))
	}
	if answer.Grant != nil {
		if len(l.pending) == maxPending {
			l.pending = l.pending[:maxPending-1]
		}
		l.pending = append(l.pending, *answer.Grant)
	}
}

// redeem extends the lease by the grants that the node has caught up with. Whatever the leader
// had decided about the node before a grant, it has applied by then.
func (m *Machine) redeem() {
	state := m.state()
	if state == nil {
		return
	}
	length := m.report.Settings.Lease - m.report.Settings.Lease/driftMargin
	m.lease.pending = slices.DeleteFunc(m.lease.pending, func(g Grant) bool {
		caughtUp := state.Index >= g.Index
		if ends := m.started.Add(g.Asked + length); caughtUp && m.running() && ends.After(m.lease.ends) {
			m.lease.ends = ends
		}
		return caughtUp
	})
}

// running reports whether the log lists this run as running.
func (m *Machine) running() bool {
	if m.state() == nil {
		return false
	}
	self := m.state().Node(m.saved.ID)
	return self != nil && self.Run == m.run && self.Running
}
