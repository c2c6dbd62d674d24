package commit

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/heirmq/heirmq/internal/store"
)

// A rig is a running stream, and its disk, its state and its replicas. Each commit waits
// for the test to answer for the disk, and then for the replicas.
type rig struct {
	Store // what a stream does not call

	t       *testing.T
	stream  *Stream
	synced  chan error
	copied  chan bool
	parted  chan struct{}
	stop    chan struct{}
	cause   error
	mu      sync.Mutex // the lock under which a batch is cut
	cuts    int
	release int
}

func (*rig) NewBatch() *store.Batch      { return nil }
func (r *rig) Commit(*store.Batch) error { return <-r.synced }
func (*rig) Tidy() (bool, error)         { return false, nil }
func (r *rig) ConfirmBatch() bool        { return <-r.copied }
func (r *rig) Done() <-chan struct{}     { return r.parted }
func (r *rig) Err() error                { return r.cause }
func (*rig) Flush() bool                 { return false }

func (r *rig) Cut(_ *store.Batch, seal func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cuts++
	seal()
}

func (r *rig) Release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.release++
}

// withStream runs a test on a clock that moves only while every goroutine waits.
func withStream(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, synced: make(chan error), copied: make(chan bool), parted: make(chan struct{}), stop: make(chan struct{})}
		r.stream = NewStream(r, slog.New(slog.DiscardHandler))
		go r.stream.Run(r, r, r.stop)
		defer func() {
			close(r.synced)
			close(r.copied)
			close(r.stop)
		}()
		test(t, r)
	})
}

// change asks for a commit, and returns what its acknowledgement would wait for.
func (r *rig) change(urgent bool) <-chan struct{} {
	defer synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stream.Request(urgent)
	return r.stream.Next()
}

func (r *rig) finishCommit() {
	r.synced <- nil
	r.copied <- true
}

func (r *rig) expect(cuts, released int) {
	r.t.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cuts != cuts || r.release != released || r.stream.Committed() != uint64(released) {
		r.t.Fatalf("%d batches are cut, %d committed and %d released; want %d cut and %d released",
			r.cuts, r.stream.Committed(), r.release, cuts, released)
	}
}

// expectOutcome checks what one who waits for an event is told; DeadlineExceeded if nothing yet.
func (r *rig) expectOutcome(event <-chan struct{}, want error) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), time.Millisecond)
	defer cancel()
	if err := r.stream.Await(ctx, event); !errors.Is(err, want) {
		r.t.Fatalf("the wait ended with %v, want %v", err, want)
	}
}

func TestNothingIsReleasedUntilTheDiskAndTheReplicasHaveIt(t *testing.T) {
	withStream(t, func(_ *testing.T, r *rig) {
		safe := r.change(true)
		r.expect(1, 0)
		r.synced <- nil
		r.expect(1, 0)
		r.expectOutcome(safe, context.DeadlineExceeded)
		r.copied <- true
		r.expect(1, 1)
		r.expectOutcome(safe, nil)
	})
}

func TestChangesMadeDuringACommitShareTheNextOne(t *testing.T) {
	withStream(t, func(_ *testing.T, r *rig) {
		r.change(true)
		second, third := r.change(true), r.change(true)
		r.finishCommit()
		r.expect(2, 1)
		r.expectOutcome(second, context.DeadlineExceeded)
		r.finishCommit()
		r.expect(2, 2)
		r.expectOutcome(second, nil)
		r.expectOutcome(third, nil)
	})
}

func TestAChangeThatNobodyWaitsForIsCommittedLater(t *testing.T) {
	withStream(t, func(_ *testing.T, r *rig) {
		r.change(false)
		time.Sleep(lazyCommit - time.Nanosecond)
		r.expect(0, 0)
		time.Sleep(time.Nanosecond)
		r.expect(1, 0)
	})
}

func TestAFailedCommitReleasesNothing(t *testing.T) {
	withStream(t, func(_ *testing.T, r *rig) {
		safe, broken := r.change(true), errors.New("input/output error")
		r.synced <- broken
		r.expectOutcome(safe, broken)
		r.expect(1, 0)
	})
}

func TestABatchThatTheReplicasDoNotConfirmIsNeverReleased(t *testing.T) {
	withStream(t, func(_ *testing.T, r *rig) {
		safe := r.change(true)
		r.cause = errors.New("another node has taken over")
		r.synced <- nil
		r.copied <- false
		close(r.parted)
		r.synced <- nil
		r.copied <- false
		r.expectOutcome(safe, r.cause)
		r.expect(2, 0)
	})
}

func TestStoppingCommitsWhatIsLeft(t *testing.T) {
	withStream(t, func(_ *testing.T, r *rig) {
		safe := r.change(false)
		r.stop <- struct{}{}
		r.finishCommit()
		r.expect(1, 1)
		r.expectOutcome(safe, nil)
		r.expectOutcome(r.change(true), ErrStopped)
	})
}

func TestPublishersWaitForTheDiskUntilTheirBatchIsCut(t *testing.T) {
	withStream(t, func(t *testing.T, r *rig) {
		if r.stream.Grow(CongestedBytes); r.stream.Congested() {
			t.Fatal("it is congested within its limit")
		}
		if r.stream.Grow(1); !r.stream.Congested() {
			t.Fatal("it is not congested past its limit")
		}
		if r.change(true); r.stream.Congested() {
			t.Fatal("it is still congested after the cut")
		}
	})
}

// A failingRead fails with each of its errors in turn, and then succeeds.
type failingRead struct {
	failures []error
	applied  chan struct{}
}

func (f *failingRead) Read(Store) (err error) {
	if len(f.failures) > 0 {
		err, f.failures = f.failures[0], f.failures[1:]
	}
	return err
}

func (f *failingRead) Apply(failed bool) bool {
	if !failed {
		close(f.applied)
	}
	return failed
}

func TestAReadWaitsForTheBatchBeforeIt(t *testing.T) {
	withStream(t, func(_ *testing.T, r *rig) {
		r.change(true)
		read := &failingRead{applied: make(chan struct{})}
		r.stream.AddRead(read)
		r.expectOutcome(read.applied, context.DeadlineExceeded)
		r.finishCommit()
		r.expectOutcome(read.applied, nil)
	})
}

func TestAReadThatIsDoneIsLetGoWhileOthersWait(t *testing.T) {
	s, first := new(Stream), &failingRead{applied: make(chan struct{})}
	held := weak.Make(first)
	s.reads.waiting = append(make([]Read, 0, 2*readsAtOnce), first)
	for range readsAtOnce {
		s.reads.waiting = append(s.reads.waiting, &failingRead{applied: make(chan struct{})})
	}
	if !s.runReads() {
		t.Fatal("no read is left")
	}
	if runtime.GC(); held.Value() != nil {
		t.Error("the first read is still in memory")
	}
	runtime.KeepAlive(s)
}

func TestAFailedReadIsReportedAndTriedUntilItSucceeds(t *testing.T) {
	withStream(t, func(t *testing.T, r *rig) {
		corrupt := errors.New("checksum mismatch")
		read := &failingRead{failures: []error{corrupt, corrupt}, applied: make(chan struct{})}
		r.stream.AddRead(read)
		synctest.Wait()
		if damage := r.stream.Damage(); !errors.Is(damage, corrupt) {
			t.Fatalf("the damage is %v", damage)
		}
		<-read.applied
		synctest.Wait()
		if damage := r.stream.Damage(); damage != nil {
			t.Fatalf("the damage is still %v", damage)
		}
	})
}
