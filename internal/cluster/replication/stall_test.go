package replication

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/store"
)

// Package simulation tests the protocol. These tests are for what it does not draw: hosts at
// different distances, and steady load.

const (
	near, far = 2, 3
	frozen    = time.Hour
)

// A stage has a shard on node 1 with two backups, and a control log that agrees at once.
type stage struct {
	*Primary
	now   time.Time
	state metadata.State
	// delay is how long each host takes to answer, and underWay has its answers.
	delay    map[metadata.NodeID]time.Duration
	underWay map[metadata.NodeID][]answer
	stalls   int
	failure  error

	head    store.Head
	changes []store.Change
}

type answer struct {
	asked time.Time
	Response
}

func (st *stage) Head() store.Head { return st.head }

func (st *stage) Since(head store.Head) ([]store.Change, <-chan struct{}, bool) {
	changes := slices.DeleteFunc(slices.Clone(st.changes), func(c store.Change) bool { return c.From.Position < head.Position })
	return changes, nil, head == st.head || len(changes) > 0 && changes[0].From == head
}

func (st *stage) Trim(position uint64) { st.changes, _, _ = st.Since(store.Head{Position: position}) }

func (st *stage) Bytes() (bytes int) {
	for _, change := range st.changes {
		bytes += len(change.Writes)
	}
	return bytes
}

func newStage(nearDelay, farDelay time.Duration) *stage {
	st := &stage{
		now: time.Now(), delay: map[metadata.NodeID]time.Duration{near: nearDelay, far: farDelay}, underWay: map[metadata.NodeID][]answer{},
	}
	for id := range metadata.NodeID(far + 1) {
		st.state.PutNode(metadata.Node{ID: id, Running: true, Home: uint32(id)})
		st.state.PutShard(metadata.Shard{ID: uint32(id), Node: id, Phase: metadata.Up, Required: 2, Plan: []metadata.NodeID{near, far}})
	}
	st.Primary = NewPrimary(st, time.Hour)
	st.Stalled = func(Host, bool) { st.stalls++ }
	st.Failed = func(_ Host, cause error) { st.failure = cause }
	for st.step(); len(st.shard.InSyncBackups()) < 2; {
		st.step()
	}
	return st
}

// step passes a millisecond.
func (st *stage) step() {
	st.now = st.now.Add(time.Millisecond)
	shard := st.state.Shard(1)
	inSync, version := st.InSync()
	shard.Copies, shard.Version = nil, version
	for _, id := range shard.Plan {
		c := metadata.Copy{CopyID: metadata.CopyID{Node: id, Name: "copy"}, Status: metadata.Stale}
		if slices.ContainsFunc(inSync, func(listed metadata.Copy) bool { return listed.Node == id }) {
			c.Status = metadata.InSync
		}
		shard.Copies = append(shard.Copies, c)
	}
	st.Review(st.now, &st.state, shard, false)
	for _, s := range st.Streams() {
		id := s.Host.Node
		for len(st.underWay[id]) > 0 && st.now.Sub(st.underWay[id][0].asked) >= st.delay[id] {
			s.Answered(st.now, st.underWay[id][0].Response)
			st.underWay[id] = st.underWay[id][1:]
		}
		if request, _ := s.Next(st.now, nil); request != nil {
			st.underWay[id] = append(st.underWay[id], answer{st.now, Response{Attempt: request.Attempt, Copy: "copy", Head: s.sent, Whole: true}})
		}
	}
}

var megabyte = make([]byte, 1<<20)

func (st *stage) add(bytes int) {
	next := store.Head{Position: st.head.Position + 1}
	st.head, st.changes = next, append(st.changes, store.Change{From: st.head, To: next, Writes: megabyte[:bytes]})
}

func (st *stage) confirmed() bool {
	st.step()
	confirmed, _ := st.Confirm(st.now, st.head.Position)
	return confirmed
}

// load commits without a pause for a time, and returns the longest wait.
func (st *stage) load(length time.Duration, bytes int) (longest time.Duration) {
	for end := st.now.Add(length); st.now.Before(end); {
		began := st.now
		for st.add(bytes); !st.confirmed() && st.now.Sub(began) < time.Minute; {
			continue
		}
		longest = max(longest, st.now.Sub(began))
	}
	return longest
}

func (st *stage) expect(t *testing.T, stalls, inSync int) {
	t.Helper()
	if got := len(st.shard.InSyncBackups()); st.stalls != stalls || got != inSync {
		t.Fatalf("there were %d stalls, and %d backups are in sync; want %d and %d", st.stalls, got, stalls, inSync)
	}
}

func TestADistantBackupStaysInSync(t *testing.T) {
	st := newStage(time.Millisecond, 400*time.Millisecond)
	st.load(10*time.Second, 1<<20)
	st.expect(t, 0, 2)
}

func TestAPrimaryThatWasPausedBlamesNobody(t *testing.T) {
	st := newStage(time.Millisecond, 20*time.Millisecond)
	st.add(1)
	for range 5 {
		st.confirmed()
	}
	st.now = st.now.Add(2 * time.Second)
	st.Confirm(st.now, st.head.Position) // It looks before it has read its inbox.
	st.load(time.Second, 1)
	st.expect(t, 0, 2)
}

func TestASlowerBackupCatchesUpUnderLoad(t *testing.T) {
	st := newStage(time.Millisecond, 30*time.Millisecond)
	st.delay[far] = frozen
	st.load(2*time.Second, 10_000)
	st.expect(t, 1, 1)
	st.delay[far] = 30 * time.Millisecond
	if longest := st.load(3*time.Second, 10_000); longest > 100*time.Millisecond || st.failure != nil {
		t.Errorf("a commit has waited for %v, and the stream's failure is %v", longest, st.failure)
	}
	st.expect(t, 1, 2)
}

func TestABackupThatStuttersIsHeldDownUntilItIsNeeded(t *testing.T) {
	st := newStage(5*time.Millisecond, 5*time.Millisecond)
	for range 5 {
		st.delay[far] = frozen
		st.load(1800*time.Millisecond, 1)
		st.delay[far] = 5 * time.Millisecond
		st.load(time.Second, 1)
	}
	st.expect(t, 2, 1)
	st.delay[near] = frozen
	if longest := st.load(time.Second, 1); longest > 2*minPatience || st.shard.InSyncBackups()[0].Node != far {
		t.Errorf("a commit has waited for %v, and the backups are %v", longest, st.shard.InSyncBackups())
	}
}

func TestTheCommitsThatAreKeptForABackupAreBounded(t *testing.T) {
	st := newStage(time.Millisecond, time.Millisecond)
	st.delay[far] = frozen
	for range 2 * maxRetainedBytes >> 20 {
		if st.load(time.Millisecond, 1<<20); st.Bytes() > maxRetainedBytes {
			t.Fatalf("%d bytes are kept", st.Bytes())
		}
	}
	if !errors.Is(st.failure, errBehind) {
		t.Errorf("the stream's failure is %v", st.failure)
	}
}
