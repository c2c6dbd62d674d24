package replica

import (
	"context"
	"time"

	"github.com/heirmq/heirmq/internal/cluster"
)

// ReturnLeases is how long a shard's own node has to come back, after an outage
// that its backups shared.
const ReturnLeases = 2

// inherits reports whether this copy is the one to take over a shard that is down.
// Every keeper comes to the same answer, so no coordinator is needed; if two ever
// differ, Redis admits one.
//
// Any listed copy would be safe. The furthest is best, since it can bring the others
// level without a snapshot, and so has backups of its own from its first moment.
func (w *ward) inherits(view *cluster.View, shard cluster.Member) bool {
	k := w.keeper
	if shard.Unsure {
		return shard.Promoted() && shard.Backups[0].Copy == w.label.Name
	}
	var best cluster.Hold
	outlived := shard.Promoted()
	for _, backup := range shard.Backups {
		holder, found := view.Holder(backup)
		hold, _ := holder.Hold(backup.Copy)
		outlived = outlived || found && holder.Shard == backup.Shard && holder.Incarnation == backup.Incarnation
		switch {
		case !found:
		case hold.After != shard.Incarnation:
			if time.Since(w.endedAt) < k.Lease {
				return false
			}
		case hold.Position > best.Position:
			best = hold
		}
	}
	return best.Copy == w.label.Name && (outlived || time.Since(k.joinedAt) > ReturnLeases*k.Lease)
}

func (w *ward) takeOver(ctx context.Context, view *cluster.View, shard cluster.Member) {
	k, host := w.keeper, view.Self
	own := cluster.Backup{Copy: w.label.Name, Name: host.Name}
	own.Shard, own.Incarnation = host.Shard, host.Incarnation
	claim := cluster.Replicas{
		Epoch: shard.Epoch + 1, Host: cluster.Host{Shard: host.Shard, Name: host.Name, Group: host.Group}, Backups: []cluster.Backup{own},
	}
	promoted := w.copy
	w.bid, _ = w.hold()
	w.copy, w.executing = nil, true
	k.workers.Go(func() {
		copied, err := promoted.Promote()
		if err == nil {
			err = k.Promote(ctx, copied, shard, claim)
			_ = copied.Close() // The store has logged its failure.
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		w.bid = cluster.Hold{}
		// By then the view shows whether the copy is still of use.
		if w.executing, w.reopenAt = false, time.Now().Add(k.Lease/3); err != nil {
			w.setAside(err)
		}
		k.wake.raise()
	})
}
