package metadata

import "slices"

// defaultCopies is what an acknowledgement waits for, unless min-copies is set.
const defaultCopies = 2

// RequiredOn returns how many copies a shard's acknowledgements wait for, if it runs on a node.
func (s *State) RequiredOn(shard *Shard, owner NodeID) int {
	switch {
	case shard.Volatile:
		return 1
	case shard.MinCopies > 0:
		return shard.MinCopies
	case shard.Backups == 0:
		return 1
	}
	// A shard that is up does not begin to wait for a node that is only just joining.
	starting := shard.Phase != Up
	canHold := func(n *Node) bool { return n.Running && n.Capacity > 0 }
	var partners []*Node
	for i := range s.Nodes {
		if n := &s.Nodes[i]; n.ID != owner && n.HoldsData() && (n.Served || starting && n.Running) {
			if partners = append(partners, n); len(partners) > 1 && canHold(n) {
				return defaultCopies
			}
		}
	}
	if len(partners) == 0 {
		return 1
	}
	// A takeover by a node in local mode does not wait for a copy that no running node could hold.
	if host := s.Node(owner); host.Home != shard.ID && host.Backups == 0 && !slices.ContainsFunc(partners, canHold) {
		return 1
	}
	if len(partners) == 1 {
		home := s.HomeOf(partners[0].ID)
		if present := starting && partners[0].Running || home != nil && home.Phase == Up; !present {
			return 1
		}
	}
	return defaultCopies
}

// HasRoomOn reports whether enough nodes are running for a shard to get its copies, if it runs on a node.
func (s *State) HasRoomOn(shard *Shard, owner NodeID) bool {
	copies := 1
	for i := range s.Nodes {
		if n := &s.Nodes[i]; n.ID != owner && n.Running && n.HoldsData() && n.Capacity > 0 {
			copies++
		}
	}
	return copies >= s.RequiredOn(shard, owner)
}

// ReliesOn reports whether a node has the only vote, or a copy that some shard counts on. A node
// that drains should run until it has neither, since only then does it leave the cluster when it stops.
func (s *State) ReliesOn(id NodeID) bool {
	return slices.Equal(s.Voters(), []NodeID{id}) || slices.ContainsFunc(s.Shards, func(shard Shard) bool {
		return slices.ContainsFunc(shard.Copies, func(c Copy) bool { return c.Node == id && (c.Complete() || shard.Compare) })
	})
}

// Candidates lists the copies from which a shard that is down may start.
func (s *Shard) Candidates() []Copy {
	return slices.DeleteFunc(slices.Clone(s.Copies), func(c Copy) bool { return c.Status == Surplus || !s.Compare && !c.Complete() })
}

// Awaited names the nodes that are not running, and keep a shard that is down from starting.
//
// One complete copy is enough if its node has kept running, or was stopped cleanly. Otherwise
// that node may have lost some of it, and so many copies must be compared that one of them is
// on a disk that has lost nothing.
func (s *State) Awaited(shard *Shard) (names []string) {
	candidates, present, trusted := shard.Candidates(), map[NodeID]bool{}, false
	for _, c := range candidates {
		if n := s.Node(c.Node); n.Running {
			present[n.ID], trusted = true, trusted || c.Run == n.Run
		} else {
			names = append(names, n.Name)
		}
	}
	if shard.Compare {
		// Any of the awaited may know of a later incarnation.
		for _, other := range s.Shards {
			names = append(names, other.Awaits...)
		}
	} else if trusted || len(present) >= max(shard.Required, defaultCopies) {
		return nil
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// TakeoverDue reports whether a shard is down, and a running node has a copy from which it
// will start once nothing is [State.Awaited].
func (s *State) TakeoverDue(shard *Shard) bool {
	return shard.Phase == Down && slices.ContainsFunc(shard.Candidates(), func(c Copy) bool { return s.Runs(c.Node) && s.HasRoomOn(shard, c.Node) })
}

// HoldsUpClients reports whether no client may connect until a shard that is down has started
// again. It may hold a client's will, or earlier messages that new ones would overtake. While no
// node with a copy runs, only a shard that wants several backups puts that order before serving.
func (s *State) HoldsUpClients(shard *Shard) bool {
	stranded := !slices.ContainsFunc(shard.Candidates(), func(c Copy) bool { return s.Runs(c.Node) })
	return s.TakeoverDue(shard) || shard.Phase == Down && shard.Served && shard.Backups > 1 && stranded
}

// KnowsAll reports whether a shard may rely on its own store for the shared tables and the
// sessions of other shards. If not, it must have them from one that is [Shard.Current].
func (s *State) KnowsAll(shard *Shard) bool {
	return shard.Current || !slices.ContainsFunc(s.Shards, func(other Shard) bool { return other.Current })
}
