package replica

import (
	"slices"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/topology"
)

// A planner decides which nodes host which replicas, while its node is the coordinator.
// Each plan starts from the last, and a new coordinator's first plan from the replicas
// that exist, so that few replicas move.
type planner struct{ last map[uint32][]uint32 }

func (p *planner) plan(view *cluster.View) map[uint32][]uint32 {
	if !view.Coordinates() {
		p.last = nil
		return nil
	}
	var nodes []topology.Node
	for _, m := range append([]cluster.Member{view.Self}, view.Members...) {
		if !m.Live() {
			continue
		}
		n := m.Notice
		node := topology.Node{Shard: m.Shard, Group: m.Site(), Wanted: n.Wanted, Bytes: n.Bytes, Host: m.Host.Shard, Backups: p.last[m.Shard]}
		if !n.Draining && !n.Full {
			node.Capacity = n.Capacity
		}
		if node.Backups == nil || m.Promoted() {
			for _, backup := range m.Backups {
				if holder, found := view.HostOf(backup); found && !slices.Contains(node.Backups, holder.Shard) {
					node.Backups = append(slices.Clip(node.Backups), holder.Shard)
				}
			}
		}
		nodes = append(nodes, node)
	}
	p.last = topology.Choose(nodes)
	return p.last
}
