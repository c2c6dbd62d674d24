package replica

import (
	"context"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
)

// ReturnLeases is how many leases a shard's own node gets to come back, before a replica
// takes over, after an outage that stopped the replicas' hosts too.
const ReturnLeases = 2

// shouldTakeOver reports whether this replica is the one to take over a shard that is
// down. Every host comes to the same answer, so no coordinator is needed. If two ever
// disagree, Redis admits only one claim.
//
// Any in-sync replica would be safe. The furthest is best, since it can bring the others
// up to date without a snapshot, and so has in-sync replicas of its own from the start.
func (r *replica) shouldTakeOver(view *cluster.View, shard cluster.Member) bool {
	h := r.host
	// The list may be out of date, so only a replica that was already promoted may go on.
	if shard.Unsure {
		return shard.Promoted() && shard.Backups[0].Copy == r.label.Name
	}
	var best cluster.HostedReplica
	// outlived says that there is no reason to wait for the shard's own node: a host has
	// kept running since the shard went down, or the shard was already taken over.
	outlived := shard.Promoted()
	for _, backup := range shard.Backups {
		holder, found := view.HostOf(backup)
		hold, _ := holder.HostedReplica(backup.Copy)
		outlived = outlived || found && holder.Shard == backup.Shard && holder.Incarnation == backup.Incarnation
		switch {
		case !found:
		case hold.After != shard.Incarnation:
			// That host has not announced its final position yet. Give it one lease to do so.
			if time.Since(r.endedAt) < h.Lease {
				return false
			}
		case hold.Position > best.Position:
			best = hold
		}
	}
	return best.Copy == r.label.Name && (outlived || time.Since(h.joinedAt) > ReturnLeases*h.Lease)
}

// takeOver promotes the replica, and runs the shard on it in a new goroutine.
func (r *replica) takeOver(ctx context.Context, view *cluster.View, shard cluster.Member) {
	h, self := r.host, view.Self
	own := cluster.Backup{Copy: r.label.Name, Name: self.Name}
	own.Shard, own.Incarnation = self.Shard, self.Incarnation
	claim := cluster.Replicas{
		Epoch: shard.Epoch + 1, Host: cluster.Host{Shard: self.Shard, Name: self.Name, Group: self.Group}, Backups: []cluster.Backup{own},
	}
	data := r.copy
	r.promotedFrom, _ = r.announcement()
	r.copy, r.promoted = nil, true
	h.workers.Go(func() {
		copied, err := data.Promote()
		if err == nil {
			err = h.Promote(ctx, copied, shard, claim)
			_ = copied.Close() // The store has logged its failure.
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.promotedFrom = cluster.HostedReplica{}
		// Reopen it only after a pause. By then the view shows whether the shard has retired,
		// in which case the replica is discarded.
		if r.promoted, r.reopenAt = false, time.Now().Add(h.Lease/3); err != nil {
			r.setAside(err)
		}
		h.wake.raise()
	})
}
