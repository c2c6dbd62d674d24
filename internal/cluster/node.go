package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/cluster/backplane"
	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

const (
	minLease         = 10 * time.Millisecond
	renewalsPerLease = 6
	// Close waits up to flushTime for unsent data to reach Redis, and then up to leaveTime
	// to declare the node down.
	flushTime = 500 * time.Millisecond
	leaveTime = time.Second
)

// A Node is one incarnation's membership of a cluster. Any goroutine may use it.
//
// Locks are taken in this order: the Node's, then the multiplexer's or the duplicate
// cache's, then a stream's or a batch writer's.
type Node struct {
	options Options
	log     *slog.Logger
	redis   *backplane.Client

	// ctx ends when the node is closed or expelled, and says which.
	ctx     context.Context
	stop    context.CancelCauseFunc
	workers sync.WaitGroup
	closing sync.Once

	health  *health
	mux     *multiplexer
	cleaner *cleaner
	roster  *roster
	mirror  *mirror
	relay   *channelRelay
	// monitor is nil unless the group has a Redis of its own.
	monitor  *groupMonitor
	counters counters

	view    atomic.Pointer[View]
	changed signal
	// renewNow wakes the goroutine that renews.
	renewNow signal

	mutex sync.Mutex
	// self is the node's record, as Redis last confirmed it.
	self backplane.Record
	// wanted is the state that the next renewal asks for.
	wanted State
	// others has the other shards' records. A record is never replaced by an older one,
	// whatever Redis loses.
	others    map[uint32]backplane.Record
	leaseEnds time.Time
	lapses    uint64
	// created identifies the table of members in Redis. It changes if Redis loses the table.
	created string
	// lost is set from finding the node's record missing until it is put back.
	lost     bool
	expelled error
	outdated chan struct{}

	// The next renewal sends these to Redis. noticeVersion counts the changes to the notice
	// that other members should hear of at once, and noticeAnnounced is the last of which
	// they have been notified.
	notice                         Notice
	noticeVersion, noticeAnnounced uint64
	inSync                         Replicas
	retiring                       bool
}

type counters struct {
	sent, received, resends, mirrored, relayed, channelDrops             atomic.Uint64
	crossedOut, crossedIn, crossedBytesOut, crossedBytesIn, transitDrops atomic.Uint64
	channelGaps                                                          atomic.Uint64
}

// Start joins a cluster. It waits while the name or the shard is held under a
// lease that is running out. Its error is a refusal, and matches ErrRefused. If
// Redis is unreachable it returns a Node that keeps trying.
func Start(options Options) (*Node, error) {
	n, err := newNode(options)
	if err != nil {
		return nil, refusal(err)
	}
	// A takeover must not wait for the group's Redis, nor fail for it.
	if n.monitor != nil && options.Claim.Epoch == 0 {
		err = n.monitor.connect()
	}
	joiner := newJoiner(n)
	if err == nil {
		err = joiner.join()
	}
	if errors.Is(err, ErrRefused) {
		n.stop(err)
		n.disconnect()
		return nil, err
	}
	if err == nil {
		n.begin()
		n.relay.awaitFirstTry()
		return n, nil
	}
	n.health.report(n, err)
	n.workers.Go(func() {
		if joiner.keepTrying() {
			n.begin()
		}
	})
	return n, nil
}

func newNode(options Options) (*Node, error) {
	if options.Name == "" {
		return nil, errors.New("the node needs a name")
	}
	if options.Lease < minLease {
		return nil, fmt.Errorf("the lease must be at least %v", minLease)
	}
	for _, filter := range options.Channels {
		if err := topic.CheckFilter(filter, anyDepth); err != nil {
			return nil, fmt.Errorf("the channel filter %q: %w", filter, err)
		}
	}
	redis, err := backplane.Open(options.URL, options.Cluster, commandTimeout(options.Lease))
	if err != nil {
		return nil, err
	}
	n := &Node{
		options: options, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)), redis: redis,
		changed: newSignal(), renewNow: newSignal(), wanted: Joining, others: map[uint32]backplane.Record{},
		notice: options.Notice,
		self: backplane.Record{
			Run: backplane.Run{Shard: options.Shard}, Name: options.Name, Group: options.Group, Address: options.Address,
			State: string(Joining), Volatile: options.Volatile, Replicas: options.Claim, Token: rand.Text(),
			Lease: (options.Lease + time.Millisecond - 1).Milliseconds(),
		},
	}
	n.ctx, n.stop = context.WithCancelCause(context.Background())
	redis.LogTo(n.log)
	n.health = newHealth(n.ctx, n.log, n.refresh)
	n.cleaner = newCleaner(redis, options.Lease)
	n.mux = &multiplexer{
		ctx: n.ctx, workers: &n.workers, lease: options.Lease, log: n.log,
		health: n.health, counters: &n.counters, renewNow: n.renewNow, streams: map[streamID]*stream{},
		cache: duplicateCache{packers: map[backplane.Run]*packer{}},
	}
	n.mux.routes.Store(&routes{})
	n.mux.addTransport(redis, nil)
	n.notice.GroupRedis = ""
	if options.GroupURL != "" && options.GroupURL != options.URL {
		if n.monitor, err = newGroupMonitor(n); err != nil {
			n.stop(err)
			redis.Close()
			return nil, err
		}
		n.notice.GroupRedis, n.cleaner.local = outOfUse, n.monitor.cleaner
		n.mux.addTransport(n.monitor.redis, n.monitor)
	}
	n.roster = newRoster(redis, n.health, options.Lease/2)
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

