package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	mathrand "math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/cluster/control"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
)

const minLease = 10 * time.Millisecond

// AgentOptions configure an Agent.
type AgentOptions struct {
	URL string
	// GroupURL is the Redis of the node's group; empty if that is URL.
	GroupURL string
	// Cluster is the cluster's name, which is in every key.
	Cluster string
	metadata.Settings
	// Expect is how many nodes must be present for a cluster to be founded.
	Expect int

	// File is nil for a volatile node.
	File ControlFile
	// Folder is that of [control.Config].
	Folder string
	// Home, Copies, Marks and Imports are those of the first [metadata.Report].
	Home    uint32
	Copies  []metadata.HeldCopy
	Marks   []metadata.Mark
	Imports []metadata.Shard
	// DiskWait, unless nil, says for how long a write to the node's disk has been under way.
	DiskWait func() time.Duration
	Log      *slog.Logger
}

// A ControlFile is where a node keeps its part of the control log. Read returns nil if nothing has been written.
type ControlFile interface {
	Read() ([]byte, error)
	Write([]byte) error
}

// An Agent is one run of a process's node in the control log. Any goroutine may use it.
type Agent struct {
	options AgentOptions
	log     *slog.Logger
	carrier *carrier
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	// machine belongs to the goroutine of run, and the others have it called through events.
	machine *control.Machine
	events  chan func(now time.Time)
	// failure is what has ended the run from outside the machine.
	failure error
	waits   waitLog

	status atomic.Pointer[Status]
	// inboxStalled reports whether the process's own shard cannot read its inbox.
	inboxStalled atomic.Pointer[func() bool]

	// mutex is a leaf.
	mutex   sync.Mutex
	report  metadata.Report
	changed Signal
}

// StartAgent begins a run. It does not wait for Redis.
func StartAgent(options AgentOptions) (*Agent, error) {
	if options.Name == "" {
		return nil, refusal(errors.New("the node needs a name"))
	}
	if options.Lease < minLease {
		return nil, refusal(fmt.Errorf("the lease must be at least %v", minLease))
	}
	options.Volatile = options.File == nil
	a := &Agent{
		options: options, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)), events: make(chan func(time.Time), maxQueued), changed: NewSignal(),
		report: metadata.Report{Settings: options.Settings, Home: options.Home, Copies: options.Copies, Marks: options.Marks, Imports: options.Imports},
	}
	if err := a.load(); err != nil {
		return nil, err
	}
	redis, err := backplane.Open(options.URL, options.Cluster, commandTimeout(options.Lease))
	if err != nil {
		return nil, refusal(err)
	}
	redis.LogTo(a.log)
	a.ctx, a.stop = context.WithCancel(context.Background())
	a.carrier = newCarrier(a, redis)
	a.publish()
	a.workers.Go(a.run)
	a.carrier.start()
	return a, nil
}

func (a *Agent) load() (err error) {
	var seed [32]byte
	_, _ = rand.Read(seed[:]) // It never fails.
	config := control.Config{Report: a.report, Expect: a.options.Expect, Folder: a.options.Folder, Random: mathrand.New(mathrand.NewChaCha8(seed))}
	var saved []byte
	if a.options.File != nil {
		saved, err = a.options.File.Read()
	}
	if saved != nil {
		err = json.Unmarshal(saved, &config.Saved)
	}
	if err == nil {
		a.machine, err = control.New(time.Now(), config)
	}
	return err
}

// Options are those that the agent was started with.
func (a *Agent) Options() AgentOptions { return a.options }

// run passes events to the machine until the agent is closed.
func (a *Agent) run() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		var event func(time.Time)
		select {
		case <-a.ctx.Done():
			return
		case event = <-a.events:
		case <-a.changed:
		case <-timer.C:
		}
		if a.failure == nil {
			a.machine.SetStalled(a.stalled())
			a.machine.SetReport(time.Now(), a.currentReport())
			timer.Reset(time.Until(a.machine.Tick(time.Now())))
		}
		for waiting := len(a.events); event != nil; waiting-- {
			event(time.Now())
			if event = nil; waiting > 0 {
				event = <-a.events
			}
		}
		a.flush()
		a.publish()
	}
}

func (a *Agent) stalled() bool {
	inbox := a.inboxStalled.Load()
	return inbox != nil && (*inbox)() || a.options.DiskWait != nil && a.options.DiskWait() > a.options.Lease
}

func (a *Agent) flush() {
	if a.failure != nil {
		return
	}
	out, began := a.machine.Flush(), time.Now()
	if err := a.save(out.Save); err != nil {
		a.failure = fmt.Errorf("the control file cannot be written: %w", err)
		return
	}
	a.machine.Wrote(time.Since(began))
	a.carrier.send(out.Send, out.Poll)
}

func (a *Agent) save(saved *control.Saved) error {
	if saved == nil || a.options.File == nil {
		return nil
	}
	data, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	return a.options.File.Write(data)
}

// post has the agent's goroutine do something, unless ctx or the agent ends first.
func (a *Agent) post(ctx context.Context, event func(now time.Time)) {
	select {
	case a.events <- event:
	case <-a.ctx.Done():
	case <-ctx.Done():
	}
}

// Update changes the node's report. The change must replace a slice, not edit it in place.
func (a *Agent) Update(change func(*metadata.Report)) {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	change(&a.report)
	a.changed.Raise()
}

// ReportShard changes what an incarnation that the log has given this node asks for.
func (a *Agent) ReportShard(shard uint32, incarnation uint64, change func(*metadata.ShardReport)) {
	a.Update(func(r *metadata.Report) {
		r.Shards = slices.Clone(r.Shards)
		at := slices.IndexFunc(r.Shards, func(s metadata.ShardReport) bool { return s.Shard == shard && s.Incarnation == incarnation })
		if at < 0 {
			at, r.Shards = len(r.Shards), append(r.Shards, metadata.ShardReport{Shard: shard, Incarnation: incarnation, Phase: Joining})
		}
		change(&r.Shards[at])
	})
}

// CopiesHeld counts the copies of other shards that the node has.
func (a *Agent) CopiesHeld() int {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	return max(len(a.report.Copies)-1, 0)
}

// currentReport leaves out the incarnations that the log has ended.
func (a *Agent) currentReport() metadata.Report {
	state := cmp.Or(a.Status().State, &metadata.State{})
	a.mutex.Lock()
	defer a.mutex.Unlock()
	a.report.Shards = slices.DeleteFunc(slices.Clone(a.report.Shards), func(r metadata.ShardReport) bool {
		s := state.Shard(r.Shard)
		return s == nil || !s.Live() || s.Incarnation != r.Incarnation
	})
	return a.report
}

// Leave gives up the lease, and gives the log about a second to end the run. The others then
// need not wait for the lease to end.
func (a *Agent) Leave() {
	left := false
	a.Update(func(r *metadata.Report) { left, r.Leaving = r.Leaving, true })
	if !left {
		ctx, cancel := context.WithTimeout(a.ctx, leaveTime)
		defer cancel()
		_, _ = a.Await(ctx, func(s *Status) bool { return s.Left || s.Ended != nil })
	}
}

// Close ends the run. Clean says that every store is on the disk, and will not be written again.
func (a *Agent) Close(clean bool) error {
	a.Leave()
	a.stop()
	a.carrier.redis.Close()
	a.workers.Wait()
	if a.failure != nil {
		return nil
	}
	saved, last := a.machine.Close(clean)
	if err := a.save(saved); err != nil {
		return err
	}
	a.carrier.signOff(last)
	return nil
}
