package roaming

import (
	"fmt"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/broker/session"
	"github.com/heirmq/heirmq/internal/cluster/directory"
	"github.com/heirmq/heirmq/internal/cluster/routes"
)

// controlLease is how long a shard may be silent before the control log ends its incarnation.
const controlLease = 3 * time.Second

type phase byte

const (
	joining phase = iota
	up
	down
	removed
)

// A record is what the control log says of a shard. The log is always right, and reaches each process late.
type record struct {
	directory.Member
	phase phase
	// runs is the incarnation's process, by which its streams are found.
	runs                *process
	served, takeoverDue bool
}

func (r record) live() bool { return r.phase == joining || r.phase == up }

// A shard is a record and a store, which has everything as soon as it is done.
type shard struct {
	record
	sparse, draining bool
	// process is nil while the log has it down.
	process *process

	locals  map[string]*local
	remotes map[session.ID]*remote
	stubs   map[session.ID]*stub
	// gates has, for the sessions that have moved here, the shard that is still passing on their messages.
	gates map[session.ID]uint32
	links map[uint32]*link
}

type stage byte

const (
	awaitingRosters stage = iota
	catchingUp
	inBarrier
	serving
)

// A process is one incarnation of a shard. Its methods follow those of the same names in package peering.
type process struct {
	w      *world
	shard  *shard
	member directory.Member

	dead, promoted, returning bool
	pausedUntil               time.Duration
	// While its disk hangs, it says nothing to its peers. While it is cut off, its exchanges fail.
	hungUntil, cutUntil time.Duration
	epoch               time.Time
	rate                float64
	side                int

	stage   stage
	joins   int
	up      bool
	peers   []*peer
	byShard map[uint32]*peer
	removed []uint32
	// news is what the control log has yet to tell it.
	news     []record
	afterAll []func()
	lastPing uint64

	listing
	rounds
	routeState
	naming
	claims map[string]*claim
	parked []func()
}

func (p *process) String() string { return fmt.Sprintf("%d.%d", p.member.Shard, p.member.Incarnation) }

func (p *process) clock() time.Time { return p.epoch.Add(time.Duration(float64(p.w.now) * p.rate)) }

func (p *process) after(wait time.Duration, do func()) { p.w.schedule(wait, p, do) }

func (p *process) later(do func()) { p.afterAll = append(p.afterAll, do) }

func (p *process) serves() bool { return p != nil && !p.dead && p.up }

// settle does what precedes the release of the state lock.
func (p *process) settle() {
	for len(p.unannounced) > 0 || len(p.afterAll) > 0 {
		if len(p.unannounced) > 0 {
			p.announce()
			continue
		}
		do := p.afterAll[0]
		p.afterAll = p.afterAll[1:]
		do()
	}
}

func (w *world) addShard(sparse bool) *shard {
	s := &shard{
		sparse: sparse, locals: make(map[string]*local), remotes: make(map[session.ID]*remote),
		stubs: make(map[session.ID]*stub), gates: make(map[session.ID]uint32), links: make(map[uint32]*link),
	}
	s.Shard, s.phase = uint32(len(w.shards)+1), down
	w.shards = append(w.shards, s)
	return s
}

func (w *world) publishRecord(s *shard) {
	for _, other := range w.shards {
		if p := other.process; p != nil {
			p.news = append(p.news, s.record)
			p.after(w.delay()*pick[time.Duration](w, 1, 1, 10), func() {
				r := p.news[0]
				p.news = p.news[1:]
				p.observe(r)
			})
		}
	}
}

func (w *world) start(s *shard, promoted bool) {
	if s.phase != down {
		return
	}
	s.Incarnation++
	p := &process{
		w: w, shard: s, member: s.Member, promoted: promoted, returning: s.Incarnation > 1 && !promoted, side: w.random.IntN(2),
		epoch: time.Unix(1e9, 0).Add(w.upTo(time.Hour)), rate: pick(w, 0.98, 1, 1.02),
		byShard: make(map[uint32]*peer), claims: make(map[string]*claim),
	}
	w.note("%v starts; promoted %v, sparse %v", p, promoted, s.sparse)
	s.phase, s.runs, s.takeoverDue, s.draining = joining, p, false, promoted
	w.publishRecord(s)
	s.process = p
	p.beginRouting()
	p.beginListing()
	for _, other := range w.shards {
		if other != s && other.Incarnation != 0 {
			p.meet(other.record)
		}
	}
	p.after(0, p.due)
}

// kill ends a process, and with it the connections and the sessions that are not stored.
func (w *world) kill(p *process) {
	if p.dead {
		return
	}
	w.note("%v dies", p)
	p.dead = true
	for id, l := range p.shard.locals {
		if l.online = false; !l.durable || !l.accepted {
			delete(p.shard.locals, id)
			w.ledger.end(l)
		}
	}
	for _, r := range p.shard.remotes {
		if !r.durable {
			delete(p.shard.remotes, r.SessionID.Base())
		}
	}
	for _, l := range p.peers {
		if l.conn != nil {
			l.conn.out.loseTail(w)
		}
	}
}

// endIncarnation is the control log's answer to a process that has been silent for its lease.
func (w *world) endIncarnation(p *process, takeoverDue bool) {
	if s := p.shard; s.process == p {
		w.kill(p)
		w.note("%v is down; takeover due %v", p, takeoverDue)
		s.process, s.phase, s.takeoverDue = nil, down, takeoverDue
		w.publishRecord(s)
	}
}

