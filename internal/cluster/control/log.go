package control

import (
	"encoding/json"
	"errors"
	"io"
	"log"
	"math"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

const (
	// electionTicks is how long a follower stays loyal to a silent leader, and how long a leader
	// goes on without hearing from a majority.
	electionTicks = 4
	// keptEntries stay in memory after they are applied, so that a follower that is a little
	// behind needs no snapshot.
	keptEntries = 64
)

var (
	errDiverged   = errors.New("the control log has an entry that does not follow this node's state")
	errIncomplete = errors.New("a part of its log is missing")
)

// A raftLog is one node's part of one Raft group, and the state that it has applied.
type raftLog struct {
	*raft.RawNode
	storage storage
}

// A storage is Raft's in memory. Its snapshot is always the latest state, since a new member
// accepts only one that lists it.
type storage struct {
	*raft.MemoryStorage
	// state is nil until the first snapshot.
	state *metadata.State
}

func (s *storage) Snapshot() (*raftpb.Snapshot, error) {
	if s.state == nil {
		return s.MemoryStorage.Snapshot()
	}
	term, err := s.Term(s.state.Index)
	return snapshotOf(s.state, term), err
}

func snapshotOf(state *metadata.State, term uint64) *raftpb.Snapshot {
	members := &raftpb.ConfState{}
	for _, n := range state.Nodes {
		if n.Voter {
			members.Voters = append(members.Voters, uint64(n.ID))
		} else {
			members.Learners = append(members.Learners, uint64(n.ID))
		}
	}
	return &raftpb.Snapshot{Data: must(json.Marshal(state)), Metadata: &raftpb.SnapshotMetadata{ConfState: members, Index: new(state.Index), Term: &term}}
}

func openLog(saved *Saved) (*raftLog, error) {
	l := &raftLog{storage: storage{MemoryStorage: raft.NewMemoryStorage()}}
	err := l.storage.SetHardState(&raftpb.HardState{Term: new(saved.Log.Term), Vote: new(saved.Log.Vote), Commit: new(saved.Log.Commit)})
	if saved.Log.StateTerm != 0 {
		if saved.State == nil {
			return nil, errIncomplete
		}
		l.storage.state = saved.State
		err = errors.Join(err, l.storage.ApplySnapshot(snapshotOf(saved.State, saved.Log.StateTerm)))
	}
	for _, encoded := range saved.Log.Entries {
		entry := &raftpb.Entry{}
		if proto.Unmarshal(encoded, entry) != nil || entry.GetIndex() != l.lastIndex()+1 {
			return nil, errIncomplete
		}
		err = errors.Join(err, l.storage.Append([]*raftpb.Entry{entry}))
	}
	if err != nil {
		return nil, err
	}
	// Raft would panic.
	if commit := saved.Log.Commit; commit > l.lastIndex() || commit+1 < must(l.storage.FirstIndex()) {
		return nil, errIncomplete
	}
	l.RawNode, err = raft.NewRawNode(&raft.Config{
		ID: uint64(saved.ID), Storage: &l.storage, ElectionTick: electionTicks, HeartbeatTick: 1,
		MaxSizePerMsg: 1 << 20, MaxInflightMsgs: keptEntries, PreVote: true, CheckQuorum: true,
		DisableProposalForwarding: true, StepDownOnRemoval: true, Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
	})
	return l, err
}

func (l *raftLog) lastIndex() uint64 { return must(l.storage.LastIndex()) }

func (l *raftLog) lastTerm() uint64 { return must(l.storage.Term(l.lastIndex())) }

// unapplied returns the entries after the state.
func (l *raftLog) unapplied() []*raftpb.Entry {
	if state := l.storage.state; state != nil && state.Index < l.lastIndex() {
		return must(l.storage.Entries(state.Index+1, l.lastIndex()+1, math.MaxUint64))
	}
	return nil
}

func (l *raftLog) saved() SavedLog {
	hard, _, _ := l.storage.InitialState() // It cannot fail in memory.
	saved := SavedLog{Term: hard.GetTerm(), Vote: hard.GetVote(), Commit: hard.GetCommit()}
	if state := l.storage.state; state != nil {
		saved.StateTerm = must(l.storage.Term(state.Index))
	}
	for _, entry := range l.unapplied() {
		saved.Entries = append(saved.Entries, must(proto.Marshal(entry)))
	}
	return saved
}

// advance does what Raft has ready, and reports whether the log must be saved before the
// messages are sent.
func (l *raftLog) advance() (messages []*raftpb.Message, reads []raft.ReadState, changed bool, err error) {
	ready, s := l.Ready(), &l.storage
	if !raft.IsEmptySnap(ready.Snapshot) {
		s.state, changed = &metadata.State{}, true
		err = errors.Join(json.Unmarshal(ready.Snapshot.GetData(), s.state), s.ApplySnapshot(ready.Snapshot))
	}
	if !raft.IsEmptyHardState(ready.HardState) {
		err, changed = errors.Join(err, s.SetHardState(ready.HardState)), true
	}
	if err = errors.Join(err, s.Append(ready.Entries)); err != nil {
		return nil, nil, false, err
	}
	for _, entry := range ready.CommittedEntries {
		next, reconfigure, err := apply(s.state, entry)
		if err != nil {
			return nil, nil, false, err
		}
		if s.state = next; reconfigure != nil {
			l.ApplyConfChange(reconfigure)
		}
	}
	l.Advance(ready)
	if s.state != nil && s.state.Index > must(s.FirstIndex())+2*keptEntries {
		err = s.Compact(s.state.Index - keptEntries)
	}
	for _, m := range ready.Messages {
		if m.GetType() == raftpb.MsgSnap { // If it is lost, the next heartbeat shows that.
			l.ReportSnapshot(m.GetTo(), raft.SnapshotFinish)
		}
	}
	return ready.Messages, ready.ReadStates, changed || len(ready.Entries)+len(ready.CommittedEntries) > 0, err
}

// apply returns the state after an entry, and the change that the entry makes to the Raft group, if any.
func apply(state *metadata.State, entry *raftpb.Entry) (next *metadata.State, reconfigure *raftpb.ConfChange, err error) {
	data := entry.GetData()
	if entry.GetType() == raftpb.EntryConfChange {
		reconfigure = &raftpb.ConfChange{}
		err = proto.Unmarshal(data, reconfigure)
		data = reconfigure.GetContext()
	}
	if next = new(*state); err == nil && len(data) > 0 {
		var change metadata.Change
		if err = json.Unmarshal(data, &change); err == nil && change.Follows != state.Stamp {
			err = errDiverged
		}
		next = state.Apply(change)
	}
	next.Index = entry.GetIndex()
	return next, reconfigure, err
}

// propose appends a change, as a change of the Raft group if it is one.
func (l *raftLog) propose(change metadata.Change) error {
	data := must(json.Marshal(change))
	reconfigure := func(kind raftpb.ConfChangeType, id metadata.NodeID) error {
		return l.ProposeConfChange(&raftpb.ConfChange{Type: kind.Enum(), NodeId: new(uint64(id)), Context: data})
	}
	if len(change.DeleteNodes) > 0 {
		return reconfigure(raftpb.ConfChangeRemoveNode, change.DeleteNodes[0])
	}
	for _, n := range change.Nodes {
		switch old := l.storage.state.Node(n.ID); {
		case old != nil && old.Voter == n.Voter:
		case n.Voter:
			return reconfigure(raftpb.ConfChangeAddNode, n.ID)
		default:
			return reconfigure(raftpb.ConfChangeAddLearnerNode, n.ID)
		}
	}
	return l.Propose(data)
}

// latest returns the state after every entry that the node has, committed or not.
func (l *raftLog) latest() *metadata.State {
	state := l.storage.state
	for _, entry := range l.unapplied() {
		next, _, err := apply(state, entry)
		if err != nil {
			break
		}
		state = next
	}
	return state
}

// must is for encoding this package's own types, and for Raft's storage in memory, which cannot fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
