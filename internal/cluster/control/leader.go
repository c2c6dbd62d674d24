package control

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/heirmq/heirmq/internal/cluster/controller"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// A leader is what a node keeps in memory while it leads: the others' reports, and their leases.
type leader struct {
	since time.Time
	// horizon is a time after which no earlier leader has begun a lease. It is since, until a
	// majority of the electorate, which are the voters of that time, has said better.
	horizon    time.Time
	electorate []metadata.NodeID
	helped     map[metadata.NodeID]time.Time
	// forgiven is when the leader itself was last out of touch. No silence before it counts.
	forgiven time.Time

	heard     map[metadata.NodeID]*heard
	undecided bool

	// A lease is granted only after a majority has confirmed that this node still leads, by a
	// read that began after the request came. asking wait for the next read.
	asking  map[metadata.NodeID]asking
	readDue bool
	reads   []read
	lastID  uint64
}

// heard is a node's latest request.
type heard struct {
	Request
	run, basis uint64
	at         time.Time
}

type asking struct {
	run   uint64
	asked time.Duration
}

type read struct {
	id     uint64
	began  time.Time
	asking map[metadata.NodeID]asking
}

func (m *Machine) newLeader() *leader {
	return &leader{
		since: m.now, horizon: m.now, electorate: m.state().Voters(), helped: map[metadata.NodeID]time.Time{},
		heard: map[metadata.NodeID]*heard{}, asking: map[metadata.NodeID]asking{}, undecided: true,
	}
}

func (m *Machine) stamp() Stamp {
	return Stamp{Run: m.run, Term: m.election.term, At: m.now.Sub(m.started)}
}

func (m *Machine) onRequest(message Message) {
	l, r, now := m.leader, message.Request, m.stamp()
	answer := &Answer{Run: message.Run, Stamp: now}
	last := l.heard[message.From]
	if r.Echo.Run != now.Run || r.Echo.Term != now.Term || now.At-r.Echo.At > r.Report.Settings.Lease {
		m.send(Message{To: message.From, Answer: answer})
		return
	}
	if answer.Over = wasRemoved(m.state(), message.From, r); answer.Over {
		delete(l.heard, message.From)
		m.send(Message{To: message.From, Answer: answer})
		return
	}
	if last != nil && (message.Basis < last.basis || message.Run == last.run && r.Seq <= last.Seq) {
		return
	}
	if last == nil || message.Run != last.run || r.Revision != last.Revision || r.Server != last.Server || r.Index != last.Index && !m.state().HasAllVoters() {
		l.undecided = true
	}
	l.heard[message.From] = &heard{Request: *r, run: message.Run, basis: message.Basis, at: m.now}
	l.noteQuiet(message.From, m.now.Add(-r.Quiet))

	if n := m.state().Node(message.From); m.settled() && (n == nil || n.Run != message.Run) {
		if refusal := controller.Refusal(m.state(), message.From, &r.Report); refusal != nil {
			delete(l.heard, message.From) // or it could be admitted after it has given up
			answer.Refusal = refusal.Error()
			m.send(Message{To: message.From, Answer: answer})
			return
		}
	}
	l.asking[message.From] = asking{run: message.Run, asked: r.Asked}
	l.readDue = l.readDue || r.Urgent
}

// wasRemoved reports whether a request is from a run that was listed, of a node that no longer is.
func wasRemoved(state *metadata.State, id metadata.NodeID, r *Request) bool {
	if n := state.Node(id); n != nil && !n.Gone || r.Index >= state.Index {
		return false
	}
	return r.Admitted && !r.Report.Leaving || r.Report.Settings.Volatile && state.Shard(r.Report.Home) != nil
}

// noteQuiet moves the horizon back. Each lease of an earlier leader was confirmed by a majority,
// so any majority has a node that helped after that lease began.
func (l *leader) noteQuiet(id metadata.NodeID, helped time.Time) {
	if earlier, known := l.helped[id]; !slices.Contains(l.electorate, id) || known && earlier.Before(helped) {
		return
	}
	l.helped[id] = helped
	if times, majority := slices.SortedFunc(maps.Values(l.helped), time.Time.Compare), len(l.electorate)/2+1; len(times) >= majority {
		l.horizon = slices.MinFunc([]time.Time{l.since, times[majority-1]}, time.Time.Compare)
	}
}