func (p *process) observe(r record) {
	if r.Shard == p.member.Shard {
		p.up = r.phase == up
		return
	}
	p.meet(r)
	p.resumeParked()
}

// due is the node's timer.
func (p *process) due() {
	p.resumeParked()
	p.advance()
	if p.stage == serving {
		p.reviewNames()
		p.releaseIDs()
	}
	if p.up && p.shard.draining {
		p.drain()
	}
	p.table.Purge(3)
	if p.next == nil {
		p.announceDue()
	}
	p.after(100*ms, p.due)
}

func (p *process) advance() {
	if p.stage == awaitingRosters && p.knowsRosters() {
		p.stage = catchingUp
		for _, l := range p.peers {
			if l.conn != nil {
				l.conn.takeHeld()
			}
		}
	}
	behind := func(l *peer) bool { return l.live() && (l.conn == nil || !l.conn.counted) }
	if p.stage == catchingUp && (p.promoted || p.directory.Filled()) && !slices.ContainsFunc(p.peers, behind) {
		p.stage = inBarrier
		p.joins++
		attempt := p.joins
		p.barrier(func() {
			if p.stage == inBarrier && p.joins == attempt {
				p.serveClients()
			}
		})
	}
}

func (p *process) serveClients() {
	s := p.shard
	p.stage, s.phase, s.served = serving, up, true
	p.w.note("%v is up", p)
	p.resumeMoves()
	if p.returning {
		p.afterRound(p.sweepDirectory)
	}
	p.w.publishRecord(s)
}

// drain moves the sessions to shards that have not claimed them, and then retires the shard.
func (p *process) drain() {
	w, s := p.w, p.shard
	targets := slices.DeleteFunc(slices.Clone(p.peers), func(l *peer) bool { return l.conn == nil || l.phase != up || l.runs.shard.draining })
	for _, id := range sortedKeys(s.locals) {
		if l := s.locals[id]; !l.durable {
			p.endSession(l)
		} else if len(targets) > 0 {
			p.sendAway(l, pick(w, targets...))
		}
	}
	if len(s.locals)+len(s.stubs)+len(s.gates)+len(p.claims) > 0 || !p.allServe() {
		return
	}
	for _, l := range p.peers {
		if back := l.runs.shard.links[s.Shard]; len(l.queue) > 0 || back == nil || len(back.queue) > 0 || !l.runs.serves() || l.conn.news != l.conn.known {
			p.wantRound()
			return
		}
	}
	if slices.ContainsFunc(w.shards, func(other *shard) bool { return other.phase == up && !other.draining }) {
		w.note("%v retires", p)
		p.dead, s.process, s.phase = true, nil, removed
		w.ledger.retired++
		w.publishRecord(s)
	}
}

// A peer is what a process knows of another shard.
type peer struct {
	record
	*link
	conn        *conn
	connected   uint64
	changedAt   time.Duration
	rosterKnown bool
	askedOf     *conn

	routes  *routes.Source[*peer]
	guessed bool
	named   map[session.ID]session.Version
}

func (p *process) meet(r record) {
	l := p.byShard[r.Shard]
	if r.phase == removed && !slices.Contains(p.removed, r.Shard) {
		p.removed = append(p.removed, r.Shard)
	}
	if l == nil && r.phase == removed {
		p.forgetShard(r.Shard)
		return
	}
	if l == nil {
		if p.shard.links[r.Shard] == nil {
			p.shard.links[r.Shard] = new(link)
		}
		l = &peer{link: p.shard.links[r.Shard], rosterKnown: p.stage != awaitingRosters}
		p.peers, p.byShard[r.Shard] = append(p.peers, l), l
		for _, known := range p.shard.remotes {
			p.noteNamed(&known.Record)
		}
		for _, known := range p.shard.locals {
			p.noteNamed(&known.Record)
		}
	}
	if l.Member != r.Member || l.phase != r.phase {
		l.changedAt = p.w.now
	}
	switch l.record = r; {
	case l.conn != nil: // it is read to its end first
		l.conn.in.wake()
	case r.phase == removed:
		p.forgetPeer(l)
		return
	case r.live() && r.Incarnation != l.connected:
		p.connect(l)
	}
	p.reviewPeer(l)
}

func (p *process) forgetShard(id uint32) {
	delete(p.shard.links, id)
	for base, r := range p.shard.remotes {
		if r.home == id {
			delete(p.shard.remotes, base)
		}
	}
}

func (p *process) awaited(l *peer) bool {
	return l.live() || l.takeoverDue || l.sparse && l.served && l.phase == down
}

func (p *process) keepsWaiting(l *peer) bool {
	if l.conn == nil {
		return p.awaited(l)
	}
	return !l.conn.counted || l.phase != up || l.Incarnation != l.conn.to.member.Incarnation
}

func (p *process) allServe() bool {
	return !slices.ContainsFunc(p.peers, func(l *peer) bool { return l.conn == nil || p.keepsWaiting(l) })
}

func (p *process) isSenior() bool {
	return !slices.ContainsFunc(p.peers, func(l *peer) bool { return l.phase == up && l.Shard < p.member.Shard })
}
