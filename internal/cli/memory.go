package cli

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// ballastBytes are never touched, so they are not resident. The collector
	// counts them as live, and so runs less often while the real heap is small.
	ballastBytes = 16 << 20
	// A broker that allocates less than quietBytes in a quietTime is at rest.
	quietBytes = 256 << 10
	quietTime  = 500 * time.Millisecond
)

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
