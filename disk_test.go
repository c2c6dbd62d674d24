package heirmq_test

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// A disk is a file system in memory that knows what has been synced, and that
// can fail, fill up and lose power.
type disk struct {
	vfs.FS
	memory *vfs.MemFS
	// writesLeft counts down to a failure that lasts; zero for none to come.
	writesLeft atomic.Int64
	broken     atomic.Bool
	full       atomic.Bool
}

var errBrokenDisk = errors.New("input/output error")

func newDisk(memory *vfs.MemFS) *disk {
	d := &disk{memory: memory}
	d.FS = errorfs.Wrap(memory, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind.ReadOrWrite() != errorfs.OpIsWrite || op.Kind == errorfs.OpFileClose {
			return nil
		}
		if d.writesLeft.Load() > 0 && d.writesLeft.Add(-1) == 0 {
			d.broken.Store(true)
		}
		if op.Kind == errorfs.OpFileSyncData || op.Kind == errorfs.OpFileSync {
			// A real sync takes time, in which clients go on.
			time.Sleep(rand.N(200 * time.Microsecond))
		}
		if d.broken.Load() {
			return errBrokenDisk
		}
		return nil
	}))
	return d
}

func (d *disk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	const size = 100 << 30
	if d.full.Load() {
		return vfs.DiskUsage{TotalBytes: size, UsedBytes: size}, nil
	}
	return vfs.DiskUsage{TotalBytes: size, AvailBytes: size}, nil
}

// afterPowerCut returns what the disk holds when the power comes back: all that
// was synced, and none or some of the rest.
func (d *disk) afterPowerCut(random *rand.Rand) *disk {
	return newDisk(d.memory.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: max(random.IntN(200)-100, 0), RNG: random}))
}

// startOn returns a broker on the disk, and its host:port.
func startOn(d *disk, log *mqtttest.Log, tweaks ...mqtttest.Tweak) (*heirmq.Broker, string, error) {
	cfg := heirmq.DefaultConfig()
	cfg.Listen, cfg.HTTP, cfg.Data = []string{"mqtt://127.0.0.1:0"}, "127.0.0.1:0", "/data"
	for _, tweak := range tweaks {
		tweak(&cfg)
	}
	broker, err := heirmq.Start(cfg, heirmq.WithDisk(d), heirmq.WithLogger(slog.New(slog.NewTextHandler(log, nil))))
	if err != nil {
		return nil, "", err
	}
	return broker, strings.TrimPrefix(broker.Addresses()[0], "mqtt://"), nil
}

func connectTo(t *testing.T, broker *heirmq.Broker, version mqtttest.Version, id string, options ...mqtttest.Option) *mqtttest.Client {
	t.Helper()
	return mqtttest.NewClient(t, mqtttest.Dial(t, broker.Addresses()[0], nil), version).Connect(id, options...)
}
