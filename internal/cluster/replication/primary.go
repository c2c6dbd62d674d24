package replication

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/store"
)

const (
	// minAnswerTimeout is the least time that a running host gets to answer a request.
	minAnswerTimeout = 10 * time.Second
	// maxRetainedBytes bounds the commits that are kept for hosts that are behind.
	maxRetainedBytes = 64 << 20
)

var (
	errSilent = errors.New("it has not answered for too long")
	errBehind = errors.New("it has fallen too far behind")
)

// A Log has a shard's latest commits; see [store.Log].
type Log interface {
	Head() store.Head
	Since(store.Head) (changes []store.Change, grown <-chan struct{}, found bool)
	Trim(position uint64)
	Bytes() int
}

// A Primary replicates one incarnation of a shard.
type Primary struct {
	commits Log
	lease   time.Duration
	// Failed, unless nil, is told of each attempt that fails.
	Failed func(host Host, cause error)
	// Stalled, unless nil, is told when commits are to go on without a host. If it was in sync,
	// they do so only after a Review.
	Stalled func(host Host, wasInSync bool)

	// shard is as the log last had it, and is nil before the first Review.
	shard   *metadata.Shard
	streams map[metadata.NodeID]*Stream

	// proposed is the list of in-sync replicas with this version. Commits wait for awaited,
	// which has those of every version that the log may yet hold.
	proposed []metadata.Copy
	version  uint32
	awaited  []metadata.CopyID

	// confirmed is the last position that may have been acknowledged. No stream needs the
	// commits up to floor.
	confirmed, floor uint64
	// starting is set while the earlier backups may still be on their way.
	starting bool
	began    time.Time
	// lookedAt is when a commit last looked at the hosts that it is timing, or zero.
	lookedAt time.Time
	// redisFailedAt is the last Review at which Redis was failing.
	redisFailedAt time.Time
}

// NewPrimary returns one that confirms nothing until it has had a Review.
func NewPrimary(commits Log, lease time.Duration) *Primary {
	return &Primary{commits: commits, lease: lease, streams: map[metadata.NodeID]*Stream{}, confirmed: commits.Head().Position}
}

// Streams lists the streams to the hosts, by node. One that is no longer listed is over.
func (p *Primary) Streams() (streams []*Stream) {
	for _, id := range slices.Sorted(maps.Keys(p.streams)) {
		streams = append(streams, p.streams[id])
	}
	return streams
}

// InSync returns the list that the shard asks the log for.
func (p *Primary) InSync() (copies []metadata.Copy, version uint32) { return p.proposed, p.version }

// Review follows a state in which the incarnation is live. It is due with each new state, when a
// [Stream] asks for it, and a few times in a lease. While Redis is failing no host is timed out,
// since its silence is not its own fault.
func (p *Primary) Review(now time.Time, state *metadata.State, shard *metadata.Shard, redisFailing bool) {
	if p.shard == nil {
		p.began = now
	}
	p.shard, p.starting = shard, shard.Phase == metadata.Joining && now.Sub(p.began) < p.lease
	if redisFailing {
		p.redisFailedAt = now
	}
	if shard.Version == p.version {
		p.awaited = shard.InSyncBackups()
	}
	for _, s := range p.Streams() {
		p.check(now, state, s, redisFailing)
	}
	for _, id := range shard.Plan {
		if host, live := hostOf(state, id); live && p.streams[id] == nil {
			p.streams[id] = &Stream{Host: host, primary: p}
		}
		if s := p.streams[id]; s != nil && s.phase == idle && !now.Before(s.retryAt) {
			s.start(now)
		}
	}
	p.dropUnplanned()
	p.propose()
}

func hostOf(state *metadata.State, id metadata.NodeID) (host Host, live bool) {
	home := state.HomeOf(id)
	if home == nil {
		return host, false
	}
	return Host{Node: id, Run: state.Node(id).Run, Name: home.Name, Shard: home.ID, Incarnation: home.Incarnation}, true
}

