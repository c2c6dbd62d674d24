package simulation

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/cluster/replication"
)

var errPromotion = errors.New("the copy did not load")

// A broker is the rest of a process: the stores, and the shards that run on them.
type broker struct {
	// own is nil on a node that only votes. opened is its progress at that time.
	own    *openStore
	opened metadata.Progress
	// restored is set once the own store has been loaded.
	restored bool
	replicas map[uint32]*replica
	shards   []*incarnation
	// failed are the promotions that have not worked, until the log has ended them.
	failed []metadata.ShardReport

	// view is the state that it has last acted on, and seen is for the report.
	view      *metadata.State
	seen      uint64
	reviewDue bool
	reported  metadata.Report

	leaving, draining, halted bool
	remove                    []string
}

type replica struct {
	*replication.Replica[*openStore]
	// fenced is the last incarnation that it has been shown to be over.
	fenced uint64
}

func (p *process) openStores() {
	p.replicas = map[uint32]*replica{}
	if p.settings.VoteOnly {
		return
	}
	p.openOwn()
	for file := range p.disk.files {
		if len(p.disk.copiesOf(file.shard)) > 0 {
			p.replicaOf(file.shard)
		}
	}
	p.after(p.between(0, pick(p.world, p.lease/100, p.lease/2)), func() {
		p.restored = true
		p.review()
	})
}

func (p *process) openOwn() {
	if p.disk.home == 0 {
		p.disk.home = p.freshShard()
	}
	p.own = p.open(fileName{p.disk.home, metadata.OwnCopy})
	p.opened = p.own.progress
	p.own.begin()
}

func (p *process) replicaOf(shard uint32) *replica {
	if p.replicas[shard] == nil {
		p.replicas[shard] = &replica{Replica: replication.NewReplica(p.clock(), shard, folder{p, shard}, p.disk.copiesOf(shard))}
	}
	return p.replicas[shard]
}

// halt ends the shards, and returns the stores that they had open.
func (p *process) halt() (stores []*openStore) {
	for _, s := range p.shards {
		s.end()
		stores = append(stores, s.store)
	}
	p.halted, p.shards = true, nil
	return stores
}

func (p *process) reviewRegularly() {
	p.review()
	p.after(p.lease/3, p.reviewRegularly)
}

func (p *process) reviewSoon() {
	if !p.reviewDue {
		p.reviewDue = true
		p.after(p.latency(), func() {
			p.reviewDue = false
			p.review()
		})
	}
}

// review acts on the published state.
func (p *process) review() {
	if p.halted || !p.restored || !p.status.Admitted {
		return
	}
	state, news := p.status.State, p.view != p.status.State
	p.view = state
	for _, s := range p.shards {
		if shard := state.Shard(s.shard); shard == nil || !shard.Live() || shard.Incarnation != s.number {
			s.end()
		}
	}
	if p.hang == nothingHangs {
		p.closeEnded()
		if p.reviewHome(state); p.halted {
			return
		}
		p.reviewReplicas(state)
	}
	for _, s := range p.shards {
		if !s.over {
			s.review(state)
		}
	}
	p.sendReport()
	if news { // Shards that are catching up with this node's may now go on.
		p.nudgeJoining()
	}
}

func (p *process) closeEnded() {
	p.shards = slices.DeleteFunc(p.shards, func(s *incarnation) bool {
		if s.over {
			if s.store.sync(); s.promotion != nil {
				p.replicas[s.shard].Demote(p.clock(), s.promotion, nil)
			}
		}
		return s.over
	})
}

func (p *process) reviewHome(state *metadata.State) {
	switch home := state.Shard(p.disk.home); {
	case home == nil || p.leaving:
	case home.Phase == metadata.Removed && p.draining:
		if !state.ReliesOn(p.status.ID) && !state.NeedsVoteOf(p.status.ID) || p.chance(0.05) { // The operator may lose patience.
			p.stop()
		}
	case home.Promoted() || home.Phase == metadata.Removed && !home.Lost:
		p.note("%s turns its own store of %d into a replica", p.name(), home.ID)
		p.disk.home = 0
		if p.chance(0.3) {
			p.restarts = true
			p.stop()
			p.halt()
			return
		}
		delete(p.replicas, home.ID)
		p.replicaOf(home.ID)
		p.openOwn()
	case home.Live() && home.Node == p.status.ID && p.own.progress.Incarnation < home.Incarnation:
		p.run(home, p.own, nil)
	}
}

func (p *process) reviewReplicas(state *metadata.State) {
	for i := range state.Shards {
		if s := &state.Shards[i]; s.Live() && s.Promoted() && s.Node == p.status.ID {
			p.replicaOf(s.ID)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(p.replicas)) {
		r := p.replicas[id]
		if shard := state.Shard(id); shard != nil && !shard.Live() {
			r.fenced = max(r.fenced, shard.Incarnation)
		}
		if promotion := r.Review(p.clock(), state, p.status.ID); promotion != nil {
			p.promote(r, promotion)
		}
	}
	p.failed = slices.DeleteFunc(p.failed, func(r metadata.ShardReport) bool {
		shard := state.Shard(r.Shard)
		return shard == nil || !shard.Live() || shard.Incarnation != r.Incarnation
	})
	p.seen = state.Index
}

func (p *process) promote(r *replica, promotion *replication.Promotion[*openStore]) {
	shard := &promotion.Shard
	if promotion.Found && (!p.stormy || !p.mayLoseDisk() || p.chance(0.98)) {
		promotion.Copy.begin()
		p.run(shard, promotion.Copy, promotion)
		return
	}
	p.note("%s fails to promote its copy of %d", p.name(), shard.ID)
	if promotion.Found {
		p.ledger.loseDisk() // For all that anybody can tell, it is damaged for good.
		r.Demote(p.clock(), promotion, errPromotion)
	}
	p.failed = append(p.failed, metadata.ShardReport{Shard: shard.ID, Incarnation: shard.Incarnation, Phase: metadata.Down})
}

func (p *process) report() metadata.Report {
	report := metadata.Report{Settings: p.settings, Seen: p.seen, Shards: slices.Clone(p.failed), Remove: p.remove, Leaving: p.leaving}
	report.Settings.Draining, report.Settings.Full = p.draining, p.full
	if p.own != nil {
		report.Home = p.own.file.shard
		report.Copies = append(report.Copies, metadata.HeldCopy{Shard: report.Home, Name: metadata.OwnCopy, Progress: p.opened})
		report.Marks = append(report.Marks, metadata.Mark{Shard: report.Home, Name: metadata.OwnCopy, Position: p.disk.files[p.own.file].head.Position})
	}
	for _, id := range slices.Sorted(maps.Keys(p.replicas)) {
		report.Copies = append(report.Copies, p.replicas[id].Held()...)
		for name, c := range p.replicas[id].Open() {
			report.Marks = append(report.Marks, metadata.Mark{Shard: id, Name: name, Position: c.Head().Position})
		}
	}
	for _, s := range p.shards {
		inSync, version := s.primary.InSync()
		report.Shards = append(report.Shards, metadata.ShardReport{Shard: s.shard, Incarnation: s.number, Phase: s.wants, InSync: inSync, Version: version})
	}
	return report
}

func (p *process) sendReport() {
	if report := p.report(); !reflect.DeepEqual(&report, &p.reported) {
		p.reported = report
		p.after(0, func() { p.drive(func(now time.Time) { p.machine.SetReport(now, p.reported) }) })
	}
}
