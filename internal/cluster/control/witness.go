package control

import (
	"slices"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// returnLeases is how many leases the nodes with other copies get to return, before a witnessed copy is used alone.
const returnLeases = 2

// A witness shows that a node's last run was only killed, and its folder has all that it had.
// Without one, the node's copies must be compared with others. Two things must agree: the
// folder is the very same, on a machine that has not restarted, and its copies are as far as
// the last run had said in Redis.
type witness struct {
	// opened are the marks of the copies as this run found them.
	opened []metadata.Mark
	// folder is that of the run's [Config].
	folder string
	// run is the last run if the copies are as far as it had said, and otherwise 0.
	run uint64
}

// newWitness takes the run's first report. Opening the own store has added commits to it, which
// must not stand in for any that the folder has lost.
func newWitness(config *Config) witness {
	report := &config.Report
	opened := slices.Clone(report.Marks)
	own, _ := report.Held(report.Home, metadata.OwnCopy)
	for i, mark := range opened {
		if mark.Shard == report.Home && mark.Name == metadata.OwnCopy {
			opened[i].Position = own.Progress.Position
		}
	}
	return witness{opened: opened, folder: config.Folder}
}

// examine takes the last run's presence, or nil. It counts only on the server to which it was
// written, since a snapshot or a replica may have an older one.
func (w *witness) examine(last *Listed, server string) {
	if last == nil || w.folder == "" || last.Folder != w.folder || server == "" || last.Server != server || len(last.Marks) == 0 {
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
