package replica

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
)

// minAnswerTimeout is the least time that a live host gets to answer a request.
const minAnswerTimeout = 10 * time.Second

var errSilent = errors.New("it has fallen too far behind")

// Run follows the coordinator's plan until ctx ends or the node stops.
func (s *Sender) Run(ctx context.Context) {
	defer s.workers.Wait()
	view, joined := s.awaitJoin(ctx)
	if !joined {
		return
	}
	// A promoted replica stays first in its own list, and needs no stream.
	own, listed := view.Self.Backups[:min(view.Self.Epoch, 1)], view.Self.Backups
	s.resume(ctx, &view, listed[len(own):])
	var shortage shortage
	for {
		lapses := view.Lapses
		view = s.node.View()
		s.node.SetSize(int64(s.source.LiveBytes()))
		others := s.reconcile(ctx, &view, view.Problem != nil || view.Lapses != lapses)
		if next := slices.Concat(own, others); view.Self.Unsure || !slices.Equal(next, listed) {
			if s.node.SetInSyncReplicas(ctx, next) != nil {
				return
			}
			listed = next
		}
		s.mu.Lock()
		s.inSync = others
		s.mu.Unlock()
		s.confirming.raise()
		shortage.report(s, &view, others)
		select {
		case <-ctx.Done():
			return
		case <-view.Outdated:
		case <-s.reconciling:
		}
	}
}

// awaitJoin waits until the node has joined. If Redis had lost the shard's record, it also
// waits for the hosts of the shard's last in-sync replicas to start, since one of them may
// be the only node to know of a takeover.
func (s *Sender) awaitJoin(ctx context.Context) (view cluster.View, joined bool) {
	warning := time.After(s.lease)
	for {
		view = s.node.View()
		absent := absentHosts(&view)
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

// absentHosts names the hosts for which awaitJoin must still wait.
func absentHosts(view *cluster.View) (names []string) {
	if !view.Self.Unsure {
		return nil
	}
	for _, m := range view.Members {
		named := slices.ContainsFunc(view.Self.Backups, func(b cluster.Backup) bool { return b.Name == m.Name })
		// A host that is listed as up may not be running: Redis may have loaded that record
		// from an old snapshot. Such a record stays Unsure until the node itself renews it.
		if named && !m.Promoted() && (m.State == cluster.Down || m.State == cluster.Up && m.Unsure) {
			names = append(names, m.Name)
		}
	}
	return names
}

// resume opens streams to the in-sync replicas of the shard's previous incarnation.
func (s *Sender) resume(ctx context.Context, view *cluster.View, backups []cluster.Backup) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.begun, s.inSync = true, backups
	for _, backup := range backups {
		if host, found := view.HostOf(backup); found && host.Shard != view.Self.Shard && view.Self.Notice.Global {
			rs := s.streamTo(ctx, host)
			rs.start()
			rs.copy = backup.Copy
		}
	}
}

// reconcile starts and stops streams to match the coordinator's plan, and returns the
// in-sync replicas that Redis is to list. While Redis is failing, no host is timed out,
// since its silence is not its own fault.
func (s *Sender) reconcile(ctx context.Context, view *cluster.View, redisFailing bool) (backups []cluster.Backup) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for shard, rs := range s.streams {
		switch host, _ := view.Member(shard); {
		case !host.Live() || host.Incarnation != rs.host.Incarnation:
			rs.stop()
			rs.disconnect()
			delete(s.streams, shard)
		case redisFailing || rs.unanswered == 0:
			rs.heardAt = now
		case now.Sub(rs.heardAt) > max(3*s.lease, minAnswerTimeout):
			rs.fail(errSilent)
		}
	}

	plan, planned := view.Plan[view.Self.Shard]
	replacing := false
	for _, shard := range plan {
		if host, _ := view.Member(shard); host.Live() && view.Self.Notice.Global {
			rs := s.streamTo(ctx, host)
			if rs.phase == idle && now.After(rs.retryAt) {
				rs.start()
			}
			replacing = replacing || rs.phase != idle && !rs.caughtUp()
		}
	}
	// A replica that the plan has dropped stays until its replacement has caught up.
	extra := slices.DeleteFunc(slices.Sorted(maps.Keys(s.streams)), func(shard uint32) bool { return slices.Contains(plan, shard) })
	for _, shard := range extra {
		if rs := s.streams[shard]; planned && rs.phase != idle && (!replacing || !rs.caughtUp()) {
			rs.stop()
		}
	}

	for _, shard := range slices.Concat(plan, extra) {
		if rs := s.streams[shard]; rs != nil && rs.caughtUp() {
			backup := cluster.Backup{Copy: rs.copy, Name: rs.host.Name}
			backup.Shard, backup.Incarnation = shard, rs.host.Incarnation
			if backups = append(backups, backup); !s.isInSync(rs.copy) {
				s.inSync = append(slices.Clip(s.inSync), backup)
			}
		}
	}
	s.trim()
	return backups
}

// A shortage tracks how long the shard has had too few in-sync replicas. One that ends
// within a lease is not logged.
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
