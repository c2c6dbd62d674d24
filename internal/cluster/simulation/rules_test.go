package simulation

import (
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/control"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// A history is what one cluster's log has committed, through all its generations.
type history struct {
	latest *metadata.State
	stamps map[entryID]uint64
	// electorates are the sets of voters, in order.
	electorates []electorate
	// spoke is when each node last gave Redis a message.
	spoke map[metadata.NodeID]time.Duration
}

type entryID struct {
	cluster metadata.Cluster
	index   uint64
}

type electorate struct {
	voters []metadata.NodeID
	since  time.Duration
}

// A watch is what the checks remember of a process.
type watch struct {
	basis uint64
	// exposed is set while every answer of Redis's has shown that the folder has gone back.
	rolled, exposed bool
	overdue         bool
}

// observeState checks a state that a node has applied and saved.
func (p *process) observeState(state *metadata.State) {
	if state == nil {
		return
	}
	h := p.history[state.Cluster.ID]
	if h == nil {
		h = &history{latest: &metadata.State{Header: state.Header}, stamps: map[entryID]uint64{}, spoke: map[metadata.NodeID]time.Duration{}}
		p.history[state.Cluster.ID] = h
	}
	entry := entryID{state.Cluster, state.Index}
	if stamp, known := h.stamps[entry]; known && stamp != state.Stamp {
		p.fail("rule 7: %s has applied an entry %d that differs from another node's", p.name(), state.Index)
	} else if known {
		return
	}
	h.stamps[entry] = state.Stamp
	before := h.latest
	if state.Cluster == before.Cluster && state.Index < before.Index || before.Cluster.Supersedes(state.Cluster) {
		return
	}
	p.noteState(before, state)
	tieBroken := len(before.Voters()) <= 2 && slices.Contains(p.tieWinners, state.Cluster.By)
	if state.Cluster != before.Cluster && !p.operator.recovering && !tieBroken {
		p.fail("rule 8: %s goes on alone, with neither a tie-break nor a recovery", p.name())
	}
	if voters := state.Voters(); !slices.Equal(voters, before.Voters()) {
		h.electorates = append(h.electorates, electorate{voters, p.now})
	}
	h.latest = state
	p.entries++
	draining := slices.ContainsFunc(state.Nodes, func(n metadata.Node) bool { return n.Draining })
	for i := range state.Shards {
		if shard := &state.Shards[i]; draining && shard.Required == 1 {
			p.ledger.settleForOne(shard.ID)
		}
		p.checkCopies(state, &state.Shards[i])
		p.checkReady(state, &state.Shards[i])
	}
	for _, n := range p.nodes {
		if n.process != nil {
			n.process.checkLease()
		}
	}
}

func (p *process) observeStatus(before *control.Status) {
	if ended := p.status.Ended; ended != nil && strings.Contains(ended.Error(), "has gone back") {
		if p.disowned = before.ID; !p.everPutBack {
			p.fail("%s takes its folder to have gone back, and it has not", p.name())
		}
	}
	if p.status.LeaseEnds.After(before.LeaseEnds) && p.leased() {
		p.checkLease()
		p.checkMajority()
		for _, s := range p.shards {
			s.checkServing()
		}
	}
}

// checkLease is rule 1: a node has a lease only while the log lists its run, and it knows that.
func (p *process) checkLease() {
	if !p.leased() {
		return
	}
	if !p.status.Admitted {
		p.fail("rule 1: %s has a lease before it has caught up with the log", p.name())
	}
	if n := p.history[p.status.State.Cluster.ID].latest.Node(p.status.ID); (n == nil || n.Run != p.status.Run || !n.Running) && !p.leaving {
		p.fail("rule 1: %s has a lease, and the log has ended its run", p.name())
	}
}

// checkMajority is rule 8: most voters have taken part since a lease began.
func (p *process) checkMajority() {
	h := p.history[p.status.State.Cluster.ID]
	began := p.now + p.until(p.status.LeaseEnds) - p.settings.Lease
	for _, e := range slices.Backward(h.electorates) {
		count := 0
		for _, id := range e.voters {
			if h.spoke[id] >= began || id == p.status.ID {
				count++
			}
		}
		if 2*count > len(e.voters) {
			return
		}
		if e.since < began-p.lease {
			break
		}
	}
	p.fail("rule 8: %s has a lease from a minority", p.name())
}

// checkServing is the promise, and that a shard has one owner.
func (s *incarnation) checkServing() {
	if !s.serving() {
		return
	}
	if missing := s.ledger.owned[s.shard].minus(s.store.records); !missing.empty() {
		s.fail("the promise: %s serves shard %d without the records %v", s.name(), s.shard, slices.Collect(missing.all()))
	}
	for _, n := range s.nodes {
		if n.process == nil {
			continue
		}
		for _, other := range n.process.shards {
			// One that has asked to end has stopped serving by itself.
			if other != s && other.shard == s.shard && other.serving() && other.wants != metadata.Removed {
				s.fail("rule 3: both %s and %s serve shard %d", s.name(), n.name(), s.shard)
			}
		}
	}
}

// acknowledge is rule 2: the record is on as many disks as the settings ask for.
func (s *incarnation) acknowledge(record int, since mark) {
	wanted := max(s.listed.Required, s.minCopies, 1)
	if s.minCopies == 0 && s.backups > 0 && s.countSettled() > 2 {
		wanted = 2
	}
	s.ledger.promise(record, s.shard, wanted, since)
	if disks := s.countDisks(record); disks+s.ledger.losses-since.losses < s.ledger.placed[record] {
		s.fail("rule 2: shard %d acknowledges record %d on %d disks, and not %d", s.shard, record, disks, wanted)
	}
	s.note("shard %d acknowledges record %d with %d copies", s.shard, record, wanted)
	latest := s.history[s.view.Cluster.ID].latest
	s.checkCopies(latest, latest.Shard(s.shard))
}

// countSettled counts the members that hold data and have served.
func (p *process) countSettled() (count int) {
	for i := range p.view.Nodes {
		if n := &p.view.Nodes[i]; n.Served && n.HoldsData() {
			count++
		}
	}
	return count
}

func (w *world) countDisks(record int) (count int) {
	for _, n := range w.nodes {
		if n.disk.holds().has(record) {
			count++
		}
	}
	return count
}

// checkCopies is rules 2 and 3: a copy that may take over has all that was acknowledged.
func (w *world) checkCopies(state *metadata.State, shard *metadata.Shard) {
	for _, c := range shard.Copies {
		n := w.withID(c.Node)
		if !c.Complete() || shard.Compare || n == nil || n.putBack || n.disk.saved.Cluster.ID != state.Cluster.ID {
			continue
		}
		if missing := w.ledger.owned[shard.ID].minus(n.disk.files[fileName{shard.ID, c.Name}].records); !missing.empty() {
			rule := 2
			if c.Node == shard.Node && c.Name == shard.Source {
				rule = 3
			}
			w.fail("rule %d: the %s copy of shard %d on %s lacks the records %v", rule, c.Status, shard.ID, n.name(), slices.Collect(missing.all()))
		}
	}
}

// checkDeletion is rule 4: what a deleted copy held is on as many disks as it should be.
func (p *process) checkDeletion(deleted records) {
	var held []records
	for _, n := range p.nodes {
		held = append(held, n.disk.holds())
	}
	for record := range deleted.within(p.ledger.promised).all() {
		disks := 0
		for _, all := range held {
			if all.has(record) {
				disks++
			}
		}
		if wanted := p.ledger.placed[record]; disks == 0 || disks+p.ledger.lost < wanted {
			p.fail("rule 4: %s has deleted a copy, and record %d is left on %d disks, not %d", p.name(), record, disks, wanted)
		}
	}
}

// checkReady is rule 5: a node's shard comes up with its backups, and with the copies that the node is to hold.
func (w *world) checkReady(state *metadata.State, shard *metadata.Shard) {
	if shard.Phase != metadata.Up || shard.Changed != state.Index || shard.Promoted() {
		return
	}
	for _, other := range state.Shards {
		for _, id := range other.Plan {
			inSync := slices.ContainsFunc(other.Copies, func(c metadata.Copy) bool { return c.Node == id && c.Status == metadata.InSync })
			if !inSync && (other.ID == shard.ID || id == shard.Node) {
				w.fail("rule 5: shard %d is up before the copy of shard %d on %s has caught up", shard.ID, other.ID, state.Node(id).Name)
			}
		}
	}
}

// checkOverdue is rule 6: a node whose commit stays overdue loses its lease.
func (s *incarnation) checkOverdue(position uint64) {
	s.after(s.settings.Lease+s.lease/10, func() {
		if s.synced < position && s.overdue && s.leased() {
			s.fail("rule 6: %s keeps its lease while a commit is overdue", s.name())
		}
	})
}

// observeRoll notes whether Redis shows that the folder has gone back.
func (p *process) observeRoll(roll *control.Roll) {
	if !p.rolled || p.exposed {
		p.exposed = slices.ContainsFunc(roll.Nodes, func(l control.Listed) bool { return l.ID == p.machine.ID() && l.Writes > p.basis })
	}
	p.rolled = true
}

// observeMessage is rule 7: a node that is known to have forgotten its votes takes no part under its old id.
func (p *process) observeMessage(message *control.Message) {
	if (p.exposed || message.From == p.disowned) && message.Raft != nil {
		p.fail("rule 7: %s takes part in Raft under its old id, after its folder has gone back", p.name())
	}
	if h := p.history[message.Cluster.ID]; h != nil && p.reaches() != nil {
		h.spoke[message.From] = p.now
	}
}