// expired reports whether a node's lease has certainly ended, and it has had a fair chance to renew it.
func (l *leader) expired(n *metadata.Node, now time.Time) bool {
	began := l.horizon
	if h := l.heard[n.ID]; h != nil {
		began = h.at
	} else if l.since.Sub(l.horizon) > n.Lease { // Nobody could renew for so long, so Redis was away.
		began = l.since
	}
	return now.Sub(began) > n.Lease && now.Sub(l.forgiven) > n.Lease && now.Sub(l.since) > n.Lease/4
}

// settled reports whether the leader has applied its whole log.
func (m *Machine) settled() bool {
	return !m.log.HasReady() && m.state().Index == m.log.lastIndex()
}

// lead does the leader's next step, and reports whether there was one.
func (m *Machine) lead() bool {
	l := m.leader
	if l == nil {
		return false
	}
	if m.now.Sub(m.discovery.rolledAt) > m.report.Settings.Lease/2 {
		l.forgiven = m.now
	}
	if l.readDue && len(l.asking) > 0 {
		l.lastID++
		l.reads = append(l.reads[max(len(l.reads)-maxPending, 0):], read{id: l.lastID, began: m.now, asking: l.asking})
		l.readDue, l.asking = false, map[metadata.NodeID]asking{}
		m.log.ReadIndex(binary.BigEndian.AppendUint64(nil, l.lastID))
		return true
	}
	if !l.undecided || !m.settled() {
		return false
	}
	l.undecided = false
	state, in := m.state(), m.input()
	if heir := successor(state, &in); heir != 0 && m.log.BasicStatus().LeadTransferee == 0 {
		m.log.TransferLeader(uint64(heir))
		return true
	}
	change, differs := state.Diff(controller.Decide(state, in))
	if differs {
		change.Header.Stamp = m.random.Uint64()
		_ = m.log.propose(change) // It is dropped only while the lead is being handed over.
	}
	return differs
}

func (m *Machine) input() controller.Input {
	l, state := m.leader, m.state()
	in := controller.Input{
		Leader: m.saved.ID, Heard: map[metadata.NodeID]controller.Heard{}, Expired: map[metadata.NodeID]bool{},
		Micros: m.discovery.roll.Micros, Server: m.discovery.roll.Server,
	}
	for id, h := range l.heard {
		if m.now.Sub(h.at) <= h.Report.Settings.Lease {
			in.Heard[id] = controller.Heard{Report: h.Report, Run: h.run, Basis: h.basis, Server: h.Server, CaughtUp: h.Index == state.Index}
		} else if state.Node(id) == nil {
			delete(l.heard, id)
		}
	}
	for i := range state.Nodes {
		in.Expired[state.Nodes[i].ID] = l.expired(&state.Nodes[i], m.now)
	}
	return in
}

// successor returns the longest-standing voter if the leader should hand over, or 0. It does so
// once its own run has ended in the log, or if it has no disk and another voter has one.
func successor(state *metadata.State, in *controller.Input) (heir metadata.NodeID) {
	self := state.Node(in.Leader)
	left := self.Gone || !self.Running && in.Heard[self.ID].Leaving
	since := uint64(math.MaxUint64)
	for _, n := range state.Nodes {
		if _, heard := in.Heard[n.ID]; !n.Voter || !n.Running || !heard || n.ID == self.ID || !left && (!self.Volatile || n.Volatile) {
			continue
		}
		if home := state.HomeOf(n.ID); home != nil && home.Phase == metadata.Up && home.Changed < since {
			heir, since = n.ID, home.Changed
		}
		heir = cmp.Or(heir, n.ID)
	}
	return heir
}

// grant answers the requests for which a majority has confirmed the leader.
func (m *Machine) grant(confirmed []raft.ReadState) {
	for _, c := range confirmed {
		l := m.leader
		if l == nil {
			return
		}
		at := slices.IndexFunc(l.reads, func(r read) bool { return r.id == binary.BigEndian.Uint64(c.RequestCtx) })
		if at < 0 {
			continue
		}
		r := l.reads[at]
		l.reads, m.election.helped = l.reads[at+1:], r.began
		for _, id := range slices.Sorted(maps.Keys(r.asking)) {
			grant := &Grant{Asked: r.asking[id].asked, Index: m.log.lastIndex()}
			m.send(Message{To: id, Answer: &Answer{Run: r.asking[id].run, Stamp: m.stamp(), Grant: grant}})
		}
	}
}
