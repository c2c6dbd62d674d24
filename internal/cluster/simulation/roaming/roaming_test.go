package roaming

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
	debug.SetGCPercent(400) // A run keeps little, and makes much garbage.
	os.Exit(m.Run())
}

// playSeeds prints the trace if one seed is run with -v.
func playSeeds(t *testing.T, byDefault string, scenario func(*world)) {
	first, end := seeds.Chosen(t, byDefault)
	var trace io.Writer
	if end == first+1 && testing.Verbose() {
		trace = os.Stdout
	}
	var total counts
	for seed := first; seed < end; seed++ {
		w := newWorld(seed, trace)
		w.ledger.counts = total
		if err := w.play(scenario); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
		total = w.ledger.counts
	}
	t.Logf("%d seeds: %+v", end-first, total)
	if end-first >= 20 && min(total.connected, total.confirmed, total.delivered, total.madePlain) == 0 {
		t.Error("the clients have got nowhere")
	}
}

func TestSeeds(t *testing.T) { playSeeds(t, "200", storms) }

func TestTwoPrimariesDoNotBothGrantAnID(t *testing.T) { playSeeds(t, "100", longFork) }

func TestAJoinerMissesNoRouteOfAShardThatDies(t *testing.T) { playSeeds(t, "40", brokenJoin) }

func TestASilentShardDelaysOnlyItsOwnClients(t *testing.T) { playSeeds(t, "60", oneSilent) }

func TestAShardThatKeepsRenewingGetsNoNotice(t *testing.T) { playSeeds(t, "30", slowStreams) }

func TestASeedGivesTheSameTrace(t *testing.T) {
	for seed := range uint64(12) {
		var traces [2]bytes.Buffer
		for i := range traces {
			w := newWorld(seed, &traces[i])
			err := w.play(storms)
			w.note("%v after %d events; the next draw is %d", err, w.scheduled, w.random.Uint64())
		}
		if !bytes.Equal(traces[0].Bytes(), traces[1].Bytes()) {
			t.Errorf("seed %d has given two different traces", seed)
		}
	}
}

func TestTheLargestClusterOutlastsAFlushAndAPause(t *testing.T) {
	w := newWorld(0, nil)
	w.latency = 3 * ms
	w.clients.init(w, 12)
	err := w.play(func(w *world) {
		w.found(256, always)
		w.clients.begin(20 * ms)
		w.run(500 * ms)
		w.redis.flush(w.redis.sides[0])
		w.run(500 * ms)
		w.pause(w.shards[100].process, time.Second)
		w.run(time.Second)
		w.heal()
	})
	if c := w.ledger.counts; err != nil || min(c.delivered, c.madePlain, c.excusedRounds) == 0 {
		t.Errorf("%v, with %+v", err, c)
	}
}
