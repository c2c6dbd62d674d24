// Package control is one node's part in the control log: Raft, the leases that its leader
// grants, and what Raft leaves open, which is founding a cluster, breaking a tie between two
// nodes, and recovering from the loss of a majority.
//
// A [Machine] has no I/O, clock or goroutine. Its caller passes in events, each with the
// time, and then does what [Machine.Flush] returns. Package cluster does that with Redis and
// a disk, and the simulation with models of them.
package control

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// A run ends with an error that matches one of these.
var (
	// ErrRestart means that the node must start a new run.
	ErrRestart = errors.New("this node must join the cluster anew")
	// ErrRefused will not pass by trying again.
	ErrRefused = errors.New("this node cannot join the cluster")
)

var errDeclaredDown = fmt.Errorf("%w: the cluster has declared it down", ErrRestart)

const (
	ticksPerLease = 12
	maxTick       = 250 * time.Millisecond
	// renewTicks is how often a node reports to the leader, and writes its presence.
	renewTicks = 2
)

// Config starts a Machine.
type Config struct {
	// Saved is from the control file, or zero if there is none.
	Saved  Saved
	Report metadata.Report
	// Folder changes when the machine restarts or the folder is replaced by a copy. It is empty if that cannot be told.
	Folder string
	// Expect is how many nodes must be present for a cluster to be founded.
	Expect int
	// Random gives the ids and the election timeouts.
	Random *rand.Rand
}

// A Machine is one run of one node.
type Machine struct {
	saved  Saved
	expect int
	random *rand.Rand
	log    *raftLog
	// basis is saved.Writes as the run found it.
	run, basis   uint64
	started, now time.Time
	nextTick     time.Time
	ticks        uint64

	report   metadata.Report
	revision uint64
	// stalled is set while the node's disk or its inbox does not work.
	stalled bool
	// admitted is set once the log has listed this run.
	admitted bool
	ended    error

	election  election
	pulse     pulse
	lease     lease
	leader    *leader // nil unless this node leads
	discovery discovery
	witness   witness
	summary   summary
	// writes has the highest count that each other node has shown, and in which run.
	writes map[metadata.NodeID]runWrites

	// heardAt is when another voter last sent this one anything.
	heardAt time.Time

	unsaved bool
	outbox  []Message
	// heartbeats has Raft's latest for each node since the last Flush. ticked says that a tick has caused some.
	heartbeats map[metadata.NodeID]*raftpb.Message
	ticked     bool
}

type runWrites struct{ run, writes uint64 }

// Output is what the caller must do, in this order, before it passes in another event.
type Output struct {
	// Save, unless nil, replaces the control file. If that fails, the run is over.
	Save *Saved
	Send []Message
	// Poll, unless nil, is for Redis. Its answer goes to [Machine.Rolled].
	Poll *Poll
}

// New starts a run.
func New(now time.Time, config Config) (m *Machine, err error) {
	m = &Machine{
		saved: config.Saved, expect: config.Expect, random: config.Random, basis: config.Saved.Writes, report: config.Report,
		started: now, now: now, nextTick: now, unsaved: true, writes: map[metadata.NodeID]runWrites{},
		heartbeats: map[metadata.NodeID]*raftpb.Message{},
	}
	if m.run = m.newID(); m.saved.ID == 0 {
		// A basis of 0 is for a member that the log lists before it has had a run.
		m.saved.ID, m.saved.Writes, m.basis = metadata.NodeID(m.newID()), 1, 1
	}
	m.witness = newWitness(&config)
	m.election.helped, m.election.helpedEarlier = now, now
	if m.log, err = openLog(&m.saved); err != nil {
		return nil, fmt.Errorf("the control file is damaged: %w", err)
	}
	if m.saved.GivenUp {
		m.end(errGivenUp)
	}
	return m, nil
}

// newID is never 0, nor one of the highest numbers, which Raft reserves.
func (m *Machine) newID() uint64 { return 1 + m.random.Uint64()>>1 }

// ID is the node's.
func (m *Machine) ID() metadata.NodeID { return m.saved.ID }

// TickInterval is how often Tick is due. It follows the shortest lease in the cluster.
func (m *Machine) TickInterval() time.Duration {
	shortest := m.report.Settings.Lease
	if state := m.state(); state != nil {
		for i := range state.Nodes {
			shortest = min(shortest, state.Nodes[i].Lease)
		}
	}
	return min(shortest/ticksPerLease, maxTick)
}

// state is nil until the node has had a snapshot of its Raft group.
func (m *Machine) state() *metadata.State { return m.log.storage.state }

// attend notes the time of an event, and reports whether the node takes part. One that is
// stalled is as silent as one that has died, so its lease ends and its shards are taken over.
func (m *Machine) attend(now time.Time) bool {
	m.now = now
	return m.ended == nil && !m.stalled
}

