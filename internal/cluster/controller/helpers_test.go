package controller

import (
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// A cluster is a state, and the reports from which the next is decided. Node 1 leads.
type cluster struct {
	*metadata.State
	heard map[metadata.NodeID]Heard
}

func newCluster() *cluster {
	founder := metadata.Node{ID: 1, Voter: true, Settings: settings("a")}
	return &cluster{State: &metadata.State{Index: 1, Nodes: []metadata.Node{founder}}, heard: map[metadata.NodeID]Heard{}}
}

func settings(name string) metadata.Settings {
	return metadata.Settings{Name: name, Lease: time.Second, Protocol: 1, Backups: 1, Capacity: 1 << 30}
}

// start has a node report from now on, and decides until nothing changes.
func (c *cluster) start(t *testing.T, id metadata.NodeID, report metadata.Report) {
	t.Helper()
	c.heard[id] = Heard{Report: report, Run: uint64(id), Basis: 1, CaughtUp: true}
	for range 20 {
		for id, heard := range c.heard {
			heard.Seen = c.Index
			c.heard[id] = heard
		}
		next := Decide(c.State, Input{Leader: 1, Heard: c.heard})
		if _, differs := c.Diff(next); !differs {
			return
		}
		next.Index++
		c.State = next
		for id, heard := range c.heard {
			if c.Runs(id) { // A node stops sending them once it is admitted.
				heard.Imports = nil
				c.heard[id] = heard
			}
		}
	}
	t.Fatal("the decisions do not come to rest")
}
