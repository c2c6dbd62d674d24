package heirmq

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/rules"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/cluster/replica"
	"github.com/heirmq/heirmq/internal/store"
)

// replicas keeps a node's replicas of other nodes. When it promotes one, it runs a node
// without listeners on it, which gives the sessions to the live nodes.
type replicas struct {
	host    *replica.Host
	loaded  func() *loaded
	version string
	log     *slog.Logger
	own     *node
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// promoted has the shard that each one stands for.
	promoted map[*node]*metadata.Shard
}

func (b *Broker) openReplicas(own *store.Store) (r *replicas, err error) {
	r = &replicas{loaded: b.loaded.Load, version: b.version, log: b.log, cancel: func() {}, promoted: make(map[*node]*metadata.Shard)}
	r.host, err = replica.OpenHost(replica.HostOptions{Store: own, Promote: r.promote, Log: b.log})
	return r, err
}

func (r *replicas) start(own *node) {
	ctx, cancel := context.WithCancel(context.Background())
	r.own, r.cancel = own, cancel
	r.running.Go(func() { r.host.Run(ctx, own.peering.Node()) })
}

// close reports whether every replica is on the disk.
func (r *replicas) close() (clean bool) {
	if r == nil {
		return false
	}
	r.cancel()
	r.running.Wait()
	return r.host.Close()
}

func (r *replicas) promote(ctx context.Context, copied *store.Store, member *metadata.Shard) error {
	options := &cluster.Options{Agent: r.own.peering.Node().Agent(), Promotion: member, Channels: r.loaded().config.RedisChannels}
	log := r.log.With("inherited", member.Name)
	log.Info("taking over from a node that is down")
	n, err := startNode(nodeOptions{settings: r.settingsFor(member), cluster: options, store: copied, losses: r.own.broker.Losses(), memory: r.own.broker.Memory(), log: log})
	if err != nil {
		return err
	}
	r.own.peering.CountTakeover()

	r.mu.Lock()
	r.promoted[n] = member
	n.broker.Reload(r.settingsFor(member)) // one may have come meanwhile
	r.mu.Unlock()
	select {
	case <-ctx.Done():
	case <-n.peering.Retired():
	case <-n.broker.Commits().Failed():
	}
	r.mu.Lock()
	delete(r.promoted, n)
	r.mu.Unlock()
	if err = n.broker.Close(); errors.Is(err, broker.ErrExpelled) {
		log.Warn("the takeover has been interrupted", "cause", err)
		return nil
	}
	return err
}

// settingsFor gives this node's settings under another's name. A promoted replica has no
// statistics of its own to publish.
func (r *replicas) settingsFor(member *metadata.Shard) rules.Settings {
	settings := r.loaded().forBroker(r.version)
	settings.Node, settings.Group, settings.Address, settings.SysInterval = member.Name, member.Group, member.Address, 0
	return settings
}

func (r *replicas) reload() {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for n, member := range r.promoted {
		n.broker.Reload(r.settingsFor(member))
	}
}
