package cluster

import "github.com/heirmq/heirmq/internal/cluster/backplane"

// A lane is one of the pipes between two nodes, as one of them calls it.
type lane byte

const (
	wireLane lane = iota
	// What one node calls its feedLane, the other calls its fedLane.
	feedLane
	fedLane
	lanes
)

func (l lane) opposite() lane { return [...]lane{wireLane, fedLane, feedLane}[l] }

// A line names a pipe by its peer and its lane.
type line struct {
	backplane.Run
	lane lane
}
