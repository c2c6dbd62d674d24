package cluster

import (
	"slices"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
)

// watchGroup logs what an operator should know of the node's group, until the node stops.
func (n *Node) watchGroup() {
	// The nodes find the new identity of an emptied Redis one by one.
	disputes := disputes{patience: 3 * siteInterval(n.options.Lease)}
	represented := false
	for {
		view := n.View()
		represents := view.represents()
		if represents && !represented {
			n.log.Info("this node now represents its group", "group", view.Self.Group)
		}
		represented = represents
		for _, m := range disputes.review(&view, time.Now()) {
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

// represents reports whether the node stands for its group before some other.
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

// disputes remember which nodes of the group disagree with this one.
type disputes struct {
	patience time.Duration
	// since is the zero time for those that review has returned.
	since map[backplane.Run]time.Time
}

// review returns each member once, when it has disagreed for long enough.
func (d *disputes) review(view *View, now time.Time) (due []Member) {
	before := d.since
	d.since = map[backplane.Run]time.Time{}
	for _, m := range view.Members {
		// An inherited shard has the setting of its heir, who is a member too.
		if !m.Live() || m.Promoted() || m.Group != view.Self.Group || difference(view.Self, m) == "" {
			continue
		}
		since, known := before[m.run()]
		if !known {
			since = now
		} else if !since.IsZero() && now.Sub(since) >= d.patience {
			since, due = time.Time{}, append(due, m)
		}
		d.since[m.run()] = since
	}
	return due
}
