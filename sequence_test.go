package heirmq_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/workload"
)

func TestSequencesThroughPowerCuts(t *testing.T) {
	t.Parallel()
	for seed := range (*powerCutSeeds + 2) / 3 {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 2*mqtttest.Patience)
			defer cancel()
			random, log, d := rand.New(rand.NewPCG(seed, 2)), mqtttest.NewLog(t, "broker"), newDisk(vfs.NewCrashableMem())
			start := func() *heirmq.Broker {
				broker, _, err := startOn(d, log, mqtttest.WithWeb, func(cfg *heirmq.Config) { cfg.Limits.MaxInFlight = math.MaxUint16 })
				mqtttest.Check(t, err)
				return broker
			}
			broker := start()
			connectTo(t, broker, mqtttest.V5, "reader", mqtttest.Persistent).Subscribe(2, "posted/#").Disconnect()
			posters := workload.Post(ctx, 3)
			for range 4 {
				d.writesLeft.Store(1 + random.Int64N(100))
				posters.Aim(broker.WebURL())
				mqtttest.Eventually(t, "the power cut", func() bool { return d.broken.Load() || posters.Err() != nil })
				posters.Aim()
				_ = broker.Close() // it fails, having no disk
				d = d.afterPowerCut(random)
				broker = start()
			}
			defer func() { mqtttest.Check(t, broker.Close()) }()
			posters.Aim(broker.WebURL())
			last, err := posters.Finish()
			mqtttest.Check(t, err)
			reader := connectTo(t, broker, mqtttest.V5, "reader", mqtttest.Persistent)
			reader.TakePosted(last)
			reader.Close()
			t.Logf("%v messages", last)
		})
	}
}

func TestFullDiskRefusesNewNumbersAndAnswersRepeats(t *testing.T) {
	t.Parallel()
	d := newDisk(vfs.NewCrashableMem())
	broker, _, err := startOn(d, mqtttest.NewLog(t, "broker"), mqtttest.WithWeb)
	mqtttest.Check(t, err)
	defer func() { mqtttest.Check(t, broker.Close()) }()
	expect := func(id, number, want string) {
		t.Helper()
		request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, broker.WebURL()+"/publish?topic=unread&qos=0", nil)
		mqtttest.Check(t, err)
		request.Close, request.Header = true, http.Header{"Heir-Sequence": {id}, "Heir-Message-Number": {number}}
		response, err := new(http.Transport).RoundTrip(request)
		mqtttest.Check(t, err)
		defer func() { _ = response.Body.Close() }()
		body, _ := io.ReadAll(response.Body)
		if got := response.Status + string(body); !strings.Contains(got, want) {
			t.Errorf("number %s of %s: got %s; want %s", number, id, got, want)
		}
	}
	expect("a", "1", "200 OK")
	d.full.Store(true)
	awaitReadiness(t, broker, http.StatusServiceUnavailable)
	expect("a", "1", "200 OK")
	expect("a", "2", "disk is full")
	expect("a", "3", "disk is full")
	expect("b", "1", "disk is full")
	d.full.Store(false)
	awaitReadiness(t, broker, http.StatusOK)
	expect("a", "3", "202 Accepted")
	expect("a", "2", "200 OK")
}
