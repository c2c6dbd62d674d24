// Package heirmq runs an MQTT broker inside a Go program.
//
// [Start] gives the same broker as the heirmq command. The program can also
// [Broker.Publish] and [Broker.Subscribe] without a socket, or [Broker.Dial] a
// connection for any MQTT client library.
package heirmq

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heirmq/heirmq/internal/broker"
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/edge/soapweb"
	"github.com/heirmq/heirmq/internal/edge/transport"
	"github.com/heirmq/heirmq/internal/edge/web"
	"github.com/heirmq/heirmq/internal/operate/admin"
)

// ErrClosed is returned by a broker that has been closed, or that is
// restarting after a disk failure.
var ErrClosed = broker.ErrClosed

// An Option changes how [Start] runs a broker.
type Option func(*Broker)

// WithLogger sends the broker's log to log, instead of to [slog.Default].
func WithLogger(log *slog.Logger) Option { return func(b *Broker) { b.log = log } }

// WithVersion sets the version that the broker reports in $SYS, its status and
// its metrics, instead of that of its Go module.
func WithVersion(version string) Option { return func(b *Broker) { b.version = version } }

// A Broker is a running broker. Its methods are safe for concurrent use.
type Broker struct {
	log       *slog.Logger
	version   string
	addresses []string

	// mu orders Reload, Close and a restart after a disk failure.
	mu      sync.Mutex
	closed  bool
	loaded  atomic.Pointer[loaded]
	engine  atomic.Pointer[engine]
	disk    disk
	memory  *memory.Budget
	servers *transport.Server

	admin       *admin.Server
	httpAddress string
	web         *web.Server
	webURL      string
	soap        *soapweb.Service

	// reloads takes operators' requests for a reload, each with where to put the result.
	reloads  chan chan<- error
	reloader func(*Broker) error

	stop    chan struct{}
	running sync.WaitGroup
}

// Start restores the broker's state and opens its listeners. When it returns,
// clients can connect, unless it is a cluster's node that cannot reach Redis or the
// other nodes yet: that one keeps trying, and [Broker.Ready] says why.
func Start(cfg Config, options ...Option) (*Broker, error) {
	b := &Broker{stop: make(chan struct{}), reloads: make(chan chan<- error), reloader: (*Broker).reloadOwn}
	for _, option := range options {
		option(b)
	}
	b.log = cmp.Or(b.log, slog.Default())
	b.version = cmp.Or(b.version, moduleVersion())
	b.soap = soapweb.New(soapweb.Options{Sessions: b.webSessions, Settings: b.soapSettings, Log: b.log})
	if err := b.start(cfg); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func (b *Broker) start(cfg Config) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	settings, err := b.read(cfg)
	if err != nil {
		return err
	}
	b.loaded.Store(settings)
	b.memory = memory.NewBudget(settings.maxMemory(), cfg.Cluster != "")
	b.running.Go(func() { b.memory.Run(b.stop, b.log) })
	b.watchExpiry()
	settings.settle()
	if err := b.startEngine(); err != nil {
		return err
	}
	if err := b.listen(cfg); err != nil {
		return err
	}
	if err := b.serveWeb(cfg); err != nil {
		return err
	}
	if err := b.serveHTTP(cfg); err != nil {
		return err
	}
	settings.watchAdminToken()
	b.running.Go(b.watchFiles)
	b.running.Go(b.serveReloads)
	b.engine.Load().peering.AwaitJoin()
	b.applyBridges(b.engine.Load().node) // which a cluster's node could not do before
	b.running.Go(b.supervise)
	return nil
}

func (b *Broker) core() *broker.Broker { return b.engine.Load().broker }

func (b *Broker) listen(cfg Config) (err error) {
	b.servers, err = transport.NewServer(transport.Options{
		Broker:           b.core,
		HandshakeTimeout: func() time.Duration { return b.loaded.Load().config.Limits.ConnectTimeout },
		Log:              b.log,
	})
	if err != nil {
		return err
	}
	for i, e := range cfg.Effective()[1:] {
		address, err := b.servers.Listen(e.Listener, b.currentTLS(i+1))
		if err != nil {
			return fmt.Errorf("cannot listen on %s: %w", e.Listener, err)
		}
		b.addresses = append(b.addresses, address)
		b.log.Info("listening", "url", address)
	}
	return nil
}

// Addresses returns the URLs of the listeners, in the order of Config.Listen,
// with the real port wherever that gave port 0, and without their options.
func (b *Broker) Addresses() []string { return slices.Clone(b.addresses) }

// Ready returns nil while the broker routes and stores, and otherwise the cause.
func (b *Broker) Ready() error { return b.core().Ready() }

// MemoryBytes is about what the broker holds against Limits.MaxMemory.
func (b *Broker) MemoryBytes() int64 { return b.memory.Bytes() }

// Dial opens an in-process MQTT connection. It needs no login and has every right.
func (b *Broker) Dial() (net.Conn, error) { return b.servers.Embed() }

// Close disconnects the clients, stores what is left to store, and releases the
// listeners and the data folder.
func (b *Broker) Close() error {
	defer b.running.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return nil
	}
	b.closed = true
	close(b.stop)
	defer b.soap.Close()

	var err error
	if b.servers != nil {
		b.servers.StopListening()
	}
	if b.web != nil {
		b.web.StopListening()
		defer b.web.Close()
	}
	if b.admin != nil {
		err = b.admin.Close()
	}
	if e := b.engine.Load(); e != nil {
		err = errors.Join(err, e.close())
	}
	if b.servers != nil {
		b.servers.Close()
	}
	if settings := b.loaded.Load(); settings != nil {
		settings.policy.Close()
		settings.calls.Client.Close()
	}
	return err
}
