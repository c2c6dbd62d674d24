// Package agreement knows whether the nodes of a cluster have the same access files, from
// the digests that they tell each other. It does no I/O, and has the time passed in.
package agreement

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"
)

// The settings whose files are compared.
const (
	ACLFile      = "acl-file"
	PasswordFile = "password-file"
	JWTKeyFile   = "jwt-key-file"
	ClientCA     = "tls-client-ca"
	CRL          = "tls-crl"
)

// Settings lists them.
func Settings() []string { return []string{ACLFile, PasswordFile, JWTKeyFile, ClientCA, CRL} }

// Digests are those of one set of files, by setting. A setting that names no file has none.
type Digests map[string]string

// Files are one node's digests: the global ones under "", and those in force on each
// listener under the names by which other nodes may know that listener.
type Files map[string]Digests

// SameACLs reports whether two nodes let the same clients read the same topics. A listener
// that only one of them has makes no difference.
func (f Files) SameACLs(other Files) bool {
	for listener, here := range f {
		if there, has := other[listener]; has && here[ACLFile] != there[ACLFile] {
			return false
		}
	}
	return true
}

// A File is a setting, globally or on one listener.
type File struct{ Setting, Listener string }

// A Report is what a node says of its files.
type Report struct {
	Files Files `json:"files"`
	// Changing is set while its ACLs are not yet these, or what it has routed by its old ones is still on its way.
	Changing bool `json:"changing,omitempty"`
	// Number grows with each report of one run, since a report can overtake another.
	Number uint64 `json:"number"`
}

// A Table has the reports of all nodes, as one of them knows them.
type Table struct {
	name   string
	own    Report
	others map[Run]*other
}

// A Run is one start of another node.
type Run struct {
	Node        string
	Shard       uint32
	Incarnation uint64
}

type other struct {
	Report
	// awaitedUntil is zero while the node is up.
	awaitedUntil time.Time
}

// NewTable returns that of a node which has heard from no other.
func NewTable(name string, files Files) *Table {
	return &Table{name: name, own: Report{Files: files}, others: make(map[Run]*other)}
}

// Own is the report for the other nodes.
func (t *Table) Own() Report { return t.own }

// Begin notes the files that this node is about to put in force.
func (t *Table) Begin(files Files) {
	t.own = Report{Files: files, Changing: !t.own.Files.SameACLs(files), Number: t.own.Number + 1}
}

// End notes that they are in force.
func (t *Table) End() { t.own.Changing, t.own.Number = false, t.own.Number+1 }

// Hear takes another node's report.
func (t *Table) Hear(run Run, report Report) {
	if old := t.others[run]; old == nil || old.Number <= report.Number {
		t.others[run] = &other{Report: report}
	}
	t.forgetReplaced(run.Node)
}

// Lose notes the end of a run. The node is named in no difference from now on. But it may be
// the only one that has the new ACLs yet, so messages wait for its return until a time.
func (t *Table) Lose(run Run, until time.Time) {
	if o := t.others[run]; o != nil {
		o.awaitedUntil = until
	}
	t.forgetReplaced(run.Node)
}

// Await is Lose for a node that was down already when this one started, so that its ACLs are unknown.
func (t *Table) Await(node string, until time.Time) {
	heard := func(run Run) bool { return run.Node == node }
	if node != t.name && !slices.ContainsFunc(slices.Collect(maps.Keys(t.others)), heard) {
		t.others[Run{Node: node}] = &other{Report: Report{Changing: true}, awaitedUntil: until}
	}
}

// forgetReplaced ends the wait for a node that is back.
func (t *Table) forgetReplaced(node string) {
	for run, o := range t.others {
		if run.Node == node && o.awaitedUntil.IsZero() {
			maps.DeleteFunc(t.others, func(run Run, o *other) bool { return run.Node == node && !o.awaitedUntil.IsZero() })
			return
		}
	}
}

// Disputed reports whether another node's ACLs may allow what this one's deny.
func (t *Table) Disputed(now time.Time) bool {
	disputed := t.own.Changing
	for run, o := range t.others {
		if !o.awaitedUntil.IsZero() && !now.Before(o.awaitedUntil) {
			delete(t.others, run)
		} else {
			disputed = disputed || o.Changing || !t.own.Files.SameACLs(o.Files)
		}
	}
	return disputed
}

// A Difference is a file on which the running nodes do not agree.
type Difference struct {
	File
	// Groups has the names of the nodes that have the same, the largest group first.
	Groups [][]string
}

// Odd reports whether a node is one to look at: any outside the largest group, or any at
// all where no group is the largest.
func (d Difference) Odd(node string) bool {
	for i, group := range d.Groups {
		if slices.Contains(group, node) {
			return i > 0 || len(group) == len(d.Groups[1])
		}
	}
	return false
}

// Differences lists them by setting and listener. Of listeners that divide the nodes alike it
// has only the first, since one listener may go by two names.
func (t *Table) Differences() (differences []Difference) {
	running := map[string]Files{t.name: t.own.Files}
	for run, o := range t.others {
		if o.awaitedUntil.IsZero() {
			running[run.Node] = o.Files
		}
	}
	listeners := make(map[string]bool)
	for _, files := range running {
		for listener := range files {
			listeners[listener] = true
		}
	}
	for _, setting := range Settings() {
		for _, listener := range slices.Sorted(maps.Keys(listeners)) {
			file := File{setting, listener}
			groups := groupBy(file, running)
			told := func(d Difference) bool {
				return d.Listener != "" && d.Setting == setting && reflect.DeepEqual(d.Groups, groups)
			}
			if len(groups) > 1 && !slices.ContainsFunc(differences, told) {
				differences = append(differences, Difference{file, groups})
			}
		}
	}
	return differences
}

// groupBy returns nothing for a listener that follows the global setting on every node.
func groupBy(file File, nodes map[string]Files) [][]string {
	byDigest, own := make(map[string][]string), file.Listener == ""
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if digests, has := nodes[name][file.Listener]; has {
			digest := digests[file.Setting]
			byDigest[digest] = append(byDigest[digest], name)
			own = own || digest != nodes[name][""][file.Setting]
		}
	}
	if !own {
		return nil
	}
	return slices.SortedFunc(maps.Values(byDigest), func(a, b []string) int {
		return cmp.Or(cmp.Compare(len(b), len(a)), cmp.Compare(a[0], b[0]))
	})
}
