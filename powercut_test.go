package heirmq_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/workload"
)

var powerCutSeeds = flag.Uint64("power-cut-seeds", 6, "how many seeds TestPowerCuts runs")

// cutPower runs a workload through several power cuts, each at a random write,
// and returns how the promise was broken, if it was.
func cutPower(t *testing.T, seed uint64, tweaks ...mqtttest.Tweak) error {
	const cuts = 4
	ctx, cancel := context.WithTimeout(t.Context(), mqtttest.Patience)
	defer cancel()
	random, log := rand.New(rand.NewPCG(seed, 1)), mqtttest.NewLog(t, "broker")
	load, d := workload.New(seed), newDisk(vfs.NewCrashableMem())

	for life := 0; load.Err() == nil; life++ {
		broker, address, err := startOn(d, log, tweaks...)
		if err != nil {
			return fmt.Errorf("start %d: %w", life, err)
		}
		if life == 0 {
			load.Subscribe(ctx, address)
		}
		load.CheckRetained(ctx, address)
		if life == cuts {
			load.Finish(ctx, address)
			mqtttest.Check(t, broker.Close())
			t.Logf("%d messages were acknowledged", load.Acknowledged())
			break
		}

		d.writesLeft.Store(1 + random.Int64N(300))
		stop := load.Start(ctx, address)
		// Acknowledgements that are on their way when the power goes still count.
		mqtttest.Eventually(t, "the power cut", func() bool { return broker.Ready() != nil || load.Err() != nil })
		d.broken.Store(true)
		_ = broker.Close() // it fails, having no disk
		stop()
		d = d.afterPowerCut(random)
	}
	return load.Err()
}

func TestPowerCuts(t *testing.T) {
	t.Parallel()
	for seed := range *powerCutSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			mqtttest.Check(t, cutPower(t, seed))
		})
	}
}

// Without the sync the same test must fail, or it would prove nothing.
func TestPowerCutsLoseMessagesWithoutSync(t *testing.T) {
	t.Parallel()
	var last error
	for seed := range uint64(20) {
		last = cutPower(t, seed, func(cfg *heirmq.Config) { cfg.Durability = heirmq.DurabilityAsync })
		if last != nil && (strings.Contains(last.Error(), "lost") || strings.Contains(last.Error(), "was acknowledged")) {
			return
		}
	}
	t.Fatalf("no loss was seen; the last result was %v", last)
}