// Tick passes the time. It may be called early, and returns when it is due next.
func (m *Machine) Tick(now time.Time) (next time.Time) {
	attends := m.attend(now)
	if !now.Before(m.nextTick) {
		// A node that was paused renews its lease at once, since it may soon be paused again.
		if now.Sub(m.nextTick) > m.TickInterval() {
			m.ticks = 0
		}
		if m.nextTick = now.Add(m.TickInterval()); attends {
			m.tick()
		}
	}
	if next = m.nextTick; attends && m.discovery.cleared {
		if due := m.tickPulse(); !due.IsZero() && due.Before(next) {
			next = due
		}
	}
	// A node that has just started looks more often for the others, which may be starting too.
	if d := &m.discovery; attends && !m.admitted && now.Sub(m.started) < maxListening {
		if !now.Before(d.nextLook) {
			d.due, d.nextLook = true, now.Add(eagerPoll)
		}
		return slices.MinFunc([]time.Time{next, d.nextLook}, time.Time.Compare)
	}
	return next
}

func (m *Machine) tick() {
	if m.ticks%renewTicks == 0 {
		m.discovery.due, m.lease.due = true, true
	}
	if m.ticks++; m.discovery.cleared {
		m.tickRaft()
	}
}

// SetReport replaces what the node tells the leader. The report must not be changed afterwards.
func (m *Machine) SetReport(now time.Time, report metadata.Report) {
	before := withoutSizes(m.report)
	if m.isBystander() && !m.isAskedBetween(before.Seen, report.Seen) {
		before.Seen = report.Seen
	}
	if m.now = now; !reflect.DeepEqual(withoutSizes(report), before) {
		m.revision++
		m.lease.due = true
	}
	m.report = report
}

// isBystander reports whether the leader can wait for the next regular report to learn that the
// node has a new state. Otherwise each entry would bring it a report from every node.
func (m *Machine) isBystander() bool {
	return m.admitted && m.running() && !m.state().Node(m.saved.ID).Voter && m.state().HasAllVoters()
}

// isAskedBetween reports whether the start of a shard may be waiting for the node to have seen one
// of the entries after an index, up to another.
func (m *Machine) isAskedBetween(after, upTo uint64) bool {
	return after != upTo && (after == 0 || slices.ContainsFunc(m.state().Shards, func(s metadata.Shard) bool {
		return s.Phase == metadata.Down && after < s.Changed && (s.Compare || len(s.Candidates()) == 0 ||
			slices.ContainsFunc(s.Copies, func(c metadata.Copy) bool { return c.Node == m.saved.ID }))
	}))
}

// withoutSizes leaves out what is not worth a report of its own.
func withoutSizes(report metadata.Report) metadata.Report {
	shards := report.Shards
	report.Shards, report.Marks = nil, nil
	for _, s := range shards {
		s.Bytes = 0
		report.Shards = append(report.Shards, s)
	}
	return report
}

// SetStalled says whether a write to the node's disk is overdue, or it cannot read its inbox.
func (m *Machine) SetStalled(stalled bool) { m.stalled = stalled }

// Receive takes a message from another node.
func (m *Machine) Receive(now time.Time, message Message) {
	if !m.attend(now) || !m.discovery.cleared || message.To != m.saved.ID {
		return
	}
	if message.Forgot == m.run {
		m.forgetVotes()
		return
	}
	if seen := m.writes[message.From]; message.Run != seen.run && message.Basis < seen.writes {
		// It is an old message, and then that run is not there to hear this, or its folder has gone back.
		m.send(Message{To: message.From, Forgot: message.Run})
		return
	} else if message.Run != seen.run || message.Writes > seen.writes {
		m.writes[message.From] = runWrites{message.Run, message.Writes}
	}
	if state := m.state(); state != nil && state.Node(message.From) != nil && state.Node(message.From).Voter {
		m.heardAt = now
	}
	m.pulse.hear(now, message.From)
	m.dispatch(message)
}

func (m *Machine) dispatch(message Message) {
	if m.saved.Cluster.ID == 0 && message.Raft != nil { // A leader has admitted this node.
		m.enter(message.Cluster)
	}
	same := message.Cluster == m.saved.Cluster
	switch {
	case message.Cluster.Supersedes(m.saved.Cluster):
		m.discovery.due = true
	case message.Raft != nil && same:
		m.step(message)
	case message.Pulse != 0 && same:
		m.onPulse(message.From, message.Pulse)
	case message.Request != nil && m.leader != nil && (same || message.Cluster.ID == 0):
		m.onRequest(message)
	case message.Answer != nil && message.Answer.Run == m.run && (same || m.saved.Cluster.ID == 0):
		m.onAnswer(message.Answer)
	}
}

func (m *Machine) step(envelope Message) {
	message := &raftpb.Message{}
	if proto.Unmarshal(envelope.Raft, message) != nil {
		return
	}
	switch last := m.log.lastIndex(); {
	case message.GetType() == raftpb.MsgHeartbeat && message.GetCommit() > last: // This node once had that entry.
		m.forgetVotes()
		return
	case message.GetType() == raftpb.MsgAppResp && !message.GetReject() && message.GetIndex() > last && message.GetTerm() == m.election.term && m.leader != nil:
		// It has committed entries that this leader lacks, so a majority had forgotten them.
		m.send(Message{To: envelope.From, Forgot: envelope.Run})
		return
	case message.GetType() == raftpb.MsgPreVote && !m.mayBackCandidate():
		return
	}
	_ = m.log.Step(message) // It fails only for a sender that is no longer a member.
	m.observe(message)
}

