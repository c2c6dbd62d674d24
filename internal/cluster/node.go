package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/access/agreement"
	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// Close waits up to flushTime for unsent data to reach Redis, and then up to leaveTime
// for the log to end the incarnation.
const (
	flushTime = 500 * time.Millisecond
	leaveTime = time.Second
)

var errDeclaredDown = errors.New("the cluster has declared this node down")

// Options configure a Node.
type Options struct {
	Agent *Agent
	// Shard is the one in the node's own folder, unless Promotion is set.
	Shard uint32
	// Promotion, unless nil, is the incarnation that the log has given this node to run on a replica.
	Promotion *metadata.Shard
	// Channels are the MQTT filters whose topics are Redis channels too.
	Channels []string
	// Access has the digests of the access files with which the node starts.
	Access agreement.Files
	// Relay gets each message that other Redis clients publish on Channels. It is called on
	// the senior node only, and may block until ctx ends.
	Relay func(ctx context.Context, topic string, payload []byte)
	Log   *slog.Logger
}

// Promoted reports whether the node runs on a replica.
func (o *Options) Promoted() bool { return o.Promotion != nil }

// A Node is one incarnation's membership of a cluster. Any goroutine may use it.
//
// Locks are taken in this order: the Node's, then the multiplexer's or the duplicate
// cache's, then a stream's or a batch writer's.
type Node struct {
	options Options
	agent   *Agent
	lease   time.Duration
	log     *slog.Logger
	redis   *backplane.Client
	// directoryRedis is the same Redis, for the directory alone.
	directoryRedis *backplane.Client

	// ctx ends when the node is closed or expelled, and says which.
	ctx     context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
	closing sync.Once

	health  *health
	mux     *multiplexer
	cleaner *cleaner
	mirror  *mirror
	relay   *channelRelay
	// monitor is nil unless the group has a Redis of its own.
	monitor  *groupMonitor
	counters counters

	view atomic.Pointer[View]

	mutex sync.Mutex
	// status is the agent's that the node has last followed, and self what that said of the incarnation.
	status   *Status
	self     Member
	expelled error
	outdated chan struct{}
}

// Start returns a node that begins its incarnation once the control log says so.
func Start(options Options) (*Node, error) {
	n, err := newNode(options)
	if err != nil {
		return nil, refusal(err)
	}
	// A takeover must not wait for these, nor fail for them.
	if !options.Promoted() {
		if err := n.checkServers(); err != nil {
			n.stop(err)
			n.disconnect()
			return nil, err
		}
	}
	if !options.Promoted() && !n.agent.options.VoteOnly {
		n.agent.Update(func(r *metadata.Report) { r.Home, r.Settings.GroupRedis = options.Shard, n.monitor.announced() })
		n.agent.inboxStalled.Store(new(n.mux.inboxStalled))
	}
	n.workers.Go(n.follow)
	return n, nil
}

// checkServers refuses a Redis that is set up wrongly for what the agent does not use: the
// channels, and the group's traffic.
func (n *Node) checkServers() error {
	if len(n.options.Channels) > 0 && n.status.Problem == nil {
		if err := n.redis.Connect(n.ctx); errors.Is(err, backplane.ErrUnfit) {
			return refusal(err)
		}
	}
	if n.monitor == nil {
		return nil
	}
	return n.monitor.connect()
}

