package control

import (
	"fmt"
	"iter"
	"slices"
	"sort"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/controller"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

const (
	// maxListening bounds how long a new node listens before it founds a cluster. Running nodes
	// write their presence several times within it, however long their lease.
	maxListening = 3 * time.Second
	// eagerPoll is how often a node polls during that time, until it is admitted.
	eagerPoll = 50 * time.Millisecond
	// forgetLeases is for how many leases the presence of a node that is no member stays.
	forgetLeases = 10
	// listedPerPoll is how many nodes' presence a learner reads for each poll, on average.
	listedPerPoll = 2
)

var errGivenUp = fmt.Errorf("%w: a recovery has given up this node, and the cluster has gone on without its data; "+
	"move its data folder away, and start with an empty one", ErrRefused)

// A discovery is what a node has learned from the others' presence in Redis.
type discovery struct {
	// due is set when Redis is to be polled.
	due      bool
	beat     uint64
	nextLook time.Time
	// cleared is set once no other process seems to run on the node's folder, or a copy of it.
	// Until then the node only listens.
	cleared bool

	roll     Roll
	rolledAt time.Time
	// briefs counts the brief rolls since the last whole one, which stays in roll.
	briefs int
	// steadySince is when the node's unbroken contact with one Redis server began.
	steadySince time.Time
	// ledAt is when the node last knew of a leader.
	ledAt time.Time
	// rivals has the first beat that was seen of each run that has this node's id or name.
	rivals map[uint64]uint64

	founding bool
	// order is an operator's request for a recovery, which lapses at recoverUntil.
	order        RecoveryOrder
	recoverUntil time.Time
}

// others lists the presence of every other run.
func (m *Machine) others() iter.Seq[*Listed] {
	return func(yield func(*Listed) bool) {
		for i := range m.discovery.roll.Nodes {
			if other := &m.discovery.roll.Nodes[i]; other.Run != m.run && !yield(other) {
				return
			}
		}
	}
}

func (m *Machine) listed(id metadata.NodeID) *Listed {
	nodes := m.discovery.roll.Nodes
	at := sort.Search(len(nodes), func(i int) bool { return nodes[i].ID >= id })
	if at == len(nodes) || nodes[at].ID != id || nodes[at].Run == m.run {
		return nil
	}
	return &nodes[at]
}

// isOurs reports whether a node is in the same cluster as this one, or may join it.
func (m *Machine) isOurs(other *Listed) bool {
	return other.Cluster.ID == 0 || m.saved.Cluster.ID == 0 || other.Cluster.ID == m.saved.Cluster.ID
}

func (m *Machine) isPresent(id metadata.NodeID) bool {
	other := m.listed(id)
	return id == m.saved.ID || other != nil && other.present() && m.isOurs(other)
}

func (m *Machine) presence() *Presence {
	d, settings := &m.discovery, &m.report.Settings
	d.beat++
	p := &Presence{
		ID: m.saved.ID, Name: settings.Name, Run: m.run, Beat: d.beat, Lease: settings.Lease, Writes: m.saved.Writes, Volatile: settings.Volatile,
		Cluster: m.saved.Cluster, Admitted: m.admitted, LastTerm: m.log.lastTerm(), LastIndex: m.log.lastIndex(),
		Founding: d.founding, Marks: m.report.Marks, Folder: m.witness.folder, Server: d.roll.Server, Bytes: map[uint32]int64{},
	}
	if state := m.saved.State; state != nil {
		p.StateGeneration, p.StateIndex = state.Cluster.Generation, state.Index
	}
	if state := m.state(); state != nil {
		p.GivenUp = state.GivenUp
	}
	if m.now.Before(d.recoverUntil) {
		p.Recover = d.order
	}
	if m.leader != nil {
		p.Leads = m.election.term
	}
	for _, s := range m.report.Shards {
		p.Bytes[s.Shard] = s.Bytes
	}
	return p
}

func (m *Machine) poll() *Poll {
	if m.discovery.due = false; !m.discovery.cleared {
		return &Poll{}
	}
	poll := &Poll{Presence: m.presence(), Claim: m.claim(), Brief: m.mayPollBriefly()}
	for other := range m.others() {
		if m.leader != nil && m.discovery.briefs == 0 && m.isOurs(other) && m.state().Node(other.ID) == nil && other.Age > forgetLeases*other.Lease {
			poll.Forget = append(poll.Forget, other.ID)
		}
	}
	return poll
}

// mayPollBriefly reports whether the node can do without the others' presence: it is a learner, and
// all is well with it. So a node's polls cost Redis the same however many there are. It still reads
// them all now and then, for the sizes of their shards.
func (m *Machine) mayPollBriefly() bool {
	d := &m.discovery
	if !m.running() || m.report.Leaving || !m.now.Before(m.lease.ends) || d.briefs >= len(d.roll.Nodes)/listedPerPoll ||
		m.election.leader == 0 || m.now.Sub(m.election.helped) > renewTicks*m.TickInterval() {
		return false
	}
	self, home := m.state().Node(m.saved.ID), m.state().HomeOf(m.saved.ID)
	return !self.Voter && (self.VoteOnly || home != nil && home.Phase == metadata.Up)
}

// Rolled takes Redis's answer to a poll.
func (m *Machine) Rolled(now time.Time, roll Roll) {
	if !m.attend(now) {
		return
	}
	d := &m.discovery
	if late := now.Sub(d.rolledAt) > max(m.report.Settings.Lease/2, 2*renewTicks*m.TickInterval()); late || roll.Server != d.roll.Server {
		if d.steadySince = now; late && m.leader != nil {
			m.leader.forgiven = now
		}
	}
	leader := m.findLeader()
	if d.rolledAt = now; leader != 0 {
		d.ledAt = now
	}
	if roll.Brief {
		d.briefs++
		return
	}
	d.roll, d.briefs, m.summary = roll, 0, summary{}
	if m.checkRivals(); !d.cleared {
		return
	}
	for _, step := range []func(){m.followOthers, m.breakTie, m.recoverIfAsked, m.found} {
		if m.ended == nil {
			step()
		}
	}
	m.lease.due = m.lease.due || m.findLeader() != leader
}

// checkRivals refuses the node if another process runs under its name or on a copy of its
// folder. One that has died is waited for, until its presence is too old.
func (m *Machine) checkRivals() {
	d, name := &m.discovery, m.report.Settings.Name
	rivals, cleared := map[uint64]uint64{}, true
	for other := range m.others() {
		twin := other.ID == m.saved.ID
		namesake := other.Name == name && other.Admitted && (m.saved.Cluster.ID == 0 || other.Cluster.ID == m.saved.Cluster.ID)
		if m.admitted || !other.present() || !twin && !namesake {
			continue
		}
		first, known := d.rivals[other.Run]
		if !known {
			first = other.Beat
		}
		rivals[other.Run], cleared = first, cleared && !twin
		// The margin is for a last beat that was on its way when its sender died.
		if other.Beat > first+1 && twin {
			m.end(fmt.Errorf("%w: the data folder is a copy of the one that node %s is running on", ErrRefused, other.Name))
		} else if other.Beat > first+1 {
			m.end(fmt.Errorf("%w: node name %s is in use", ErrRefused, name))
		}
	}
	if d.rivals = rivals; d.cleared || !cleared {
		return
	}
	if last := m.listed(m.saved.ID); last != nil && last.Writes > m.basis {
		m.forgetVotes()
		return
	}
	m.witness.examine(m.listed(m.saved.ID), d.roll.Server)
	d.cleared, d.due, m.nextTick = true, true, m.now
}

// followOthers moves the node to a later generation of its cluster, or to an older cluster of the same name.
func (m *Machine) followOthers() {
	for other := range m.others() {
		switch own := m.saved.Cluster; {
		case own.ID == 0:
		case other.Cluster.Supersedes(own) && slices.Contains(other.GivenUp, m.saved.ID):
			m.saved.GivenUp, m.unsaved = true, true
			m.end(errGivenUp)
			return
		case other.Cluster.Supersedes(own) && other.LastIndex > 0:
			m.enter(other.Cluster)
		case other.Cluster.ID != own.ID && other.Leads != 0 && other.present() && other.Cluster.OlderThan(own):
			if m.saved.State != nil {
				m.saved.Imports = append(m.saved.Imports, controller.Exports(m.saved.State)...)
			}
			m.saved.State, m.saved.Home, m.saved.Stopped, m.admitted = nil, 0, 0, false
			m.enter(other.Cluster)
			m.end(fmt.Errorf("%w: it has met an older cluster of the same name, to which it takes its sessions", ErrRestart))
			return
		}
	}
}

// listening is how long a node without a cluster listens for one. If the operator has said how
// many nodes make a new cluster and all those are new too, there is less reason to doubt.
func (m *Machine) listening() time.Duration {
	if m.expect > 1 {
		return renewTicks * m.TickInterval()
	}
	return min(m.report.Settings.Lease, maxListening)
}

// remnants names the nodes with folders that Redis lists as members of some cluster. While
// there is one, running or not, no new cluster is founded.
func (m *Machine) remnants() []string { return m.remnantsWhere(func(*Listed) bool { return true }) }

func (m *Machine) remnantsWhere(chosen func(*Listed) bool) (names []string) {
	for other := range m.others() {
		if other.Cluster.ID != 0 && (other.present() || !other.Volatile) && chosen(other) {
			names = append(names, other.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (m *Machine) countPresent() (count int) {
	names := map[string]bool{m.report.Settings.Name: true}
	for other := range m.others() {
		if other.present() {
			names[other.Name] = true
		}
	}
	return len(names)
}

// found makes a cluster if there is none. A node first says that it is about to, and goes ahead
// only if Redis then shows no other that says the same; of two, the higher id gives way.
func (m *Machine) found() {
	d := &m.discovery
	was := d.founding
	d.founding = m.saved.Cluster.ID == 0 && len(m.remnants()) == 0 && m.countPresent() >= m.expect && m.now.Sub(d.steadySince) >= m.listening()
	alone := true
	for other := range m.others() {
		if other.present() && other.Founding {
			alone, d.founding = false, d.founding && m.saved.ID < other.ID
		}
	}
	said := slices.ContainsFunc(d.roll.Nodes, func(l Listed) bool { return l.Run == m.run && l.Founding })
	if d.due = d.due || d.founding != was; d.founding && said && alone {
		m.foundNow()
	}
}

func (m *Machine) foundNow() {
	m.discovery.founding = false
	m.restartGroup(&metadata.State{Header: metadata.Header{Expect: min(m.expect, m.countPresent()), Cluster: metadata.Cluster{ID: m.newID(), Founded: m.discovery.roll.Micros}}})
}

// restartGroup begins a Raft group from a state, with this node as its only voter. The other
// members get that state as a snapshot, and become voters again through the log.
func (m *Machine) restartGroup(state *metadata.State) {
	state = state.Clone()
	if state.Node(m.saved.ID) == nil {
		state.PutNode(metadata.Node{ID: m.saved.ID, Settings: m.report.Settings})
	}
	for i := range state.Nodes {
		state.Nodes[i].Voter = state.Nodes[i].ID == m.saved.ID
	}
	state.Index, state.Stamp, state.TieBreaker = state.Index+1, m.random.Uint64(), metadata.TieBreaker{}
	m.saved.Cluster, m.saved.State = state.Cluster, state
	m.saved.Log = SavedLog{Term: 1, StateTerm: 1, Commit: state.Index}
	m.reopen()
	_ = m.log.Campaign() // It does not fail.
	m.review()
}
