// Package filewatch tells when files have changed and have come to rest. It follows symbolic
// links, and it polls, so it works on any system and any mount.
package filewatch

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Interval is how often [Watch.Poll] is to be called.
const Interval = 500 * time.Millisecond

// Rest is counted in polls and not by the clock, since a machine that has stood still has
// kept the writer waiting too.
const (
	// pollsAfterSwap follow a link that was moved to a whole file. Others may follow it, as a key does its certificate.
	pollsAfterSwap = 2
	// pollsAfterWrite follow any other change. The writer may only be pausing, even in a file that is
	// new: one that was made under its name looks like one that was renamed to it.
	pollsAfterWrite = 10
)

// A stamp tells one version of a file from another. Its info is nil if there is no such file.
type stamp struct {
	info fs.FileInfo
	// target is the path with its links followed.
	target string
	// readable changes with the file's owner too.
	readable bool
	// midLine is set if the file ends at the end of a block, and not of a line.
	midLine bool
}

// blockBytes divides the size at which a buffered writer pauses, and at which a full disk stops one.
const blockBytes = 4096

func look(path string) stamp {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() { // opening a pipe can block for ever
		return stamp{}
	}
	file, err := os.Open(path)
	if err != nil {
		return stamp{info: info}
	}
	defer func() { _ = file.Close() }()
	if opened, err := file.Stat(); err == nil { // An NFS client's cache is renewed by opening.
		info = opened
	}
	s := stamp{info: info, readable: true}
	s.target, _ = filepath.EvalSymlinks(path) // empty if the file has gone since
	if size := info.Size(); size > 0 && size%blockBytes == 0 {
		var last [1]byte
		_, err := file.ReadAt(last[:], size-1)
		s.midLine = err != nil || last[0] != '\n'
	}
	return s
}

// swapped reports whether a link has been moved since an earlier stamp.
func (s stamp) swapped(earlier stamp) bool {
	return s.target != "" && earlier.target != "" && s.target != earlier.target
}

func (s stamp) equal(other stamp) bool {
	if s.info == nil || other.info == nil {
		return s.info == nil && other.info == nil
	}
	return os.SameFile(s.info, other.info) && s.readable == other.readable && s.info.Size() == other.info.Size() && s.info.ModTime().Equal(other.info.ModTime())
}

func (s stamp) empty() bool { return s.info != nil && s.info.Size() == 0 }

// A State is how some files were at one moment.
type State map[string]stamp

// Look returns their state now.
func Look(paths ...string) State {
	state := make(State, len(paths))
	for _, path := range paths {
		state[path] = look(path)
	}
	return state
}

// Again returns the state of the same files now.
func (s State) Again() State { return Look(slices.Collect(maps.Keys(s))...) }

// Changed lists the files that differ from an earlier state.
func (s State) Changed(earlier State) []string {
	return s.where(func(path string) bool { return !s[path].equal(earlier[path]) })
}

// Unfinished lists the changed files whose writer seems to have stopped short: those that have
// become empty, and those that break off at the end of a block, unless a link was moved to them.
func (s State) Unfinished(earlier State) []string {
	return s.where(func(path string) bool {
		now, was := s[path], earlier[path]
		return now.empty() && !was.empty() || now.midLine && !now.swapped(was) && !now.equal(was)
	})
}

func (s State) where(holds func(path string) bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s)), func(path string) bool { return !holds(path) })
}

// A Watch follows some files from a state on.
type Watch struct {
	last State
	// due is how many more polls must find no change; 0 if none is to be reported.
	due int
}

// New returns a watch on files that were in this state.
func New(from State) *Watch { return &Watch{last: from} }

// Poll looks at the files. Once for each time that they have changed and then come to rest,
// it returns their state, and otherwise nil.
func (w *Watch) Poll() State {
	now := w.last.Again()
	changed := now.Changed(w.last)
	for _, path := range changed {
		if w.due = max(w.due, pollsAfterSwap); !now[path].swapped(w.last[path]) {
			w.due = pollsAfterWrite
		}
	}
	if w.last = now; len(changed) > 0 || w.due == 0 {
		return nil
	}
	if w.due--; w.due > 0 {
		return nil
	}
	return now
}
