package control

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// A Status is what a run shows to the rest of its process.
type Status struct {
	ID  metadata.NodeID
	Run uint64
	// State is the latest that the node has had, or nil. Admitted says that it lists this run.
	State    *metadata.State
	Admitted bool
	// LeaseEnds is counted from before the request was sent, so the lease ends here before
	// the leader can declare the node down.
	LeaseEnds time.Time
	// Leader is 0 while none is known.
	Leader metadata.NodeID
	// Waiting says why the node has no lease, and what an operator can do; nil if it has one.
	Waiting error
	// Absent names the nodes that the log lists as running, and Redis does not. Until their
	// leases have ended no shard comes up.
	Absent []string
	// Left is set once a node that is leaving can stop without troubling the others.
	Left bool
	// Ended is why the run is over, and matches ErrRestart or ErrRefused.
	Ended error
	// Bytes has the size of each shard, as its node last gave it.
	Bytes map[uint32]int64
}

// ErrBlocked is matched by a wait for other nodes to start, or for an operator.
var ErrBlocked = errors.New("waiting")

var (
	errStalled   = errors.New("a write to this node's disk is overdue, or it cannot read its inbox in Redis, so it has given up its lease")
	errNoRedis   = errors.New("waiting for an answer from Redis")
	errRival     = errors.New("waiting for an earlier lease to end before joining the cluster")
	errListening = errors.New("listening for a running cluster before founding one")
	errElection  = errors.New("waiting for the nodes to elect a leader")
	errNoLease   = errors.New("waiting for a lease from the leader")

	errNoElection = fmt.Errorf("%w for a leader, which the running nodes have long failed to elect; start every node, and if that "+
		"does not help, run \"heirmq cluster recover\"", ErrBlocked)
)

// Status describes the run after the last Flush.
func (m *Machine) Status() Status {
	s := Status{
		ID: m.saved.ID, Run: m.run, State: m.saved.State, Admitted: m.admitted, Leader: m.election.leader, Ended: m.ended,
	}
	m.summarize()
	s.Absent, s.Bytes = m.summary.absent, m.summary.bytes
	if m.ended == nil && !m.stalled && !m.report.Leaving {
		s.LeaseEnds = m.lease.ends
	}
	if !m.now.Before(s.LeaseEnds) {
		s.Waiting = m.waiting()
	}
	s.Left = m.report.Leaving && m.hasLeft()
	return s
}

// A summary is the part of a Status that takes a visit to every node. It is kept until there is
// a new roll or a new state.
type summary struct {
	state  *metadata.State
	absent []string
	bytes  map[uint32]int64
}

func (m *Machine) summarize() {
	s := &m.summary
	if s.bytes == nil || s.state != m.state() {
		s.state, s.absent = m.state(), m.absent()
	}
	if s.bytes != nil {
		return
	}
	s.bytes = map[uint32]int64{}
	for i := range m.discovery.roll.Nodes {
		if listed := &m.discovery.roll.Nodes[i]; listed.present() {
			maps.Copy(s.bytes, listed.Bytes)
		}
	}
}

// hasLeft reports whether the log has ended the run, and the others can do without its lead and its vote.
func (m *Machine) hasLeft() bool {
	state := m.state()
	if !m.admitted || m.ended != nil || m.stalled || state == nil {
		return true
	}
	self, othersRun := state.Node(m.saved.ID), slices.ContainsFunc(state.Nodes, func(n metadata.Node) bool { return n.Running && !n.Volatile })
	switch {
	case self == nil:
		return true
	case self.Gone && self.Voter: // Its vote may be needed to take it out.
		return false
	case self.Voter && !m.hasMajority():
		return true
	case self.Running:
		return false
	}
	return !othersRun || m.leader == nil && m.election.leader != 0 && (len(state.Nodes) != 2 || !self.Voter)
}

func (m *Machine) waiting() error {
	d := &m.discovery
	switch {
	case m.ended != nil:
		return m.ended
	case m.stalled:
		return errStalled
	case m.now.Sub(d.rolledAt) > m.report.Settings.Lease:
		return errNoRedis
	case !d.cleared || len(d.rivals) > 0:
		return errRival
	case m.findLeader() != 0 && !m.admitted && len(m.summary.absent) > 0:
		return WaitingForLeases(m.summary.absent)
	case m.findLeader() != 0:
		return errNoLease
	case m.state() != nil && !m.hasMajority():
		return m.withoutMajority()
	case m.state() != nil && !m.mayElect():
		return errNoElection
	case m.state() != nil:
		return errElection
	}
	remnants := m.remnants()
	if len(remnants) > 0 || m.saved.Cluster.ID != 0 {
		if m.now.Sub(d.steadySince) < m.report.Settings.Lease {
			return errElection
		}
		return fmt.Errorf("%w to be admitted by the cluster of %s, which has no leader; start its nodes, or if most are gone for good, "+
			"run \"heirmq cluster recover\"", ErrBlocked, Nodes(remnants))
	}
	if present := m.countPresent(); present < m.expect {
		return fmt.Errorf("%w for more nodes to found a cluster: %d of the %d of expect-nodes are running; start the others", ErrBlocked, present, m.expect)
	}
	return errListening
}

func (m *Machine) absent() (names []string) {
	if state := m.state(); state != nil {
		for _, n := range state.Nodes {
			if n.Running && !m.isPresent(n.ID) {
				names = append(names, n.Name)
			}
		}
	}
	slices.Sort(names)
	return names
}

// WaitingForLeases is the wait for nodes that are [Status.Absent].
func WaitingForLeases(absent []string) error {
	return fmt.Errorf("%w for %s to start, or to be declared down", ErrBlocked, Nodes(absent))
}

func (m *Machine) withoutMajority() error {
	state := m.state()
	var absent []string
	for _, id := range state.Voters() {
		if !m.isPresent(id) {
			absent = append(absent, state.Node(id).Name)
		}
	}
	slices.Sort(absent)
	why := ""
	if len(state.Voters()) == 2 && state.Node(m.saved.ID) != nil && state.Node(m.saved.ID).Voter {
		if round, roll := m.tieBreaker().Round, &m.discovery.roll; round != 0 && roll.Round < round {
			return errors.New("waiting for Redis to break the tie between two nodes")
		}
		why = ", and this Redis server cannot break the tie, since the two nodes have not both recorded it"
	}
	if len(state.Voters()) == 1 {
		return fmt.Errorf("%w for %s, which has gone on alone and has the only vote; start it on its own data folder, or if that is gone for good, "+
			"run \"heirmq cluster recover\"", ErrBlocked, Nodes(absent))
	}
	return fmt.Errorf("%w for a majority of the %d voting nodes, with no sign of %s%s; start enough of them on their own data folders, "+
		"or if those are gone for good, run \"heirmq cluster recover\"", ErrBlocked, len(state.Voters()), Nodes(absent), why)
}

// Nodes puts names in a sentence.
func Nodes(names []string) string {
	switch len(names) {
	case 0:
		return "other nodes"
	case 1:
		return "node " + names[0]
	}
	return "nodes " + strings.Join(names[:len(names)-1], ", ") + " and " + names[len(names)-1]
}
