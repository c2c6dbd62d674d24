package replication

import (
	"slices"
	"time"
)

// A host has stalled if a commit has waited for it alone, for longer than its distance, the
// commit's size and the other hosts' pace explain. So no host is blamed for what delays them
// all: Redis, the primary's own disk, or a machine that is busy.

const (
	// minPatience is how long a commit waits for a host that is usually quick. It does not
	// follow the lease, since a mistake costs only a copy beyond min-copies, and for a moment.
	minPatience = 200 * time.Millisecond
	// maxDistance bounds what is added for a host that is always slow.
	maxDistance = time.Second
	// timePerMiB is added for the size of a request.
	timePerMiB = 50 * time.Millisecond
	// lookInterval is how often a waiting commit looks at the clock. Of a longer gap only twice
	// as much counts, since the primary was paused or starved, and the answer may be in its inbox.
	lookInterval = 25 * time.Millisecond
	// resendTime is how long the streams may take to repeat what a failure of Redis has lost.
	resendTime = 1500 * time.Millisecond

	// A backup that stalls again within calmTime must then keep answering for a while before
	// commits wait for it. That while doubles from the first to the last of these.
	firstHoldDown = 2 * time.Second
	lastHoldDown  = 8 * time.Second
	calmTime      = 30 * time.Second
)

// A pace is how a host has been answering.
type pace struct {
	// latest is how long its last answer took. recent has that for requests which did not
	// overlap, so that one stall spoils only one of them. The last of those ended at sampledAt.
	latest    time.Duration
	recent    []time.Duration
	sampledAt time.Time

	// waited is how long the present commit has waited for this host alone.
	waited time.Duration
	// stalled is set while commits go on without the host, as far as the log lets them. silent
	// is set with it, until the host next answers.
	stalled, silent      bool
	stalledAt, heldUntil time.Time
	holdDown             time.Duration
	// slack is by how many commits a host that is catching up may be behind. It shrinks with
	// each commit, so the host catches up under any load, and no commit waits for all of that.
	slack uint64
}

func (p *pace) answered(now, sentAt time.Time) {
	const samples = 4
	if p.latest, p.silent = now.Sub(sentAt), false; !sentAt.Before(p.sampledAt) {
		p.recent, p.sampledAt = append(p.recent[max(len(p.recent)+1-samples, 0):], p.latest), now
	}
}

// patience is how long a commit waits for the host after the others have stored it.
func (s *Stream) patience() time.Duration {
	patience := minPatience
	if len(s.recent) > 0 {
		patience += min(2*slices.Min(s.recent), maxDistance)
	}
	if len(s.unanswered) > 0 {
		patience += timePerMiB * time.Duration(s.unanswered[0].bytes) >> 20
	}
	return patience
}

func (s *Stream) awaited() bool { return slices.Contains(s.primary.awaited, s.copyID()) }

// holdsUp reports whether the commit at a position must wait for the stream.
func (s *Stream) holdsUp(position uint64) bool {
	if s.awaited() {
		return s.stored < position
	}
	return s.sending() && !s.stalled && s.stored+s.slack < position
}

func (s *Stream) stall(now time.Time) {
	switch {
	case !s.awaited(): // Going on without it takes no entry in the log, and its node may be waiting to come up.
	case now.Sub(s.stalledAt) > calmTime:
		s.stalledAt, s.holdDown = now, 0
	default:
		s.stalledAt, s.holdDown = now, min(max(2*s.holdDown, firstHoldDown), lastHoldDown)
	}
	s.stalled, s.silent, s.waited, s.heldUntil = true, true, 0, now.Add(s.holdDown)
}

// reviewStall has commits wait for the host again, once it has been answering for long enough.
func (s *Stream) reviewStall(now time.Time) {
	switch {
	case !s.stalled:
	case s.silent || now.Sub(s.heardAt) > s.patience():
		s.heldUntil = now.Add(s.holdDown)
	case !now.Before(s.heldUntil):
		s.resume()
	}
}

func (s *Stream) resume() {
	s.stalled, s.waited, s.slack = false, 0, s.primary.confirmed-min(s.stored, s.primary.confirmed)
}

// watch times the hosts that hold up a commit which enough others have stored, and reports
// whether there is one.
func (p *Primary) watch(now time.Time, position uint64) (timing bool) {
	var step, slowest time.Duration
	if !p.lookedAt.IsZero() {
		step = min(now.Sub(p.lookedAt), 2*lookInterval)
	}
	p.lookedAt = time.Time{}
	stores := func(s *Stream) bool { return s.phase == replicating && s.stored >= position && p.usable(s) }
	stored := 0
	for _, s := range p.streams {
		if stores(s) {
			stored, slowest = stored+1, max(slowest, s.latest)
		}
	}
	// Even if one copy is enough, another backup's answer shows that the fault is not Redis's.
	if now.Sub(p.redisFailedAt) < resendTime || stored < max(p.shard.Required-1, min(len(p.awaited)-1, 1)) {
		return false
	}
	var late []*Stream
	for _, s := range p.streams {
		if s.holdsUp(position) && !s.stalled {
			if s.waited += step; s.waited >= s.patience()+slowest {
				late = append(late, s)
			}
			timing, p.lookedAt = true, now
		}
	}
	if len(late) == 0 {
		return timing
	}
	// Those that are held down may be needed in its place.
	short := p.shard.Required - 1
	for _, s := range p.Streams() {
		if stores(s) && !s.stalled {
			short--
		}
	}
	for _, s := range p.Streams() {
		if stores(s) && s.stalled && short > 0 {
			s.resume()
			short--
		} else if slices.Contains(late, s) {
			if s.stall(now); p.Stalled != nil {
				p.Stalled(s.Host, s.awaited())
			}
		}
	}
	return true
}
