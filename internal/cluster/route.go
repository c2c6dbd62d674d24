package cluster

import (
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// A route is the way that a pipe's frames take.
type route struct {
	// next is the node in whose inbox they are put, and local says that it is the
	// one in the group's Redis.
	next  backplane.Run
	local bool
	// gate unpacks them in another group. It is zero if they go straight.
	gate backplane.Run
	// shared is set if other pipes pass through the same gate.
	shared bool
}

func (r route) straight() bool { return r.gate == backplane.Run{} }

// routes are those of the wires, and never change. Every node reads an inbox in
// the cluster's Redis, so that way is right for any that has none, and for the
// other lanes.
type routes map[backplane.Run]route

func (table routes) to(peer line) route {
	if found, ok := table[peer.Run]; ok && peer.lane == wireLane {
		return found
	}
	return route{next: peer.Run}
}

// direct returns the way to a node that passes through no other.
func (table routes) direct(peer backplane.Run) route {
	return route{next: peer, local: table[peer].local && table[peer].straight()}
}

// planRoutes takes what the node calls its group's Redis at this moment, which
// the View may not show yet.
func planRoutes(view *View, groupRedis string) routes {
	home, table := view.Self.Site(), routes{}
	// The node itself is in neither map.
	gates, sizes := map[string]backplane.Run{}, map[string]int{}
	for _, m := range view.Members {
		if !m.Live() {
			continue
		}
		if sizes[m.Site()]++; !m.Promoted() && view.Representatives[m.Group] == m.Name {
			gates[m.Group] = m.run()
		}
		if m.Site() == home && inUse(groupRedis) && m.Notice.GroupRedis == groupRedis {
			table[m.run()] = route{next: m.run(), local: true}
		}
	}
	for _, m := range view.Members {
		if !m.Live() || m.Site() == home {
			continue
		}
		// A site where only inherited shards run has no representative.
		way := route{next: m.run(), gate: m.run()}
		if gate, found := gates[m.Site()]; found {
			way = route{next: gate, gate: gate, shared: sizes[m.Site()] > 1}
		}
		if own, found := gates[home]; found {
			way.next, way.local = own, table[own].local
		}
		table[m.run()] = way
	}
	return table
}

// steer has each pipe whose way has changed ask at once what was lost on the old one.
func (s *switchboard) steer(table routes) {
	old, now := *s.routes.Swap(&table), time.Now()
	s.border.trim(now)
	if len(table)+len(old) > 0 {
		for to, p := range s.sending() {
			if table.to(to) != old.to(to) {
				p.reroute(now)
			}
		}
	}
	s.border.trim(now)
}

func (s *switchboard) route(to line) route { return s.routes.Load().to(to) }