func newNode(options Options) (*Node, error) {
	for _, filter := range options.Channels {
		if err := topic.CheckFilter(filter, anyDepth); err != nil {
			return nil, fmt.Errorf("the channel filter %q: %w", filter, err)
		}
	}
	process := &options.Agent.options
	redis, err := backplane.Open(process.URL, process.Cluster, commandTimeout(process.Lease))
	if err != nil {
		return nil, err
	}
	n := &Node{
		options: options, agent: options.Agent, lease: process.Lease, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		redis: redis, status: options.Agent.Status(),
	}
	n.directoryRedis, _ = backplane.Open(process.URL, process.Cluster, commandTimeout(process.Lease)) // as above
	n.self.Record = Record{Shard: options.Shard, Name: process.Name, Group: process.Group, Address: process.Address, State: Joining, Volatile: process.Volatile}
	if s := options.Promotion; s != nil {
		n.self.Record = Record{Shard: s.ID, Name: s.Name, Group: s.Group, Address: s.Address, State: Joining, Epoch: s.Epoch, Host: s.Host}
	}
	n.ctx, n.stop = context.WithCancelCause(context.Background())
	if n.health = n.agent.carrier.health; options.Promoted() {
		n.health = newHealth(n.ctx, n.log, n.refresh)
	}
	n.cleaner = newCleaner(redis, n.lease)
	n.mux = &multiplexer{
		ctx: n.ctx, workers: &n.workers, lease: n.lease, log: n.log,
		health: n.health, counters: &n.counters, streams: map[streamID]*stream{},
		cache: duplicateCache{packers: map[backplane.Run]*packer{}},
	}
	n.mux.routes.Store(&routes{})
	n.mux.addTransport(redis, nil)
	if process.GroupURL != "" && process.GroupURL != process.URL {
		if n.monitor, err = newGroupMonitor(n); err != nil {
			n.stop(err)
			redis.Close()
			return nil, err
		}
		n.cleaner.local = n.monitor.cleaner
		n.mux.addTransport(n.monitor.redis, n.monitor)
	}
	n.mirror = newMirror(redis, n.health, &n.counters)
	n.relay = newChannelRelay(redis, n.health, &n.counters, options, n.View)
	n.publish()
	return n, nil
}

// commandTimeout leaves time within a lease for a second try on a new connection. It is at
// least a second, so that a busy machine is not mistaken for a frozen Redis.
func commandTimeout(lease time.Duration) time.Duration {
	return min(max(lease/2, time.Second), 5*time.Second)
}

// follow keeps the node in line with the control log until it stops.
func (n *Node) follow() {
	var waits waitLog
	for {
		status := n.agent.Status()
		n.observe(status)
		if status.Waiting == nil && !n.options.Promoted() { // The agent logs its own.
			waits.note(n.log, n.View().Waiting, n.lease)
		}
		select {
		case <-n.ctx.Done():
			return
		case <-status.Outdated:
		}
	}
}

func (n *Node) observe(status *Status) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.ctx.Err() != nil {
		return
	}
	n.status = status
	shard, over := n.standing(status)
	if n.expelled = over; over != nil {
		n.end(over)
		return
	}
	begins := shard != nil && n.self.Incarnation == 0
	if shard != nil {
		n.self = memberOf(status, shard)
	}
	if begins {
		n.mux.open(n.self.run())
	}
	if n.publish(); begins {
		n.begin()
	}
}

// standing returns the shard if the log has it running here, or why that is over. Both are
// nil while the node waits.
func (n *Node) standing(status *Status) (_ *metadata.Shard, over error) {
	if status.Ended != nil || !status.Admitted || n.agent.options.VoteOnly {
		return nil, status.Ended
	}
	incarnation := n.self.Incarnation
	if n.options.Promoted() {
		incarnation = n.options.Promotion.Incarnation
	}
	switch s := status.State.Shard(n.self.Shard); {
	case s != nil && s.Live() && s.Node == status.ID && (s.Incarnation == incarnation || incarnation == 0 && !s.Promoted()):
		return s, nil
	case incarnation != 0 || s != nil && s.Lost:
		return nil, errDeclaredDown
	case status.TakenOver(n.self.Shard):
		return nil, ErrTakenOver
	}
	return nil, nil
}

