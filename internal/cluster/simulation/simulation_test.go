package simulation

import (
	"bytes"
	"io"
	"os"
	"runtime/debug"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/testkit/seeds"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1600) // A run keeps little, and makes much garbage.
	debug.SetMemoryLimit(4 << 30)
	os.Exit(m.Run())
}

// traceOf prints the trace if one seed is run with -v.
func traceOf(first, end uint64) io.Writer {
	if end == first+1 && testing.Verbose() {
		return os.Stdout
	}
	return nil
}

func TestSeeds(t *testing.T) {
	first, end := seeds.Chosen(t, "600")
	var simulated time.Duration
	var written int
	for seed := first; seed < end; seed++ {
		w := newWorld(seed, traceOf(first, end))
		if err := w.play(w.life); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
		simulated, written = simulated+w.now, written+w.ledger.written
	}
	t.Logf("%d seeds, %v of simulated time, %d records", end-first, simulated.Round(time.Second), written)
}

func TestASeedGivesTheSameTrace(t *testing.T) {
	for seed := range uint64(24) {
		var traces [2]bytes.Buffer
		for i := range traces {
			w := newWorld(seed, &traces[i])
			err := w.play(w.life)
			w.note("%v after %d events; the next draw is %d", err, w.scheduled, w.random.Uint64())
		}
		if !bytes.Equal(traces[0].Bytes(), traces[1].Bytes()) {
			t.Errorf("seed %d has given two different traces", seed)
		}
	}
}
