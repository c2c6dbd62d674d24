package cli

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"time"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/broker/memory"
	"github.com/heirmq/heirmq/internal/config"
)

const (
	// ballastBytes are never touched, so they are not resident. The collector
	// counts them as live, and so runs less often while the real heap is small.
	ballastBytes = 16 << 20
	// The garbage that they allow is resident, so a process with a limit below ballastFrom does without.
	ballastFrom = 6 * ballastBytes
	// programBytes are resident and outside the heap: the binary's own pages, and with cgo one store's buffers.
	programBytes = 42 << 20
	// storesBytes is for the buffers of a node's several stores, which a build with cgo keeps outside the heap.
	storesBytes = 256 << 20
	// A broker that allocates less than quietBytes in a quietTime is at rest.
	quietBytes = 256 << 10
	quietTime  = 500 * time.Millisecond
	// One that has let go of half of what it held, and of at least reliefBytes, need not rest first.
	reliefBytes    = 16 << 20
	reliefInterval = 5 * time.Second
)

// limitHeap has the collector keep the process near max-memory, unless the operator has given it
// a limit of its own. The broker keeps what is live well below that.
func limitHeap(settings config.Config, environ []string) {
	const variable = "GOMEMLIMIT="
	if !slices.ContainsFunc(environ, func(pair string) bool { return strings.HasPrefix(pair, variable) && pair != variable }) {
		limit := int64(memory.LimitOf(int64(settings.Limits.MaxMemory)))
		if limit = min(limit, limit+limit/4-programBytes); settings.Cluster != "" {
			limit -= min(limit/8, storesBytes)
		}
		debug.SetMemoryLimit(limit)
	}
}

// collectSeldom is for the loading of a data folder. Nearly all that it allocates stays, so a
// collection frees little. The limit still holds, and so does an operator's own GOGC.
func collectSeldom() (undo func()) {
	const usual, seldom = 100, 300
	if given := debug.SetGCPercent(seldom); given != usual {
		debug.SetGCPercent(given)
		return func() {}
	}
	return func() { debug.SetGCPercent(usual) }
}

// tendMemory trades memory for speed while the broker is busy, and gives it back
// once the broker rests or holds much less, which the runtime takes minutes to do. It is for
// a process that is all ours, and not for one that embeds a broker. The broker is nil until it has started.
func tendMemory(ctx context.Context, broker func() *heirmq.Broker) {
	ballast := make([]byte, ballastBytes)
	defer func() { runtime.KeepAlive(ballast) }()
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	ticks := time.NewTicker(quietTime)
	defer ticks.Stop()
	var held, mostHeld int64
	var releasedAt time.Time
	again := false
	for atTick, atRelease := uint64(0), uint64(0); ; {
		if debug.SetMemoryLimit(-1) < ballastFrom { // which only reads it
			ballast = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks.C:
		}
		metrics.Read(samples)
		allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()
		if b := broker(); b != nil {
			held = b.MemoryBytes()
			mostHeld = max(mostHeld, held)
		}
		// A collection costs in proportion to what is live, so the garbage must be worth it.
		rests := allocated-atTick < quietBytes && allocated-atRelease > max(live, ballastBytes)/4
		relieved := mostHeld-held > max(held, reliefBytes)
		if rests || (relieved || again) && time.Since(releasedAt) > reliefInterval {
			again = relieved // for the connections that were still closing
			runtime.GC()     // pooled buffers outlast one collection
			debug.FreeOSMemory()
			atRelease, releasedAt, mostHeld = allocated, time.Now(), held
		}
		atTick = allocated
	}
}
