package heirmq

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/store"
)

// A custodian keeps a node's copies of other nodes, and runs an executor, which is
// a broker without listeners, on each copy that it takes over from.
type custodian struct {
	keeper   *replica.Host
	settings func() broker.Settings
	log      *slog.Logger
	host     *broker.Broker
	cancel   context.CancelFunc
	running  sync.WaitGroup

	mu sync.Mutex
	// executors has the shard that each one runs.
	executors map[*broker.Broker]cluster.Member
}

func (b *Broker) openCustodian(own *store.Store) (c *custodian, err error) {
	c = &custodian{
		settings: func() broker.Settings { return b.loaded.Load().forBroker(b.version) },
		log:      b.log, cancel: func() {}, executors: make(map[*broker.Broker]cluster.Member),
	}
	c.keeper, err = replica.OpenHost(replica.HostOptions{Store: own, Lease: b.loaded.Load().config.Lease, Promote: c.execute, Log: b.log})
	return c, err
}

func (c *custodian) start(host *broker.Broker) {
	ctx, cancel := context.WithCancel(context.Background())
	c.host, c.cancel = host, cancel
	c.running.Go(func() { c.keeper.Run(ctx, host.Node()) })
}

func (c *custodian) close() {
	if c != nil {
		c.cancel()
		c.running.Wait()
		c.keeper.Close()
	}
}

func (c *custodian) execute(ctx context.Context, copied *store.Store, shard cluster.Member, claim cluster.Replicas) error {
	settings := c.settingsFor(shard)
	own := settings.Cluster
	own.Name, own.Group, own.Address, own.Claim = shard.Name, shard.Group, shard.Address, claim
	own.Notice = cluster.Notice{Global: true, Wanted: max(1, len(shard.Backups)-1)}
	log := c.log.With("inherited", shard.Name)
	log.Info("taking over from a node that is down")
	executor, err := broker.New(settings, copied, log)
	if errors.Is(err, cluster.ErrRefused) {
		log.Info("not taking over", "cause", err)
		return nil
	} else if err != nil {
		return err
	}

	c.mu.Lock()
	c.executors[executor] = shard
	executor.Reload(c.settingsFor(shard)) // one may have come meanwhile
	c.mu.Unlock()
	select {
	case <-ctx.Done():
	case <-executor.Retired():
	case <-executor.Failed():
	}
	c.mu.Lock()
	delete(c.executors, executor)
	c.mu.Unlock()
	if err = executor.Close(); errors.Is(err, broker.ErrExpelled) {
		log.Warn("the takeover has been interrupted", "cause", err)
		return nil
	}
	return err
}

// settingsFor gives this node's settings under another's name. An executor has no
// statistics of its own to publish.
func (c *custodian) settingsFor(shard cluster.Member) broker.Settings {
	settings := c.settings()
	settings.Node, settings.Group, settings.Address, settings.SysInterval = shard.Name, shard.Group, shard.Address, 0
	settings.Host = c.host
	return settings
}

func (c *custodian) reload() {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for executor, shard := range c.executors {
		executor.Reload(c.settingsFor(shard))
	}
}
