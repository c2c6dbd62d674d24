package control

import (
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

// Protocol is the highest version of what nodes say to each other that this release speaks.
// The control log records the highest that all members speak, and a node that lacks that one
// is refused. So a release that raises it must go on speaking the one before until then.
const Protocol = 1

// A Message goes from one node to another through Redis, which may lose, repeat, delay or reorder it.
type Message struct {
	From    metadata.NodeID  `json:"from"`
	To      metadata.NodeID  `json:"to"`
	Cluster metadata.Cluster `json:"cluster"`
	// Run is the sender's. Basis and Writes count the writes to its control file, at the start
	// of that run and now.
	Run    uint64 `json:"run"`
	Basis  uint64 `json:"basis"`
	Writes uint64 `json:"writes"`

	// One of these is set. Raft is in that library's encoding.
	Raft    []byte   `json:"raft,omitempty"`
	Request *Request `json:"request,omitempty"`
	Answer  *Answer  `json:"answer,omitempty"`
	// Pulse is the term in which the sender leads.
	Pulse uint64 `json:"pulse,omitempty"`
	// Forgot is a run of the receiver's, whose folder the sender knows to have gone back.
	Forgot uint64 `json:"forgot,omitempty"`
}

// A Request takes a node's report to the leader, and asks for a lease.
type Request struct {
	Report metadata.Report `json:"report"`
	// Seq numbers the run's requests, and Revision its reports.
	Seq      uint64 `json:"seq"`
	Revision uint64 `json:"revision"`
	// Asked is the time by the sender's clock. Echo is from the leader's last answer, and
	// shows that the request is recent.
	Asked time.Duration `json:"asked"`
	Echo  Stamp         `json:"echo"`
	// Quiet is how long ago the sender last helped an earlier leader to grant leases.
	Quiet time.Duration `json:"quiet"`
	// Urgent is set while the sender has less than half a lease. Index is that of its state.
	Urgent bool   `json:"urgent,omitempty"`
	Index  uint64 `json:"index"`
	// Admitted says that the log has listed the run.
	Admitted bool `json:"admitted,omitempty"`
	// Server is the identity of its Redis.
	Server string `json:"server,omitempty"`
}

// A Stamp is a time on one leader's clock.
type Stamp struct {
	Run  uint64        `json:"run"`
	Term uint64        `json:"term"`
	At   time.Duration `json:"at"`
}

// An Answer is the leader's to a Request of one run.
type Answer struct {
	Run   uint64 `json:"run"`
	Stamp Stamp  `json:"stamp"`
	// Grant is nil if the request was not recent, or the node is refused.
	Grant   *Grant `json:"grant,omitempty"`
	Refusal string `json:"refusal,omitempty"`
	// Over tells a run that it has ended. Its node is no longer a member, so the log cannot tell it.
	Over bool `json:"over,omitempty"`
}

// A Grant is a lease from the time of asking. It holds once the node has applied the log up
// to Index, if the node is running there.
type Grant struct {
	Asked time.Duration `json:"asked"`
	Index uint64        `json:"index"`
}

// A Presence is what a node writes in Redis for all to see. By it nodes find each other. No
// decision about data rests on it.
type Presence struct {
	ID   metadata.NodeID `json:"id"`
	Name string          `json:"name"`
	Run  uint64          `json:"run"`
	// Beat grows each time that it is written. It is no longer renewed once Left is set.
	Beat   uint64        `json:"beat"`
	Left   bool          `json:"left,omitempty"`
	Lease  time.Duration `json:"lease"`
	Writes uint64        `json:"writes"`
	// Volatile is set for a node without a folder.
	Volatile bool `json:"volatile,omitempty"`

	// Cluster is zero until the node has founded or joined one. Admitted says that the log lists this run.
	Cluster  metadata.Cluster  `json:"cluster,omitzero"`
	Admitted bool              `json:"admitted,omitempty"`
	GivenUp  []metadata.NodeID `json:"given_up,omitempty"`
	// Leads is the term in which it is the leader, or 0. LastTerm and LastIndex are its log's.
	Leads     uint64 `json:"leads,omitempty"`
	LastTerm  uint64 `json:"last_term,omitempty"`
	LastIndex uint64 `json:"last_index,omitempty"`
	// StateGeneration and StateIndex are those of its state, which it keeps while it waits for a new log.
	StateGeneration uint64 `json:"state_generation,omitempty"`
	StateIndex      uint64 `json:"state_index,omitempty"`

	// Founding says that it is about to found a cluster.
	Founding bool `json:"founding,omitempty"`
	// Recover is set while an operator's request for a recovery stands.
	Recover RecoveryOrder `json:"recover,omitzero"`
	// Marks are those of its report, and Server is the Redis that it was last polling.
	Marks  []metadata.Mark `json:"marks,omitempty"`
	Server string          `json:"server,omitempty"`
	// Folder is that of its [Config].
	Folder string `json:"folder,omitempty"`
	// Bytes has the size of each shard that it runs, for operators.
	Bytes map[uint32]int64 `json:"bytes,omitempty"`
}

// A RecoveryOrder is the recovery that an operator has agreed to.
type RecoveryOrder struct {
	// Generation is the one that it begins. So an order causes one recovery at most.
	Generation uint64 `json:"generation"`
	// Survivors is how many nodes were running. It is not carried out with fewer.
	Survivors int `json:"survivors"`
}

// A Poll is one atomic visit to Redis, which is answered by a Roll.
type Poll struct {
	// Presence is written, unless it is nil.
	Presence *Presence
	// Claim, unless it is zero, asks to win a round. The server that it names grants that if
	// nobody has won that round or a later one.
	Claim metadata.TieBreaker
	// Forget has the nodes whose presence and inbox are to be deleted.
	Forget []metadata.NodeID
	// Brief asks for no Nodes, if this is still the Server of the presence and has the last one.
	Brief bool
}

// A Roll is what Redis has, after a Poll.
type Roll struct {
	// Micros is the time on Redis's clock.
	Micros int64
	// Nodes are sorted by id. Brief says that they, and the round, have been left out.
	Nodes []Listed
	Brief bool
	// Server changes when Redis restarts, fails over or is flushed. It is empty if the server will not tell.
	Server string
	// Winner has won Round.
	Round  uint64
	Winner metadata.NodeID
}

// Listed is a presence, and how long ago it was written.
type Listed struct {
	Presence
	Age time.Duration
}

func (l *Listed) present() bool { return !l.Left && l.Age <= l.Lease }

// Saved is all that a node keeps in its control file.
type Saved struct {
	ID metadata.NodeID `json:"id"`
	// Writes counts the writes to the file.
	Writes uint64 `json:"writes"`
	// Stopped is the last run that ended with all its data on the disk.
	Stopped uint64 `json:"stopped,omitempty"`
	// Home is the node's own shard, once the log has listed it.
	Home uint32 `json:"home,omitempty"`
	// GivenUp is set for good once a recovery has left the node behind.
	GivenUp bool `json:"given_up,omitempty"`
	// Imports are the shards of the younger cluster that the node has left, until the older has them.
	Imports []metadata.Shard `json:"imports,omitempty"`

	// Cluster is the Raft group that the node is in. State may be of an earlier generation,
	// while the node waits for its first snapshot.
	Cluster metadata.Cluster `json:"cluster,omitzero"`
	State   *metadata.State  `json:"state,omitempty"`
	Log     SavedLog         `json:"log,omitzero"`
}

// A SavedLog is Raft's stable storage.
type SavedLog struct {
	Term   uint64 `json:"term,omitempty"`
	Vote   uint64 `json:"vote,omitempty"`
	Commit uint64 `json:"commit,omitempty"`
	// StateTerm is that of the State's last entry. It is 0 if the State is not of this log.
	StateTerm uint64 `json:"state_term,omitempty"`
	// Entries follow the State, in Raft's encoding.
	Entries [][]byte `json:"entries,omitempty"`
}
