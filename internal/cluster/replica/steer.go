package replica

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
)

// minPatience is the least time that a keeper which is up gets to answer an order.
const minPatience = 10 * time.Second

var errSilent = errors.New("it has fallen too far behind")

// Run follows the coordinator's plan until ctx ends or the node stops.
func (s *Sender) Run(ctx context.Context) {
	defer s.workers.Wait()
	view, joined := s.awaitStanding(ctx)
	if !joined {
		return
	}
	// An heir's own copy stays first in the list.
	own, listed := view.Self.Backups[:min(view.Self.Epoch, 1)], view.Self.Backups
	s.resume(ctx, &view, listed[len(own):])
	var shortage shortage
	for {
		lapses := view.Lapses
		view = s.node.View()
		s.node.Weigh(int64(s.source.LiveBytes()))
		others := s.steer(ctx, &view, view.Problem != nil || view.Lapses != lapses)
		if next := slices.Concat(own, others); view.Self.Unsure || !slices.Equal(next, listed) {
			if s.node.Entrust(ctx, next) != nil {
				return
			}
			listed = next
		}
		s.mu.Lock()
		s.owed = others
		s.mu.Unlock()
		s.confirming.raise()
		shortage.report(s, &view, others)
		select {
		case <-ctx.Done():
			return
		case <-view.Outdated:
		case <-s.steering:
		}
	}
}

// awaitStanding waits for the join. If Redis had lost the shard's record, it also
// waits for the last backups: any of them may be alone in knowing of a takeover since.
func (s *Sender) awaitStanding(ctx context.Context) (view cluster.View, joined bool) {
	warning := time.After(s.lease)
	for {
		view = s.node.View()
		absent := absentBackups(&view)
		if view.Self.Incarnation != 0 && len(absent) == 0 {
			return view, true
		}
		select {
		case <-ctx.Done():
			return view, false
		case <-view.Outdated:
		case <-warning:
			if warning = time.After(time.Minute); len(absent) > 0 {
				s.log.Warn("waiting for this node's backups to start, since Redis no longer knows whether one took over; "+
					"remove those that are gone for good", "backups", absent)
			}
		}
	}
}

func absentBackups(view *cluster.View) (names []string) {
	if !view.Self.Unsure {
		return nil
	}
	for _, m := range view.Members {
		named := slices.ContainsFunc(view.Self.Backups, func(b cluster.Backup) bool { return b.Name == m.Name })
		// One that is up only by an old snapshot's word is still unsure of its own list.
		if named && !m.Promoted() && (m.State == cluster.Down || m.State == cluster.Up && m.Unsure) {
			names = append(names, m.Name)
		}
	}
	return names
}

// resume goes on with the backups of the shard's last incarnation.
func (s *Sender) resume(ctx context.Context, view *cluster.View, backups []cluster.Backup) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begun, s.owed = true, backups
	for _, backup := range backups {
		if keeper, found := view.Holder(backup); found && keeper.Shard != view.Self.Shard && view.Self.Notice.Global {
			f := s.feedTo(ctx, keeper)
			f.start()
			f.copy = backup.Copy
		}
	}
}

// steer starts and stops feeds, and returns the backups that Redis is to list.
// While Redis is troubled, nobody's silence counts.
func (s *Sender) steer(ctx context.Context, view *cluster.View, troubled bool) (backups []cluster.Backup) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for shard, f := range s.feeds {
		switch keeper, _ := view.Member(shard); {
		case !keeper.Live() || keeper.Incarnation != f.keeper.Incarnation:
			f.stop()
			f.hangUp()
			delete(s.feeds, shard)
		case troubled || f.unanswered == 0:
			f.heardAt = now
		case now.Sub(f.heardAt) > max(3*s.lease, minPatience):
			f.fail(errSilent)
		}
	}

	plan, planned := view.Plan[view.Self.Shard]
	replacing := false
	for _, shard := range plan {
		if keeper, _ := view.Member(shard); keeper.Live() && view.Self.Notice.Global {
			f := s.feedTo(ctx, keeper)
			if f.phase == idle && now.After(f.retryAt) {
				f.start()
			}
			replacing = replacing || f.phase != idle && !f.caughtUp()
		}
	}
	// One that is no longer wanted stays until the one in its place has caught up.
	extra := slices.DeleteFunc(slices.Sorted(maps.Keys(s.feeds)), func(shard uint32) bool { return slices.Contains(plan, shard) })
	for _, shard := range extra {
		if f := s.feeds[shard]; planned && f.phase != idle && (!replacing || !f.caughtUp()) {
			f.stop()
		}
	}

	for _, shard := range slices.Concat(plan, extra) {
		if f := s.feeds[shard]; f != nil && f.caughtUp() {
			backup := cluster.Backup{Copy: f.copy, Name: f.keeper.Name}
			backup.Shard, backup.Incarnation = shard, f.keeper.Incarnation
			if backups = append(backups, backup); !s.owes(f.copy) {
				s.owed = append(slices.Clip(s.owed), backup)
			}
		}
	}
	s.trim()
	return backups
}

// A shortage is of backups. One that is mended within a lease is not worth a warning.
type shortage struct {
	since    time.Time
	reported bool
}

func (sh *shortage) report(s *Sender, view *cluster.View, backups []cluster.Backup) {
	switch wanted := view.Self.Notice.Wanted; {
	case len(backups) >= wanted || view.Self.Promoted():
		if sh.reported {
			s.log.Info("this node has all its backups", "backups", len(backups))
		}
		*sh = shortage{}
	case sh.since.IsZero():
		sh.since = time.Now()
	case !sh.reported && time.Since(sh.since) > s.lease:
		sh.reported = true
		s.log.Warn("this node has too few backups", "backups", len(backups), "wanted", wanted)
	}
}
