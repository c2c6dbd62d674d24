package metadata

import (
	"cmp"
	"reflect"
	"slices"
)

// A Phase is where a shard stands. Within one incarnation it only moves forward, in the
// order of the constants.
type Phase string

// The phases of a shard.
const (
	Joining Phase = "joining"
	Up      Phase = "up"
	Down    Phase = "down"
	Removed Phase = "removed"
)

// A Shard is the sessions and messages that one broker runs.
type Shard struct {
	ID uint32 `json:"id"`
	// Name, Group and Address are those of the node on which it began.
	Name     string `json:"name"`
	Group    string `json:"group,omitempty"`
	Address  string `json:"address,omitempty"`
	Volatile bool   `json:"volatile,omitempty"`

	Phase Phase `json:"phase"`
	// Changed is the index of the entry that set the Phase.
	Changed uint64 `json:"changed"`
	// Incarnation grows with each start, and fences the earlier ones. Epoch counts the starts
	// that were takeovers.
	Incarnation uint64 `json:"incarnation"`
	Epoch       uint32 `json:"epoch,omitempty"`
	// Node runs it or last did, on its copy called Source. Host describes that node after a takeover.
	Node   NodeID `json:"node,omitempty"`
	Source string `json:"source,omitempty"`
	Host   Host   `json:"host,omitzero"`

	// Served is set once it has been up.
	Served bool `json:"served,omitempty"`
	// Current says that it has the shared tables and knows every shard's sessions: it is up,
	// or no other shard has been up since it was.
	Current bool `json:"current,omitempty"`
	// Retired is set when it has moved all its sessions away, until its name is reused or
	// removed. Lost is set instead if it was given up with its sessions.
	Retired bool `json:"retired,omitempty"`
	Lost    bool `json:"lost,omitempty"`
	// Unseen is set with Lost if it never started in this cluster. A node that later comes from
	// another cluster with a copy of it brings it back.
	Unseen bool `json:"unseen,omitempty"`

	// Backups and MinCopies are its node's settings. Required is how many copies an
	// acknowledgement waits for at present, its own included.
	Backups   int `json:"backups,omitempty"`
	MinCopies int `json:"min_copies,omitempty"`
	Required  int `json:"required,omitempty"`
	// Plan has the nodes that are to hold its backups, best first.
	Plan   []NodeID `json:"plan,omitempty"`
	Copies []Copy   `json:"copies,omitempty"`
	// Version is that of the incarnation's last list of in-sync replicas.
	Version uint32 `json:"version,omitempty"`

	// Compare is set if the log does not know which copies are complete: the shard comes from
	// another cluster or format, or an operator has given up every copy that was. It starts
	// from the furthest of all, once the nodes named in Awaits have shown theirs.
	Compare bool     `json:"compare,omitempty"`
	Awaits  []string `json:"awaits,omitempty"`
}

// A Host is the node that runs a promoted replica.
type Host struct {
	// Shard is that node's own.
	Shard uint32 `json:"shard"`
	Name  string `json:"name"`
	Group string `json:"group"`
}

// Live reports whether the shard is joining or up.
func (s *Shard) Live() bool { return s.Phase == Joining || s.Phase == Up }

// Promoted reports whether a replica has taken over the shard.
func (s *Shard) Promoted() bool { return s.Epoch > 0 }

func (s Shard) equal(other Shard) bool {
	if !slices.Equal(s.Plan, other.Plan) || !slices.Equal(s.Copies, other.Copies) || !slices.Equal(s.Awaits, other.Awaits) {
		return false
	}
	s.Plan, s.Copies, s.Awaits = other.Plan, other.Copies, other.Awaits
	return reflect.DeepEqual(s, other)
}

// OwnCopy is the name of the copy that a shard has in the folder where it began.
const OwnCopy = "own"

// A CopyID names one copy of a shard.
type CopyID struct {
	Node NodeID `json:"node"`
	Name string `json:"name"`
}

// A Copy is one complete store of a shard's data, as it was at some time.
type Copy struct {
	CopyID
	Status Status `json:"status"`
	// Run is the last run of its node that is known to have had all of it. A later run may have
	// less, after a power cut or on a folder that was put back. It is 0 if that is known to have happened.
	Run uint64 `json:"run,omitempty"`
}

// A Status says what a copy is good for.
type Status string

// The statuses of a copy.
const (
	// InSync: every acknowledgement waits for it.
	InSync Status = "in-sync"
	// Eligible: it was in sync when acknowledgements stopped, so it still has them all.
	Eligible Status = "eligible"
	// Stale: it may lack something, and is kept until the shard has enough other copies.
	Stale Status = "stale"
	// Surplus: its node is to delete it.
	Surplus Status = "surplus"
)

// Complete reports whether the copy was given all that its shard has acknowledged.
func (c Copy) Complete() bool { return c.Status == InSync || c.Status == Eligible }

// Sound reports whether the copy is complete, and its folder is not known to have gone back since.
func (c Copy) Sound() bool { return c.Complete() && c.Run != 0 }

// Copy returns nil for a copy that the log does not know.
func (s *Shard) Copy(id CopyID) *Copy {
	if at := slices.IndexFunc(s.Copies, func(c Copy) bool { return c.CopyID == id }); at >= 0 {
		return &s.Copies[at]
	}
	return nil
}

// InSyncBackups lists the in-sync copies but for the one that the shard runs on.
func (s *Shard) InSyncBackups() (backups []CopyID) {
	for _, c := range s.Copies {
		if c.Status == InSync && c.CopyID != (CopyID{s.Node, s.Source}) {
			backups = append(backups, c.CopyID)
		}
	}
	return backups
}

// Short reports whether a live shard has too few copies to acknowledge anything.
func (s *Shard) Short() bool { return 1+len(s.InSyncBackups()) < s.Required }

// Unbacked lists the nodes of the plan that have no copy in sync.
func (s *Shard) Unbacked() []NodeID {
	return slices.DeleteFunc(slices.Clone(s.Plan), func(id NodeID) bool {
		return slices.ContainsFunc(s.Copies, func(c Copy) bool { return c.Node == id && c.Status == InSync })
	})
}

// Progress is how far a copy has come: the incarnation that last wrote it, and the position
// of that one's last commit in it.
type Progress struct {
	Incarnation uint64 `json:"incarnation,omitempty"`
	Position    uint64 `json:"position,omitempty"`
}

// Compare orders two copies of a shard. The further has all that was acknowledged in the other.
func (p Progress) Compare(other Progress) int {
	return cmp.Or(cmp.Compare(p.Incarnation, other.Incarnation), cmp.Compare(p.Position, other.Position))
}