// begin starts the work of a node that has joined.
func (n *Node) begin() {
	self := n.View().Self.run()
	n.workers.Go(n.keepLease)
	for _, t := range n.mux.transports {
		n.workers.Go(func() { n.mux.readInbox(t) })
		n.workers.Go(func() { t.writer.run(n.ctx) })
	}
	if n.monitor != nil {
		n.workers.Go(func() { n.monitor.watch(self) })
		n.workers.Go(func() { n.monitor.cleaner.run(n.ctx) })
	}
	if n.options.Claim.Epoch == 0 {
		n.workers.Go(n.watchGroup)
	}
	n.workers.Go(func() { n.cleaner.run(n.ctx) })
	n.workers.Go(func() { n.roster.run(n.ctx, self) })
	n.workers.Go(func() { n.mirror.run(n.ctx, self) })
	n.workers.Go(func() { n.relay.listen(n.ctx) })
	n.workers.Go(func() { n.relay.deliver(n.ctx) })
}

// View returns the cluster as the node last saw it. It takes no lock.
func (n *Node) View() View { return *n.view.Load() }

// Changed is signalled after every renewal and every other change to the View. It buffers
// one signal, and is for one receiver.
func (n *Node) Changed() <-chan struct{} { return n.changed }

// Up asks for the node to go from joining to up. The View shows when it has.
func (n *Node) Up() {
	n.mutex.Lock()
	if n.wanted == Joining {
		n.wanted = Up
	}
	n.mutex.Unlock()
	n.renewNow.raise()
}

// Stats returns the node's counters.
func (n *Node) Stats() Stats {
	c := &n.counters
	var commands uint64
	for _, t := range n.mux.transports {
		commands += t.redis.Commands()
	}
	return Stats{
		RedisCommands: commands, BytesSent: c.sent.Load(), BytesReceived: c.received.Load(),
		Resends: c.resends.Load(), Mirrored: c.mirrored.Load(), Relayed: c.relayed.Load(), ChannelDrops: c.channelDrops.Load(),
		ChannelGaps: c.channelGaps.Load(),
		CrossedOut:  c.crossedOut.Load(), CrossedIn: c.crossedIn.Load(), TransitDrops: c.transitDrops.Load(),
		CrossedBytesOut: c.crossedBytesOut.Load(), CrossedBytesIn: c.crossedBytesIn.Load(),
	}
}

// Close gives what is unsent a moment to reach Redis, declares the node down if
// Redis answers within about a second, and stops everything.
func (n *Node) Close() {
	n.closing.Do(func() {
		if n.ctx.Err() == nil && n.View().Self.Incarnation != 0 {
			n.leave()
		}
		n.halt()
		n.disconnect()
		n.workers.Wait()
		n.mirror.abandon()
		n.relay.abandon()
	})
}

func (n *Node) leave() {
	flushing, cancel := context.WithTimeout(n.ctx, flushTime)
	defer cancel()
	n.mux.flush(flushing)
	n.mirror.flush(flushing)
	n.mux.awaitArrival(flushing)

	ctx, cancel := context.WithTimeout(n.ctx, leaveTime)
	defer cancel()
	// A command that has been sent ignores ctx. Only disconnecting interrupts it.
	defer context.AfterFunc(ctx, func() { n.halt(); n.disconnect() })()

	n.mutex.Lock()
	n.wanted, n.leaseEnds = Down, time.Time{}
	n.publish()
	request := n.request(backplane.Renew, true)
	if n.retiring {
		request.Self.State, request.Self.Retired = string(Removed), true
	}
	n.mutex.Unlock()
	var reply backplane.Reply
	if retry(ctx, func() (err error) { reply, err = n.redis.Members(ctx, request); return err }) != nil {
		return
	}
	// Apply the reply first, so that members who have only just joined are notified too.
	n.mutex.Lock()
	n.learn(reply, time.Time{})
	n.mutex.Unlock()
	n.mux.notifyMembers()
	n.mux.flush(ctx)
	// If these deletions fail, the other nodes' cleaners do them.
	_ = n.redis.Inbox(request.Self.Run).Delete(ctx)
	if n.options.Volatile {
		_ = n.redis.DeleteRoster(ctx, n.options.Shard)
	}
	if n.monitor != nil {
		_ = n.monitor.redis.Inbox(request.Self.Run).Delete(ctx)
	}
}

func (n *Node) disconnect() {
	for _, t := range n.mux.transports {
		t.redis.Close()
	}
}

// halt stops the node without telling Redis.
func (n *Node) halt() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.end(ErrClosed)
}

// end gives up the lease, and stops the streams and the goroutines. If it is called twice,
// the first cause is kept. It needs the mutex.
func (n *Node) end(cause error) {
	n.stop(cause)
	n.leaseEnds = time.Time{}
	if live(n.self) {
		n.self.State = string(Down)
	}
	n.publish()
	n.mux.abort(context.Cause(n.ctx))
}

func refusal(reason error) error { return fmt.Errorf("%w: %w", ErrRefused, reason) }
