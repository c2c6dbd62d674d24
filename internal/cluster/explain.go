package cluster

import (
	"fmt"
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/control"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// ErrBlocked is matched by a wait for other nodes to start, or for an operator.
var ErrBlocked = control.ErrBlocked

// explainWait says why a shard on a node is not up, and what an operator can do. It is nil
// if the log shows no reason.
func explainWait(status *Status, s *metadata.Shard) error {
	state, self := status.State, status.ID
	switch {
	case s.Phase != Up && len(status.Absent) > 0:
		return control.WaitingForLeases(status.Absent)
	case s.Phase == Down:
		return ExplainAwaited(state, s)
	case s.Phase != Joining:
		return nil
	case state.ShortOfNodes():
		return fmt.Errorf("waiting for the %d nodes of expect-nodes to join", state.Expect)
	case s.Short() && !state.HasRoomOn(s, self):
		return fmt.Errorf("%w for enough nodes to hold the %d copies that an acknowledgement needs; start more, give them backup-capacity, or lower min-copies", ErrBlocked, s.Required)
	case s.Short() && len(s.Plan) == 0:
		return fmt.Errorf("waiting for a node with room for a backup, since an acknowledgement needs %d copies; "+
			"if this lasts, free disk space or raise backup-capacity", s.Required)
	case len(s.Unbacked()) > 0:
		return fmt.Errorf("waiting for its backups on %s to catch up", namesOf(state, s.Unbacked()))
	}
	var hosted []string
	for i := range state.Shards {
		other := &state.Shards[i]
		if other.Current && other.Phase == Down && !state.KnowsAll(s) && ExplainAwaited(state, other) != nil {
			return ExplainAwaited(state, other)
		}
		if slices.Contains(other.Unbacked(), self) {
			hosted = append(hosted, other.Name)
		}
	}
	if len(hosted) > 0 && !s.Promoted() {
		return fmt.Errorf("waiting for its copies of %s to catch up", control.Nodes(hosted))
	}
	return nil
}

// ExplainAwaited says which nodes keep a shard that is down from starting; nil if none does.
func ExplainAwaited(state *metadata.State, s *metadata.Shard) error {
	awaited := state.Awaited(s)
	if s.Phase != Down || len(awaited) == 0 {
		return nil
	}
	advice := "start what is missing"
	// An empty folder is refused the name of a node that has the only copy.
	if len(s.Candidates()) > 1 {
		advice += ", with an empty folder if its disk is lost"
	}
	return fmt.Errorf("%w for %s, which may have the latest copy of the sessions of node %s; %s, or give it up with \"heirmq cluster remove %s\"",
		ErrBlocked, control.Nodes(awaited), s.Name, advice, awaited[0])
}

func namesOf(state *metadata.State, ids []metadata.NodeID) string {
	var names []string
	for _, id := range ids {
		names = append(names, state.Node(id).Name)
	}
	slices.Sort(names)
	return control.Nodes(names)
}