func (m *Machine) send(message Message) {
	message.From, message.Cluster, message.Run, message.Basis = m.saved.ID, m.saved.Cluster, m.run, m.basis
	if message.To == m.saved.ID {
		m.dispatch(message)
	} else {
		m.outbox = append(m.outbox, message)
	}
}

// Flush does all that the events so far have made possible.
func (m *Machine) Flush() (out Output) {
	for m.ended == nil && !m.stalled && m.discovery.cleared && m.work() {
		continue
	}
	if m.sendHeartbeats(); m.unsaved {
		out.Save = m.save()
	}
	if m.ended != nil {
		m.outbox = nil
		return out
	}
	for i := range m.outbox {
		m.outbox[i].Writes = m.saved.Writes
	}
	out.Send, m.outbox = m.outbox, nil
	if m.discovery.due && !m.stalled {
		out.Poll = m.poll()
	}
	return out
}

// work does one step, and reports whether there was any to do.
func (m *Machine) work() bool {
	if !m.log.HasReady() {
		return m.request() || m.lead()
	}
	messages, reads, changed, err := m.log.advance()
	if err != nil {
		m.forgetVotes()
		return false
	}
	m.observe(nil)
	for _, message := range messages {
		if to := metadata.NodeID(message.GetTo()); message.GetType() == raftpb.MsgHeartbeat {
			m.heartbeats[to] = message
		} else {
			m.send(Message{To: to, Raft: must(proto.Marshal(message))})
		}
	}
	if changed {
		m.unsaved = true
		m.review()
	}
	m.grant(reads)
	return true
}

// sendHeartbeats sends each node one at most. Raft also sends them to confirm each round of
// leases, in which learners have no say.
func (m *Machine) sendHeartbeats() {
	if len(m.heartbeats) > 0 {
		for _, id := range slices.Sorted(maps.Keys(m.heartbeats)) {
			if n := m.state().Node(id); m.ticked || n != nil && n.Voter {
				m.send(Message{To: id, Raft: must(proto.Marshal(m.heartbeats[id]))})
			}
		}
		clear(m.heartbeats)
	}
	m.ticked = false
}

// review acts on a new state.
func (m *Machine) review() {
	state := m.state()
	if state == nil {
		return
	}
	if m.saved.State, m.lease.due = state, m.lease.due || !m.isBystander(); m.leader != nil {
		m.leader.undecided = true
	}
	switch self := state.Node(m.saved.ID); {
	case self != nil && self.Run != m.run && self.Basis >= m.basis:
		m.forgetVotes()
	case self != nil && self.Run == m.run && self.Running:
		m.discovery.due = m.discovery.due || !m.admitted
		m.admitted, m.saved.Imports = true, nil
		if state.Shard(self.Home) != nil {
			m.saved.Home = self.Home
		}
	case (m.admitted || self != nil && self.Run == m.run) && !m.report.Leaving:
		m.end(errDeclaredDown)
	}
}

func (m *Machine) save() *Saved {
	m.unsaved = false
	m.saved.Writes++
	m.saved.Log = m.log.saved()
	return new(m.saved)
}

// Close ends the run, and returns the last things to save and to tell Redis. Clean says that
// every store has been synced, and will not be written again. The poll may be nil.
func (m *Machine) Close(clean bool) (*Saved, *Poll) {
	if clean && m.admitted {
		m.saved.Stopped = m.run
	}
	saved := m.save()
	if !m.discovery.cleared {
		return saved, nil
	}
	presence := m.presence()
	presence.Left, presence.Leads = true, 0
	return saved, &Poll{Presence: presence}
}

func (m *Machine) end(cause error) {
	if m.ended == nil {
		m.ended, m.leader = cause, nil
	}
}

// enter leaves the node's Raft group for another, of which it has nothing yet.
func (m *Machine) enter(cluster metadata.Cluster) {
	m.saved.Cluster, m.saved.Log = cluster, SavedLog{}
	m.reopen()
}

func (m *Machine) reopen() {
	m.log, m.leader, m.unsaved = must(openLog(&m.saved)), nil, true
	m.election = election{helped: m.election.helped, helpedEarlier: m.election.helped}
	m.lease.pending, m.lease.due, m.discovery.due = nil, true, true
	m.outbox, m.pulse = nil, pulse{delay: m.pulse.delay}
	clear(m.heartbeats)
}

// forgetVotes is for a node whose folder has gone back. It may have voted, and stored entries,
// since the time that the folder is from, so it must never take part under that id again.
func (m *Machine) forgetVotes() {
	m.saved.ID, m.saved.Stopped, m.admitted = metadata.NodeID(m.newID()), 0, false
	m.discovery.cleared = false
	m.enter(m.saved.Cluster)
	m.end(fmt.Errorf("%w: its data folder has gone back to an earlier state, so it comes back as a new member", ErrRestart))
}

// isLeader reports whether Raft has made this node the leader.
func (m *Machine) isLeader() bool { return m.log.BasicStatus().RaftState == raft.StateLeader }
