package simulation

import (
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

var epoch = time.Unix(1_800_000_000, 0)

// A node is a machine: a clock, a disk, a way to Redis, and at times a process.
type node struct {
	*world
	settings metadata.Settings
	offset   time.Duration
	rate     float64

	disk *disk
	hang hang
	full bool
	// old is an earlier copy of the folder, or nil. putBack is set from its use until the cluster is whole.
	old                  *disk
	putBack, everPutBack bool
	// folders counts the times that its folder has been replaced by a copy.
	folders int
	// disowned is the id under which the node has learned that its folder was put back.
	disowned metadata.NodeID

	server *server
	cut    bool

	// process is nil while the node is stopped. refusal is why the last one was turned away, if it was.
	process *process
	refusal error
	// away is set while nobody can start the node, and givenUp once an operator has done without its folder.
	away, givenUp bool
}

func (n *node) name() string { return n.settings.Name }

func (n *node) holdsData() bool { return !n.settings.VoteOnly && !n.settings.Volatile }

func (n *node) clock() time.Time {
	return epoch.Add(n.offset + time.Duration(float64(n.now)*n.rate))
}

// until returns how long it truly takes for the node's clock to reach a time.
func (n *node) until(t time.Time) time.Duration {
	return max(time.Duration(float64(t.Sub(n.clock()))/n.rate), 0) + time.Microsecond
}

// start does nothing if the node is running or cannot be started.
func (n *node) start() {
	switch {
	case n.process != nil || n.away:
	case n.hang != nothingHangs:
		n.after(n.lease/2, n.start)
	default:
		n.note("%s starts", n.name())
		n.refusal = nil
		n.newProcess()
	}
}

// kill ends the process at once. What it has not synced is lost.
func (n *node) kill() {
	if p := n.process; p != nil {
		n.note("%s is gone", n.name())
		p.halt()
		if p.dead, n.process = true, nil; n.settings.Volatile {
			n.disk = newDisk()
			n.ledger.losses++
		}
	}
}

// setHang lets the writes that were held up go on, if the hang is over.
func (n *node) setHang(level hang) {
	if n.hang = level; n.process != nil && level == nothingHangs {
		p := n.process
		for _, retry := range p.stuck {
			p.after(0, retry)
		}
		p.stuck = nil
	}
}

// present lists the nodes that are meant to be running.
func (w *world) present() (nodes []*node) {
	for _, n := range w.nodes {
		if !n.away {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// withID returns the node whose folder has an id, or nil.
func (w *world) withID(id metadata.NodeID) *node {
	for _, n := range w.nodes {
		if n.disk.saved.ID == id {
			return n
		}
	}
	return nil
}
