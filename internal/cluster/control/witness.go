package control

import (
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// returnLeases is how many leases the nodes with other copies get to return, before a witnessed copy is used alone.
const returnLeases = 2

// A witness is what Redis has seen of a node's last run. After a kill, a node cannot tell
// whether its folder has all that it had, so its copies are compared with others. If the nodes
// with those stay away, the presence that the last run left shows nearly as much: it misses only
// a folder that has lost no more than the run's last second.
type witness struct {
	// opened are the marks of the copies as this run found them.
	opened []metadata.Mark
	// run is the last run if the copies are as far as it had said, and otherwise 0.
	run uint64
}

// newWitness takes the run's first report. Opening the own store has added commits to it, which
// must not stand in for any that the folder has lost.
func newWitness(report *metadata.Report) witness {
	opened := slices.Clone(report.Marks)
	own, _ := report.Held(report.Home, metadata.OwnCopy)
	for i, mark := range opened {
		if mark.Shard == report.Home && mark.Name == metadata.OwnCopy {
			opened[i].Position = own.Progress.Position
		}
	}
	return witness{opened: opened}
}

// examine takes the last run's presence, or nil. It counts only on the server to which it was
// written, since a snapshot or a replica may have an older one.
func (w *witness) examine(last *Listed, server string) {
	if last == nil || server == "" || last.Server != server || len(last.Marks) == 0 {
		return
	}
	for _, was := range last.Marks {
		reached := func(now metadata.Mark) bool {
			return now.Shard == was.Shard && now.Name == was.Name && now.Position >= was.Position
		}
		if !slices.ContainsFunc(w.opened, reached) {
			return
		}
	}
	w.run = last.Run
}
