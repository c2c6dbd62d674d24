package heirmq

import (
	"errors"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/cluster"
	"github.com/heirmq/heirmq/internal/store"
)

// disk is the file system of the data folder; nil for the real one. Tests put
// one here that can lose power.
type disk = vfs.FS

// An engine is a broker and its store, which fail and restart together.
type engine struct {
	broker *broker.Broker
	store  *store.Store // nil if all state is in memory
	// custodian is nil unless there is a store and a cluster.
	custodian *custodian
	close     func() error
}

func (b *Broker) startEngine() (err error) {
	loaded, e := b.loaded.Load(), new(engine)
	settings := loaded.forBroker(b.version)
	var durable broker.Store
	if cfg := &loaded.config; cfg.Durability != DurabilityMemory {
		e.store, err = store.Open(store.Options{
			Dir: cfg.Data, Async: cfg.Durability == DurabilityAsync, FS: b.disk, Log: b.log,
			KeepLog: settings.Cluster != nil && settings.Cluster.Notice.Global,
		})
		if err != nil {
			return err
		}
		durable = e.store
	}
	if e.store != nil && settings.Cluster != nil {
		if e.custodian, err = b.openCustodian(e.store); err != nil {
			return errors.Join(err, e.store.Close())
		}
		settings.Cluster.Known = e.custodian.keeper.Promoted()
		settings.Cluster.Notice.Holds = e.custodian.keeper.Holds()
	}
	e.broker, err = broker.New(settings, durable, b.log)
	if errors.Is(err, cluster.ErrTakenOver) {
		b.log.Info("starting empty, since this node's sessions have gone to other nodes")
		e.custodian.close()
		if err = e.store.Discard(); err != nil {
			return err
		}
		return b.startEngine()
	} else if err != nil {
		return errors.Join(err, e.closeStores())
	}
	if e.custodian != nil {
		e.custodian.start(e.broker)
	}
	calls := b.startDispatcher(e.broker)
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
	e.custodian.close()
	if e.retired() { // Redis may forget that, and would then admit the shard again.
		return e.store.Discard()
	}
	return e.store.Close()
}

func (e *engine) retired() bool {
	if e.broker == nil {
		return false
	}
	select {
	case <-e.broker.Retired():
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
		case <-e.broker.Retired():
			_ = e.close() // Close returns its failure.
			b.log.Info("this node is drained, and can be stopped")
			return
		case <-e.broker.Failed():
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
