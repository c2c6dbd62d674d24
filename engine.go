package heirmq

import (
	"errors"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/cluster/metadata"
	"github.com/heirmq/heirmq/internal/store"
)

// disk is the file system of the data folder; nil for the real one. Tests put
// one here that can lose power.
type disk = vfs.FS

// An engine is a node and its store, which fail and restart together.
type engine struct {
	*node
	store *store.Store // nil if all state is in memory
	// agent and replicas are nil without a cluster.
	agent    *cluster.Agent
	replicas *replicas
	close    func() error
}

// startEngine begins anew if the node finds that it must do so to join its cluster.
func (b *Broker) startEngine() error {
	for {
		e := new(engine)
		err := b.assemble(e)
		if err == nil {
			b.engine.Store(e)
			b.recheckLogins() // the JWKS may have answered meanwhile
			return nil
		}
		if failure := e.release(); failure != nil {
			return errors.Join(err, failure)
		}
		switch {
		case errors.Is(err, cluster.ErrTakenOver):
			b.log.Info("starting empty, since this node's sessions have gone to other nodes")
		case errors.Is(err, cluster.ErrRestart):
			b.log.Warn("starting again", "cause", err)
		default:
			return err
		}
	}
}

func (b *Broker) assemble(e *engine) (err error) {
	loaded, watch := b.loaded.Load(), new(store.Watch)
	cfg, options := &loaded.config, nodeOptions{settings: loaded.forBroker(b.version), memory: b.memory, reload: b.askReload, log: b.log}
	if cfg.Durability != DurabilityMemory {
		e.store, err = store.Open(store.Options{
			Dir: cfg.Data, Async: cfg.Durability == DurabilityAsync, FS: b.disk, Log: b.log, KeepLog: replicated(cfg), Watch: watch,
		})
		if err != nil {
			return err
		}
	}
	if options.store = e.store; cfg.Cluster != "" {
		if err := b.joinCluster(e, watch); err != nil {
			return err
		}
		options.cluster = &cluster.Options{Agent: e.agent, Channels: cfg.RedisChannels, Access: loaded.digests}
	}
	options.bridges, options.site = b.bridgeSettings, siteOf(e.store, loaded)
	if e.node, err = startNode(options); err != nil {
		return err
	}
	if err := e.bridges.CheckFile(cfg.Bridges, false); err != nil {
		return errors.Join(err, e.broker.Close())
	}
	if e.replicas != nil && !cfg.VoteOnly() {
		e.replicas.start(e.node)
	}
	stopConnectors := b.startConnectors(e.node)
	e.close = sync.OnceValue(func() error {
		defer stopConnectors()
		return errors.Join(e.broker.Close(), e.release())
	})
	return nil
}

// joinCluster takes part in the control log, and hears what that says of the data folder if it can.
func (b *Broker) joinCluster(e *engine, watch *store.Watch) (err error) {
	if e.replicas, err = b.openReplicas(e.store); err != nil {
		return err
	}
	options := b.loaded.Load().forAgent()
	if options.Log, options.DiskWait = b.log, watch.Longest; e.store != nil {
		if err := describeFolder(&options, e.store, e.replicas.host); err != nil {
			return err
		}
	}
	if e.agent, err = cluster.StartAgent(options); err != nil {
		return err
	}
	if status := e.agent.AwaitAdmission(); status.Ended != nil || !status.TakenOver(options.Home) {
		return status.Ended
	}
	return cluster.ErrTakenOver
}

// release closes all but the node. A store whose sessions have gone to other nodes becomes a
// replica, which the control log has deleted once they have enough copies there.
func (e *engine) release() (err error) {
	if e.agent != nil {
		e.agent.Leave()
	}
	clean := e.replicas.close()
	if e.agent != nil {
		err = e.agent.Close(clean && (e.store == nil || e.store.Sync() == nil))
	}
	switch {
	case e.store == nil:
		return err
	case e.retired() || e.agent != nil && e.agent.Status().TakenOver(e.store.Shard()):
		return errors.Join(err, e.store.Demote(metadata.OwnCopy))
	}
	return errors.Join(err, e.store.Close())
}

func (e *engine) retired() bool {
	if e.node == nil {
		return false
	}
	select {
	case <-e.peering.Retired():
		return true
	default:
		return false
	}
}

const (
	firstRestartWait = 100 * time.Millisecond
	maxRestartWait   = 5 * time.Second
	// steadyTime is how long an engine must last for its failure to be a new one.
	steadyTime = time.Minute
)

// supervise restarts the engine when its store fails. After a failed write or
// sync nobody can say what the disk holds, so the only safe way on is the way
// back from a crash: drop every connection, and believe only the disk. A node
// that its cluster has declared down comes back the same way.
func (b *Broker) supervise() {
	for wait := firstRestartWait; ; {
		e, started := b.engine.Load(), time.Now()
		select {
		case <-b.stop:
			return
		case <-e.peering.Retired():
			_ = e.close() // Close returns its failure.
			b.log.Info("this node is drained, and can be stopped")
			return
		case <-e.broker.Commits().Failed():
		}
		b.log.Error("refusing clients until the broker has started again", "cause", e.close())
		if time.Since(started) > steadyTime {
			wait = firstRestartWait
		}
		for ; b.engine.Load() == e; wait = min(2*wait, maxRestartWait) {
			select {
			case <-b.stop:
				return
			case <-time.After(wait):
			}
			// An operator's reload cannot reach a node that is down, and counts on it to read its settings as at a start.
			if e.agent != nil {
				_ = b.reloader(b) // It has logged the cause.
			}
			b.restart()
		}
	}
}

func (b *Broker) restart() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	if err := b.startEngine(); err != nil {
		b.log.Error("the broker cannot start again yet", "cause", err)
	} else {
		b.log.Info("the broker has started again")
	}
}