// begin starts the work of an incarnation.
func (n *Node) begin() {
	self := n.self.run()
	for _, t := range n.mux.transports {
		n.workers.Go(func() { n.mux.readInbox(t) })
		n.workers.Go(func() { t.writer.run(n.ctx) })
		n.workers.Go(func() { t.small.run(n.ctx) })
	}
	if n.monitor != nil {
		n.workers.Go(func() { n.monitor.watch(self) })
		n.workers.Go(func() { n.monitor.cleaner.run(n.ctx) })
	}
	if !n.options.Promoted() {
		n.workers.Go(n.watchGroup)
	}
	n.workers.Go(func() { n.cleaner.run(n.ctx) })
	n.workers.Go(func() { n.mirror.run(n.ctx, self) })
	n.workers.Go(func() { n.relay.listen(n.ctx) })
	n.workers.Go(func() { n.relay.deliver(n.ctx) })
}

// View returns the cluster as the node last saw it. It takes no lock.
func (n *Node) View() View { return *n.view.Load() }

// Agent returns that of the node's process.
func (n *Node) Agent() *Agent { return n.agent }

// Report changes what the incarnation, which must have begun, asks of the log.
func (n *Node) Report(change func(*metadata.ShardReport)) {
	self := n.View().Self
	n.agent.ReportShard(self.Shard, self.Incarnation, change)
}

// Up asks for the node to go from joining to up. The View shows when it has.
func (n *Node) Up() {
	n.workers.Go(func() {
		n.relay.awaitFirstTry()
		n.Report(func(r *metadata.ShardReport) {
			if r.Phase == Joining {
				r.Phase = Up
			}
		})
	})
}

// Close gives what is unsent a moment to reach Redis, has the log end the incarnation if it
// answers within about a second, and stops everything. If the node is its process's own, the
// agent's run ends with it.
func (n *Node) Close() { n.close(Down) }

// Retire is Close for a shard that is empty, and ends it for good. If the log does not hear
// of it, a backup takes over the shard and retires it.
func (n *Node) Retire() {
	n.close(Removed)
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.self.State, n.self.Retired, n.self.Backups = Removed, true, nil
	n.publish()
}

func (n *Node) close(end State) {
	n.closing.Do(func() {
		self := n.View().Self
		runs := n.ctx.Err() == nil && self.Incarnation != 0
		if runs {
			n.flush()
		}
		n.halt()
		if runs && (end == Removed || n.options.Promoted()) {
			n.Report(func(r *metadata.ShardReport) { r.Phase = end })
		}
		if !n.options.Promoted() {
			n.agent.inboxStalled.Store(nil)
			if n.agent.Leave(); runs && n.agent.Status().Left {
				n.deleteInboxes(self.run())
			}
		}
		n.disconnect()
		n.workers.Wait()
		n.mirror.abandon()
		n.relay.abandon()
	})
}

func (n *Node) flush() {
	ctx, cancel := context.WithTimeout(n.ctx, flushTime)
	defer cancel()
	n.mux.flush(ctx)
	n.mirror.flush(ctx)
	n.mux.awaitArrival(ctx)
}

// deleteInboxes matters for the last node to stop. If it fails, a cleaner does it later.
func (n *Node) deleteInboxes(self backplane.Run) {
	ctx, cancel := context.WithTimeout(context.Background(), flushTime)
	defer cancel()
	for _, t := range n.mux.transports {
		_ = t.redis.Inbox(self).Delete(ctx)
	}
}

func (n *Node) disconnect() {
	n.directoryRedis.Close()
	for _, t := range n.mux.transports {
		t.redis.Close()
	}
}

// halt stops the node without a word to the log.
func (n *Node) halt() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.end(ErrClosed)
}

// end gives up the lease, and stops the streams and the goroutines. If it is called twice,
// the first cause is kept. It needs the mutex.
func (n *Node) end(cause error) {
	if n.stop(cause); n.self.Live() {
		n.self.State = Down
	}
	n.publish()
	n.mux.abort(context.Cause(n.ctx))
}

func refusal(reason error) error { return fmt.Errorf("%w: %w", ErrRefused, reason) }
