package cluster

import (
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// A route is the path that a stream's frames take.
type route struct {
	// next is the first hop: the node in whose inbox the frames are put. local says to use
	// its inbox in the group's Redis.
	next  backplane.Run
	local bool
	// gateway is the node that unpacks the frames in another group. It is zero if they go
	// straight to the receiver.
	gateway backplane.Run
	// shared is set if streams to other nodes pass through the same gateway. Only then can
	// there be duplicates to remove.
	shared bool
}

func (r route) straight() bool { return r.gateway == backplane.Run{} }

// routes has the routes of peer streams, by peer. A table is replaced, never changed.
// Replication streams, and peers without an entry, go straight to the peer's inbox in the
// cluster's Redis, which every node reads.
type routes map[backplane.Run]route

func (table routes) to(peer streamID) route {
	if found, ok := table[peer.Run]; ok && peer.kind == peerStream {
		return found
	}
	return route{next: peer.Run}
}

// direct returns the route to a node that bypasses the representatives.
func (table routes) direct(peer backplane.Run) route {
	return route{next: peer, local: table[peer].local && table[peer].straight()}
}

// planRoutes works out the routes for a view. groupRedis is the current identity of this
// node's group Redis, which the view may not show yet.
func planRoutes(view *View, groupRedis string) routes {
	ownSite, table := view.Self.Site(), routes{}
	// The node itself is in neither map.
	gateways, sizes := map[string]backplane.Run{}, map[string]int{}
	for _, m := range view.Members {
		if !m.Live() {
			continue
		}
		if sizes[m.Site()]++; !m.Promoted() && view.Representatives[m.Group] == m.Name {
			gateways[m.Group] = m.run()
		}
		if m.Site() == ownSite && inUse(groupRedis) && m.Notice.GroupRedis == groupRedis {
			table[m.run()] = route{next: m.run(), local: true}
		}
	}
	for _, m := range view.Members {
		if !m.Live() || m.Site() == ownSite {
			continue
		}
		// A site where only promoted replicas run has no representative, so each is its own
		// gateway.
		path := route{next: m.run(), gateway: m.run()}
		if gateway, found := gateways[m.Site()]; found {
			path = route{next: gateway, gateway: gateway, shared: sizes[m.Site()] > 1}
		}
		if own, found := gateways[ownSite]; found {
			path.next, path.local = own, table[own].local
		}
		table[m.run()] = path
	}
	return table
}

// setRoutes installs a new table. Each stream whose route has changed sends a probe at
// once, to learn what was lost on the old route.
func (m *multiplexer) setRoutes(table routes) {
	old, now := *m.routes.Swap(&table), time.Now()
	m.cache.trim(now)
	if len(table)+len(old) > 0 {
		for to, s := range m.sending() {
			if table.to(to) != old.to(to) {
				s.reroute(now)
			}
		}
	}
	m.cache.trim(now)
}

func (m *multiplexer) route(to streamID) route { return m.routes.Load().to(to) }