func (p *Primary) check(now time.Time, state *metadata.State, s *Stream, redisFailing bool) {
	if host, _ := hostOf(state, s.Host.Node); host != s.Host {
		s.stop()
		delete(p.streams, s.Host.Node)
		return
	}
	if redisFailing || len(s.unanswered) == 0 {
		s.heardAt = now
	} else if now.Sub(s.heardAt) > max(3*p.lease, minAnswerTimeout) {
		s.fail(now, errSilent)
	}
	s.reviewStall(now)
	// The host may have deleted a copy that the log does not list, or lists as surplus.
	if s.phase != replicating || p.usable(s) {
		s.usableAt = now
	} else if now.Sub(s.usableAt) > p.lease {
		s.start(now)
	}
}

func (p *Primary) usable(s *Stream) bool {
	c := p.shard.Copy(s.copyID())
	return c != nil && c.Status != metadata.Surplus
}

// dropUnplanned stops the streams that the plan has no use for. One that is in sync goes on
// until its replacement is, and for as long as the shard would be short without it.
func (p *Primary) dropUnplanned() {
	needed := len(p.shard.Unbacked()) > 0 || 1+len(p.shard.Plan) < p.shard.Required
	for _, s := range p.streams {
		if s.phase != idle && !slices.Contains(p.shard.Plan, s.Host.Node) && (!needed || !s.caughtUp()) {
			s.stop()
		}
	}
}

// propose makes a new version of the list, if it has changed. A copy that has stalled is left
// out, unless the shard would be short without it.
func (p *Primary) propose() {
	var complete []*Stream
	short := p.shard.Required - 1
	for _, id := range slices.Concat(p.shard.Plan, slices.Sorted(maps.Keys(p.streams))) {
		if s := p.streams[id]; s != nil && s.caughtUp() && p.usable(s) && !slices.Contains(complete, s) {
			if complete = append(complete, s); !s.stalled {
				short--
			}
		}
	}
	var copies []metadata.Copy
	for _, s := range complete {
		if s.stalled && short <= 0 {
			continue
		}
		if s.stalled {
			s.resume()
			short--
		}
		if copies = append(copies, metadata.Copy{CopyID: s.copyID(), Run: s.Host.Run}); !s.awaited() {
			p.awaited = append(p.awaited, s.copyID())
		}
	}
	if !slices.Equal(copies, p.proposed) {
		p.proposed = copies
		p.version++
	}
}

// Confirm reports whether the commits up to a position, which are on the shard's own disk, may be
// acknowledged: it has enough copies in sync, and each has stored them. It also keeps pace with a
// copy that is catching up or getting its snapshot, unless that has stalled.
//
// If they may not, it is due again after each response and each Review, and after the time
// that it returns, unless that is 0.
func (p *Primary) Confirm(now time.Time, position uint64) (confirmed bool, again time.Duration) {
	if p.shard == nil || p.shard.Short() {
		return false, 0
	}
	for _, id := range p.awaited {
		if s := p.streams[id.Node]; s == nil || s.phase != replicating || s.copy != id.Name {
			return false, 0
		}
	}
	for _, s := range p.streams {
		if !s.holdsUp(position) {
			continue
		}
		if p.watch(now, position) {
			return false, lookInterval
		}
		return false, 0
	}
	for _, s := range p.streams {
		if s.waited = 0; position > p.confirmed {
			s.slack = max(min(s.slack, position-min(s.stored, position)), 1) - 1
		}
	}
	p.confirmed, p.lookedAt = max(p.confirmed, position), time.Time{}
	p.trim(now, position)
	return true, 0
}

// trim forgets the commits up to a position that no host needs. If too many are left, it gives
// up the hosts that are behind, which will need a snapshot.
func (p *Primary) trim(now time.Time, position uint64) {
	floor := position
	for _, s := range p.streams {
		if s.sending() {
			floor = min(floor, s.stored)
		}
		// A host that has yet to say where it is may be able to go on from the commits in memory.
		if s.phase == probing && s.pause == 0 {
			floor = 0
		}
	}
	if !p.starting && floor > p.floor {
		p.floor = floor
		p.commits.Trim(floor)
	}
	if p.floor >= position || p.commits.Bytes() <= maxRetainedBytes {
		return
	}
	for _, s := range p.Streams() {
		if s.sending() && s.stored < position {
			s.fail(now, errBehind)
		}
	}
	p.floor = position
	p.commits.Trim(position)
}
