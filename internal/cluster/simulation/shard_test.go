package simulation

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/cluster/replication"
)

type incarnationID struct {
	shard  uint32
	number uint64
}

// An incarnation is one start of a shard, in the process that runs it.
type incarnation struct {
	incarnationID
	*process
	store   *openStore
	primary *replication.Primary
	// promotion is nil for a node's own shard.
	promotion *replication.Promotion[*openStore]
	// listed is the shard as the log last had it.
	listed *metadata.Shard
	wants  metadata.Phase
	over   bool

	pipes []*pipe
	// synced is the position that is on the node's disk. writing is set while more is on its way there.
	synced  uint64
	writing bool
	// unconfirmed are the commits for which somebody waits.
	unconfirmed []awaitedCommit
	confirmDue  bool

	// begun is set once the first commit is confirmed. met are the shards that it has caught up with.
	begun bool
	met   []incarnationID
	// movingTo, unless nil, has been given the records. No more are taken once sealed is set,
	// and they have been deleted once emptied is.
	movingTo        *incarnation
	sealed, emptied bool
}

type awaitedCommit struct {
	position uint64
	done     func()
}

func (p *process) run(shard *metadata.Shard, store *openStore, promotion *replication.Promotion[*openStore]) {
	s := &incarnation{
		incarnationID: incarnationID{shard.ID, shard.Incarnation}, process: p, store: store, promotion: promotion, listed: shard,
		primary: replication.NewPrimary(&store.log, p.settings.Lease), wants: metadata.Joining, synced: store.head.Position,
	}
	s.primary.Stalled = func(host replication.Host, _ bool) {
		p.note("shard %d goes on without %s", shard.ID, host.Name)
		p.stalls++
		p.reviewSoon()
	}
	p.note("%s runs shard %d on %s with %d records", p.name(), shard.ID, store.file.name, store.records.count())
	if other := p.running[s.incarnationID]; other != nil {
		p.fail("rule 3: %s and %s run the same incarnation of shard %d", p.name(), other.name(), shard.ID)
	}
	p.shards, p.running[s.incarnationID] = append(p.shards, s), s
	s.commit(store.records, func() {
		s.begun = true
		p.reviewSoon()
	})
}

func (s *incarnation) end() {
	if !s.over {
		s.over = true
		delete(s.running, s.incarnationID)
	}
}

// serving reports whether the shard answers clients.
func (s *incarnation) serving() bool { return !s.over && s.listed.Phase == metadata.Up && s.leased() }

func (s *incarnation) review(state *metadata.State) {
	s.listed = state.Shard(s.shard)
	s.primary.Review(s.clock(), state, s.listed, s.reaches() == nil)
	s.replicate()
	s.confirm()
	if s.wants == metadata.Joining && s.begun && s.caughtUp(state) {
		s.wants = metadata.Up
	}
	if s.checkServing(); s.promotion != nil || s.draining {
		s.moveAway(state)
	}
}

// caughtUp is the model of the exchange by which a shard learns the sessions and tables of the others.
func (s *incarnation) caughtUp(state *metadata.State) bool {
	informed := state.KnowsAll(s.listed)
	for i := range state.Shards {
		other := &state.Shards[i]
		id := incarnationID{other.ID, other.Incarnation}
		if !other.Live() || other.ID == s.shard {
			continue
		}
		if !slices.Contains(s.met, id) {
			if peer := s.running[id]; peer == nil || !s.talksTo(peer) {
				return false
			}
			s.met = append(s.met, id)
		}
		informed = informed || other.Current
	}
	return informed
}

// talksTo reports whether another shard hears this one, and knows of it.
func (s *incarnation) talksTo(peer *incarnation) bool {
	known := peer.view.Shard(s.shard)
	return !peer.over && !peer.paused && joined(s.node, peer.node) && known != nil && known.Incarnation == s.number
}

func (w *world) nudgeJoining() {
	for _, n := range w.nodes {
		if p := n.process; p != nil && slices.ContainsFunc(p.shards, func(s *incarnation) bool { return s.begun && s.wants == metadata.Joining }) {
			p.reviewSoon()
		}
	}
}

// commit replaces the shard's records, and calls done once that may be acknowledged.
func (s *incarnation) commit(all records, done func()) {
	s.store.commit(s.number, all)
	s.unconfirmed = append(s.unconfirmed, awaitedCommit{s.store.head.Position, done})
	s.replicate()
	s.writeCommits()
}

func (s *incarnation) writeCommits() {
	if s.writing || s.synced == s.store.head.Position {
		return
	}
	s.writing = true
	written := s.store.content
	if s.hang != nothingHangs {
		s.watchOverdue(written.head.Position)
	}
	s.write(storesHang, func() {
		if s.writing, s.synced = false, written.head.Position; s.overdue {
			s.setOverdue(false)
		}
		if !s.over {
			s.disk.files[s.store.file] = written
			s.confirm()
			s.writeCommits()
		}
	})
}

func (s *incarnation) watchOverdue(position uint64) {
	s.after(s.settings.Lease, func() {
		if s.synced < position {
			s.setOverdue(true)
			s.checkOverdue(position)
		}
	})
}

func (p *process) setOverdue(overdue bool) {
	p.overdue = overdue
	p.drive(func(time.Time) { p.machine.SetStalled(overdue) })
}

func (s *incarnation) confirmAfter(delay time.Duration) {
	if delay > 0 && !s.confirmDue {
		s.confirmDue = true
		s.after(delay, func() {
			s.confirmDue = false
			s.confirm()
		})
	}
}

func (s *incarnation) confirm() {
	for len(s.unconfirmed) > 0 && !s.over {
		next := s.unconfirmed[0]
		if next.position > s.synced {
			return
		}
		if confirmed, again := s.primary.Confirm(s.clock(), next.position); !confirmed {
			s.confirmAfter(again)
			return
		}
		s.unconfirmed = s.unconfirmed[1:]
		next.done()
	}
}
