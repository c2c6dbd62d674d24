package controller

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

func speaking(name string, protocol int) metadata.Report {
	report := metadata.Report{Settings: settings(name)}
	report.Settings.Protocol = protocol
	return report
}

func TestTheProtocolIsTheHighestThatAllMembersSpeak(t *testing.T) {
	c := newCluster()
	for _, step := range []struct {
		id           metadata.NodeID
		speaks, want int
	}{{1, 1, 1}, {2, 2, 1}, {1, 3, 2}, {2, 3, 3}} {
		if c.start(t, step.id, speaking(fmt.Sprint("n", step.id), step.speaks)); c.Protocol != step.want {
			t.Fatalf("after %+v the protocol is %d", step, c.Protocol)
		}
	}
}

func TestANodeThatLacksTheProtocolIsRefused(t *testing.T) {
	c, old := newCluster(), speaking("b", 1)
	c.start(t, 1, speaking("a", 2))
	if err := Refusal(c.State, 2, &old); err == nil || !strings.Contains(err.Error(), "protocol 2") {
		t.Errorf("got %v, want a refusal that names the protocol", err)
	}
	if c.start(t, 2, old); c.Node(2) != nil || c.Protocol != 2 {
		t.Errorf("got the nodes %+v at protocol %d, want it left out", c.Nodes, c.Protocol)
	}
}

func TestAFullClusterAdmitsOnlyNamesThatItHas(t *testing.T) {
	state := &metadata.State{}
	for i := range metadata.MaxNodes {
		state.PutNode(metadata.Node{ID: metadata.NodeID(i + 1), Settings: settings(fmt.Sprint("n", i))})
	}
	if err := Refusal(state, 1000, new(speaking("other", 1))); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("got %v, want a refusal that names the limit", err)
	}
	if err := Refusal(state, 1000, new(speaking("n7", 1))); err != nil {
		t.Errorf("a replacement is refused: %v", err)
	}
}
