package cluster

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// watchGroup logs what an operator should know of the node's group, until the node stops.
func (n *Node) watchGroup() {
	// When a group's Redis is emptied, the nodes learn its new identity one by one. A
	// mismatch that brief is not worth a warning.
	mismatches := mismatches{patience: 3 * monitorInterval(n.lease)}
	represented := false
	for {
		view := n.View()
		represents := view.represents()
		if represents && !represented {
			n.log.Info("this node now represents its group", "group", view.Self.Group)
		}
		represented = represents
		for _, m := range mismatches.review(&view, time.Now()) {
			n.log.Warn("two nodes of a group disagree about --group-redis, so the traffic between them goes through the cluster's Redis; "+
				"give both the same", "group", m.Group, "node", m.Name, "difference", difference(view.Self, m))
		}
		select {
		case <-view.Outdated:
		case <-n.ctx.Done():
			return
		}
	}
}

// represents reports whether this node is its group's representative, and there is another
// group to exchange traffic with.
func (v *View) represents() bool {
	return v.Self.State == Up && v.Representatives[v.Self.Group] == v.Self.Name &&
		slices.ContainsFunc(v.Members, func(m Member) bool { return m.Live() && m.Site() != v.Self.Group })
}

// difference says how two members disagree about their group's Redis, if they are known to.
func difference(self, other Member) string {
	switch own, theirs := self.Notice.GroupRedis, other.Notice.GroupRedis; {
	case own != "" && theirs == "":
		return "that node has none"
	case own == "" && theirs != "":
		return "this node has none"
	case inUse(own) && inUse(theirs) && own != theirs:
		return "they reach different servers or databases"
	}
	return ""
}

// mismatches tracks the nodes of this group whose --group-redis differs from this node's.
type mismatches struct {
	patience time.Duration
	// since says when each mismatch was first seen. It is the zero time once review has
	// reported it.
	since map[backplane.Run]time.Time
}

// review returns each member once, when it has disagreed for long enough.
func (ms *mismatches) review(view *View, now time.Time) (due []Member) {
	before := ms.since
	ms.since = map[backplane.Run]time.Time{}
	for _, m := range view.Members {
		// A promoted replica has its host's setting, and the host is checked as a member
		// itself.
		if !m.Live() || m.Promoted() || m.Group != view.Self.Group || difference(view.Self, m) == "" {
			continue
		}
		since, known := before[m.run()]
		if !known {
			since = now
		} else if !since.IsZero() && now.Sub(since) >= ms.patience {
			since, due = time.Time{}, append(due, m)
		}
		ms.since[m.run()] = since
	}
	return due
}
