package heirmq

import (
	"errors"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/store"
)

// disk is the file system of the data folder; nil for the real one. Tests put
// one here that can lose power.
type disk = vfs.FS

// An engine is a node and its store, which fail and restart together.
type engine struct {
	*node
	store *store.Store // nil if all state is in memory
	// replicas is nil unless there is a store and a cluster.
	replicas *replicas
	close    func() error
}

func (b *Broker) startEngine() (err error) {
	loaded, e := b.loaded.Load(), new(engine)
	options := loaded.forCluster()
	if cfg := &loaded.config; cfg.Durability != DurabilityMemory {
		e.store, err = store.Open(store.Options{
			Dir: cfg.Data, Async: cfg.Durability == DurabilityAsync, FS: b.disk, Log: b.log,
			KeepLog: options != nil && options.Notice.Global,
		})
		if err != nil {
			return err
		}
	}
	if e.store != nil && options != nil {
		if e.replicas, err = b.openReplicas(e.store); err != nil {
			return errors.Join(err, e.store.Close())
		}
		options.Known = e.replicas.host.Promoted()
		options.Notice.Hosted = e.replicas.host.HostedReplicas()
	}
	e.node, err = startNode(nodeOptions{settings: loaded.forBroker(b.version), cluster: options, store: e.store, log: b.log})
	if errors.Is(err, cluster.ErrTakenOver) {
		b.log.Info("starting empty, since this node's sessions have gone to other nodes")
		e.replicas.close()
		if err = e.store.Discard(); err != nil {
			return err
		}
		return b.startEngine()
	} else if err != nil {
		return errors.Join(err, e.closeStores())
	}
	if e.replicas != nil {
		e.replicas.start(e.node)
	}
	calls := b.startDispatcher(e.web)
	e.close = sync.OnceValue(func() error {
		defer calls.Close()
		return errors.Join(e.broker.Close(), e.closeStores())
	})
	b.engine.Store(e)
	b.recheckLogins() // the JWKS may have answered meanwhile
	return nil
}

func (e *engine) closeStores() error {
	if e.store == nil {
		return nil
	}
	e.replicas.close()
	if e.retired() { // Redis may forget that, and would then admit the shard again.
		return e.store.Discard()
	}
	return e.store.Close()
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
