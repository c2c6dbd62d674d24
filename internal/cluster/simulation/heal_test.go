package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// healingTime allows for the longest pauses between retries, which do not follow the lease.
const healingTime = 2 * time.Minute

// life plays a cluster's life: it is founded, goes through storms, and must heal after each.
func (w *world) life() {
	w.deploy()
	if w.apart || w.chance(0.15) { // The first storm may come at any point of the founding.
		w.pass(w.between(0, 4*w.lease))
	} else {
		w.heal()
	}
	if w.apart {
		w.later(w.mergeRedis)
	}
	for range pick(w, 1, 1, 1, 2) {
		w.storm()
		if w.calm(); w.ledger.lost > 0 && w.chance(0.3) {
			w.beginRepair()
			w.storm()
			w.calm()
		}
		w.heal()
		w.bringBack()
	}
}

// calm ends every fault but the loss of a disk.
func (w *world) calm() {
	w.note("CALM")
	w.mergeRedis()
	w.operator.blockedSince = 0
	w.network, w.redis.down = network{}, false
	for _, n := range w.nodes {
		n.cut, n.full = false, false
		n.setHang(nothingHangs)
		if p := n.process; p != nil {
			p.doomed = false
			p.resume()
		}
	}
}

// beginRepair lets the operator go as far as asking for a recovery, so that new faults strike it.
func (w *world) beginRepair() {
	for range 20 {
		if w.operate(); w.operator.recovering {
			return
		}
		w.pass(w.lease / 3)
	}
}

// bringBack starts a node that the cluster has healed without, on its old folder.
func (w *world) bringBack() {
	if at := slices.IndexFunc(w.nodes, func(n *node) bool { return n.away }); at >= 0 && w.chance(0.5) {
		w.nodes[at].away, w.nodes[at].givenUp = false, true
		w.heal()
	}
}

// heal waits until the cluster is whole, and then checks that it has every record.
func (w *world) heal() {
	for began := w.now; ; w.operate() {
		w.pass(w.lease / 3)
		flaw := w.flaw()
		if flaw == "" {
			break
		}
		if w.now-began > healingTime {
			w.fail("no healing: %s", flaw)
		}
		w.cancelStuckDrains(began)
	}
	w.note("WHOLE")
	l := &w.ledger
	missing := l.promised
	for _, n := range w.present() {
		for _, s := range n.process.shards {
			l.reclaim(s.shard, missing.within(s.store.records))
			missing = missing.minus(s.store.records)
			s.checkServing()
		}
		n.putBack = false
	}
	if !missing.empty() {
		w.fail("the promise: no shard has the records %v", slices.Collect(missing.all()))
	}
	l.lost, w.operator = 0, operator{}
}

// cancelStuckDrains restarts the nodes whose drain would leave too few to take the sessions.
func (w *world) cancelStuckDrains(began time.Duration) {
	staying := 0
	for _, n := range w.present() {
		if n.holdsData() && (n.process == nil || !n.process.draining) {
			staying++
		}
	}
	for _, n := range w.present() {
		if p := n.process; p != nil && p.draining && staying < max(w.minCopies, 1) && w.now-began > 2*w.lease {
			p.stop()
		}
	}
}

// flaw says how the cluster falls short of being whole, or nothing.
func (w *world) flaw() string {
	var state *metadata.State
	holders, voters := 0, 0
	for _, n := range w.present() {
		p := n.process
		if p == nil || p.leaving || p.draining {
			return n.name() + " is not running, or is on its way out"
		}
		if !p.leased() {
			return fmt.Sprintf("%s has no lease: %v", n.name(), p.status.Waiting)
		}
		if state != nil && p.status.State.Stamp != state.Stamp {
			return "the nodes have different states"
		}
		if state = p.status.State; n.holdsData() {
			holders++
		}
		if !n.settings.Volatile || w.volatile {
			voters++
		}
	}
	if members := len(w.present()); len(state.Nodes) != members || len(state.Voters()) != min(voters, 5) {
		return fmt.Sprintf("there are %d members and %d voters, for %d nodes", len(state.Nodes), len(state.Voters()), members)
	}
	files := 0
	for _, n := range w.present() {
		if p := n.process; p.own != nil && (len(p.shards) != 1 || p.shards[0].promotion != nil || !p.shards[0].serving()) {
			return n.name() + " does not serve just its own shard"
		}
		if n.holdsData() {
			files += len(n.disk.files)
		}
	}
	copies := 1 + min(w.backups, holders-1)
	for _, s := range state.Shards {
		if s.Phase != metadata.Removed && (s.Phase != metadata.Up || !s.Volatile) && (s.Phase != metadata.Up || s.Short() || 1+len(s.InSyncBackups()) != copies || len(s.Unbacked()) > 0) {
			return fmt.Sprintf("shard %d is %s with %d backups", s.ID, s.Phase, len(s.InSyncBackups()))
		}
	}
	if files != holders*copies {
		return fmt.Sprintf("the disks have %d copies, and not %d", files, holders*copies)
	}
	return ""
}
