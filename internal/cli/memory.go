package cli

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/config"
)

const (
	// ballastBytes are never touched, so they are not resident. The collector
	// counts them as live, and so runs less often while the real heap is small.
	ballastBytes = 16 << 20
	// A broker that allocates less than quietBytes in a quietTime is at rest.
	quietBytes = 256 << 10
	quietTime  = 500 * time.Millisecond
)

// limitHeap has the collector keep the process near max-memory, unless the operator has given it
// a limit of its own. The broker keeps what is live well below that.
func limitHeap(settings config.Config, environ []string) {
	const variable = "GOMEMLIMIT="
	if !slices.ContainsFunc(environ, func(pair string) bool { return strings.HasPrefix(pair, variable) && pair != variable }) {
		debug.SetMemoryLimit(int64(memory.LimitOf(int64(settings.Limits.MaxMemory))))
	}
}

// tendMemory trades memory for speed while the broker is busy, and gives it back
// once the broker rests, which the runtime takes minutes to do. It is for a process
// that is all ours, and not for one that embeds a broker.
func tendMemory(ctx context.Context) {
	ballast := make([]byte, ballastBytes)
	defer runtime.KeepAlive(ballast)
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	ticks := time.NewTicker(quietTime)
	defer ticks.Stop()
	for atTick, atRelease := uint64(0), uint64(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		metrics.Read(samples)
		allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()
		// A collection costs in proportion to what is live, so the garbage must be worth it.
		if allocated-atTick < quietBytes && allocated-atRelease > max(live, ballastBytes)/4 {
			debug.FreeOSMemory()
			atRelease = allocated
		}
		atTick = allocated
	}
}
