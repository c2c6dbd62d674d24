package mqtttest

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/heirmq/heirmq"
)

const anyPort = "127.0.0.1:0"

// A Tweak changes the settings of a test's broker.
type Tweak = func(*heirmq.Config)

// InMemory is the tweak for a broker with no store.
func InMemory(cfg *heirmq.Config) { cfg.Durability = heirmq.DurabilityMemory }

// A Broker runs in the test's own process. Under [Spread] it is several nodes,
// and its methods act on them all.
type Broker struct {
	Endpoints
	// Embedded is the running broker, or its first node, for the calls of the
	// root package.
	Embedded *heirmq.Broker
	// Config is what it runs with.
	Config heirmq.Config
	// Log is its text log at debug level, across restarts.
	Log *Log

	// otherFolders are those of the nodes after the first.
	otherFolders []string
	running      []*heirmq.Broker
}

// Start runs a broker with the default settings, on free ports and in a new
// folder.
func Start(t testing.TB, tweaks ...Tweak) *Broker {
	t.Helper()
	b := &Broker{Endpoints: Endpoints{t: t}, Config: heirmq.DefaultConfig(), Log: NewLog(t, "the broker's log")}
	b.Config.Listen, b.Config.HTTP, b.Config.Data = []string{"mqtt://" + anyPort}, anyPort, t.TempDir()
	if redis := spreadRedis(); redis != "" {
		b.Config.Cluster, b.Config.ClusterName, b.Config.Lease, b.Config.Node = redis, newClusterName(), spreadLease, nodeName(0)
		b.Config.ExpectNodes = spreadNodes
		for range spreadNodes - 1 {
			b.otherFolders = append(b.otherFolders, t.TempDir())
		}
	}
	t.Cleanup(b.Stop)
	b.Restart(tweaks...)
	return b
}

// configs returns each node's settings.
func (b *Broker) configs() []heirmq.Config {
	all := []heirmq.Config{b.Config}
	for _, folder := range b.otherFolders {
		cfg := b.Config
		cfg.Node, cfg.Data, cfg.Listen = nodeName(len(all)), folder, slices.Clone(cfg.Listen)
		for i, url := range cfg.Listen {
			if strings.HasPrefix(url, "unix://") {
				cfg.Listen[i] += "-" + cfg.Node
			}
		}
		all = append(all, cfg)
	}
	return all
}

// Stop shuts the broker down cleanly, if it is running.
func (b *Broker) Stop() {
	b.t.Helper()
	b.StopWhile(func() {})
}

// StopWhile is Stop with something to do meanwhile. A stopping broker waits a while for
// its clients to close their connections, so a test that closes them here saves that time.
func (b *Broker) StopWhile(meanwhile func()) {
	b.t.Helper()
	running := b.running
	b.running = nil
	closed := make(chan error, len(running))
	for _, node := range running {
		go func() { closed <- node.Close() }()
	}
	meanwhile()
	for range running {
		Check(b.t, Await(b.t, "the broker to close", closed))
	}
}

// Restart stops the broker and starts it on the same folder, with new ports.
func (b *Broker) Restart(tweaks ...Tweak) {
	b.t.Helper()
	b.Stop()
	b.tweak(tweaks)
	configs := b.configs()
	started, failures := make([]*heirmq.Broker, len(configs)), make([]error, len(configs))
	var starting sync.WaitGroup
	for i, cfg := range configs {
		logger := slog.New(slog.NewTextHandler(b.Log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		if len(b.otherFolders) > 0 {
			logger = logger.With("on", cfg.Node)
		}
		starting.Go(func() { started[i], failures[i] = heirmq.Start(cfg, heirmq.WithLogger(logger)) })
	}
	starting.Wait()
	b.running = slices.DeleteFunc(started, func(node *heirmq.Broker) bool { return node == nil })
	Check(b.t, errors.Join(failures...))
	var nodes []*Endpoints
	for i, node := range b.running {
		nodes = append(nodes, &Endpoints{t: b.t, Listeners: node.Addresses(), HTTP: "http://" + node.HTTPAddress(), Web: node.WebURL(), data: configs[i].Data})
	}
	b.Embedded, b.Endpoints = b.running[0], joinEndpoints(nodes)
	if len(nodes) > 1 {
		for _, node := range b.running {
			Eventually(b.t, "every node to be ready", func() bool { return node.Ready() == nil })
		}
	}
}

// Reload changes the running broker's settings, as SIGHUP does.
func (b *Broker) Reload(tweaks ...Tweak) {
	b.t.Helper()
	b.tweak(tweaks)
	for i, cfg := range b.configs() {
		Check(b.t, b.running[i].Reload(cfg))
	}
}

func (b *Broker) tweak(tweaks []Tweak) {
	for _, tweak := range tweaks {
		tweak(&b.Config)
	}
}
