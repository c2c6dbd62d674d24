package mqtttest

import (
	"log/slog"
	"testing"

	"github.com/heirmq/heirmq"
)

const anyPort = "127.0.0.1:0"

// A Tweak changes the settings of a test's broker.
type Tweak = func(*heirmq.Config)

// InMemory is the tweak for a broker with no store.
func InMemory(cfg *heirmq.Config) { cfg.Durability = heirmq.DurabilityMemory }

// A Broker runs in the test's own process.
type Broker struct {
	Endpoints
	// Embedded is the running broker, for the calls of the root package.
	Embedded *heirmq.Broker
	// Config is what it runs with.
	Config heirmq.Config
	// Log is its text log at debug level, across restarts.
	Log *Log
}

// Start runs a broker with the default settings, on free ports and in a new
// folder.
func Start(t testing.TB, tweaks ...Tweak) *Broker {
	t.Helper()
	b := &Broker{Endpoints: Endpoints{t: t}, Config: heirmq.DefaultConfig(), Log: NewLog(t, "the broker's log")}
	b.Config.Listen, b.Config.HTTP, b.Config.Data = []string{"mqtt://" + anyPort}, anyPort, t.TempDir()
	t.Cleanup(b.Stop)
	b.Restart(tweaks...)
	return b
}

// Stop shuts the broker down cleanly, if it is running.
func (b *Broker) Stop() {
	b.t.Helper()
	if b.Embedded == nil {
		return
	}
	closed := make(chan error, 1)
	go func(running *heirmq.Broker) { closed <- running.Close() }(b.Embedded)
	Check(b.t, Await(b.t, "the broker to close", closed))
}

// Restart stops the broker and starts it on the same folder, with new ports.
func (b *Broker) Restart(tweaks ...Tweak) {
	b.t.Helper()
	b.Stop()
	b.tweak(tweaks)
	logger := slog.New(slog.NewTextHandler(b.Log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	running, err := heirmq.Start(b.Config, heirmq.WithLogger(logger))
	Check(b.t, err)
	b.Embedded, b.Listeners, b.HTTP = running, running.Addresses(), "http://"+running.HTTPAddress()
}

// Reload changes the running broker's settings, as SIGHUP does.
func (b *Broker) Reload(tweaks ...Tweak) {
	b.t.Helper()
	b.tweak(tweaks)
	Check(b.t, b.Embedded.Reload(b.Config))
}

func (b *Broker) tweak(tweaks []Tweak) {
	for _, tweak := range tweaks {
		tweak(&b.Config)
	}
}
