package cluster

import (
	"time"

	"github.com/heirmq/heirmq/internal/backplane"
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

// routes never change. Every node reads an inbox in the cluster's Redis, so that
// way is right for any that has none.
type routes map[line]route

func (table routes) to(peer line) route {
	if found, ok := table[peer]; ok {
		return found
	}
	return route{next: peer.Run}
}

// direct returns the way to a node that passes through no other, as a feed's does.
func (table routes) direct(peer backplane.Run) route { return table.to(line{peer, feedLane}) }

func planRoutes(view *View) routes {
	self := view.Self
	gates, sizes := map[string]Member{}, map[string]int{}
	for _, m := range view.Members {
		if !m.Live() {
			continue
		}
		if sizes[m.Site()]++; !m.Inherited() && view.Representatives[m.Group] == m.Name {
			gates[m.Group] = m
		}
	}
	direct := func(m Member) route {
		redis := m.Notice.GroupRedis
		return route{next: m.run(), local: m.Site() == self.Site() && redis != "" && redis == self.Notice.GroupRedis}
	}
	table := routes{}
	for _, m := range view.Members {
		if !m.Live() {
			continue
		}
		if way := direct(m); way.local {
			for lane := range lanes {
				table[line{m.run(), lane}] = way
			}
		}
		if m.Site() == self.Site() {
			continue
		}
		// A site where only inherited shards run has no representative.
		way := route{next: m.run(), gate: m.run()}
		if gate, found := gates[m.Site()]; found {
			way = route{next: gate.run(), gate: gate.run(), shared: sizes[m.Site()] > 1}
		}
		if own, found := gates[self.Site()]; found {
			way.next, way.local = own.run(), direct(own).local
		}
		table[line{m.run(), wireLane}] = way
	}
	return table
}

// steer follows a new View. A pipe whose way has changed asks at once what was
// lost on the old one. It needs the Node's mutex.
func (s *switchboard) steer(view *View) {
	table, now := planRoutes(view), time.Now()
	old := *s.routes.Swap(&table)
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
