//go:build linux

package e2e

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

const (
	// soakBeat is the least time for one turn of every kind of churn.
	soakBeat    = 500 * time.Millisecond
	soakSamples = 120
	// soakGrowth is by how much a figure's last quarter may exceed its second, besides its slack.
	soakGrowth = 0.05
)

// TestSoak is the soak test that docs/testing.md describes.
func TestSoak(t *testing.T) {
	setting := os.Getenv("HEIRMQ_TEST_SOAK")
	if setting == "" {
		t.Skip("HEIRMQ_TEST_SOAK, such as 20m, is not set")
	}
	length, err := time.ParseDuration(setting)
	mqtttest.Check(t, err)
	cluster, redis := serveNodes(t, 3, mqtttest.WebFlag, "--sequence-expiry", churnExpiry.String(), "--max-session-expiry", churnExpiry.String())
	cluster.AwaitBackups()
	churn, gauges := newChurn(t, cluster), soakGauges(t, cluster, redis)

	beat := time.NewTicker(soakBeat)
	defer beat.Stop()
	began := time.Now()
	for sample := range time.Duration(soakSamples) {
		for due := true; due; due = time.Since(began) < length*(sample+1)/soakSamples {
			churn.turn()
			<-beat.C
		}
		for _, g := range gauges {
			g.samples = append(g.samples, g.read())
		}
	}

	t.Logf("%d turns, with %d connections and %d messages; the median of each quarter:", churn.turns,
		metricOf(t, cluster.Running(), "heirmq_connects_total"), metricOf(t, cluster.Running(), "heirmq_messages_received_total"))
	for _, g := range gauges {
		t.Logf("%-32s %9d", g.name, quarters(g.samples))
		if !levelsOff(g.samples, g.slack) {
			t.Errorf("%s does not level off: %d", g.name, g.samples)
		}
	}
	churn.expectNothingLeft()
}

// A soakGauge is a figure that must level off.
type soakGauge struct {
	name string
	// slack is the growth that chance explains.
	slack   int
	read    func() int
	samples []int
}

func soakGauges(t *testing.T, cluster *mqtttest.Cluster, redis *redistest.Server) (gauges []*soakGauge) {
	add := func(name string, slack int, read func() int) {
		gauges = append(gauges, &soakGauge{name: name, slack: slack, read: read})
	}
	for _, node := range cluster.Nodes {
		metric := func(name string, unit int) func() int {
			return func() int { return metricOf(t, &node.Endpoints, name) / unit }
		}
		add(node.Name+": resident KiB", 4<<10, metric("process_resident_memory_bytes", 1<<10))
		// The collector's heap goal follows from the live heap at the last collection, so garbage
		// does not count in it.
		add(node.Name+": heap goal KiB", 1<<10, metric("go_memstats_next_gc_bytes", 1<<10))
		add(node.Name+": goroutines", 5, metric("go_goroutines", 1))
		add(node.Name+": descriptors", 5, metric("process_open_fds", 1))
		add(node.Name+": folder KiB", 4<<10, func() int { return diskUse(node.Data) >> 10 })
	}
	add("Redis: memory KiB", 256, func() int { return redisInfo(t, redis, "used_memory") >> 10 })
	add("Redis: keys", 1, func() int {
		keys, err := strconv.Atoi(redis.Do("DBSIZE"))
		mqtttest.Check(t, err)
		return keys
	})
	return gauges
}

// diskUse counts the store's logs too, and leaves out the files that go while it looks.
func diskUse(folder string) (bytes int) {
	_ = filepath.Walk(folder, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			bytes += int(info.Size())
		}
		return nil
	})
	return bytes
}

func quarters(samples []int) (medians []int) {
	for quarter := range slices.Chunk(samples, len(samples)/4) {
		medians = append(medians, slices.Sorted(slices.Values(quarter))[len(quarter)/2])
	}
	return medians
}

// levelsOff ignores the first quarter of the samples, during which caches fill.
func levelsOff(samples []int, slack int) bool {
	medians := quarters(samples)
	return medians[3] <= medians[1]+int(soakGrowth*float64(medians[1]))+slack
}

func TestSoakTellsALeakFromALevel(t *testing.T) {
	for name, test := range map[string]struct {
		at   func(int) int
		want bool
	}{
		"a level":            {func(int) int { return 1000 }, true},
		"a cache that fills": {func(i int) int { return 10 * min(i, 30) }, true},
		"a sawtooth":         {func(i int) int { return 1000 + i%10*50 }, true},
		"a leak":             {func(i int) int { return 1000 + 2*i }, false},
		"a leak in teeth":    {func(i int) int { return 1000 + i%10*50 + 3*i }, false},
		"a late leak":        {func(i int) int { return 1000 + 10*max(0, i-90) }, false},
	} {
		samples := make([]int, soakSamples)
		for i := range samples {
			samples[i] = test.at(i)
		}
		expectSame(t, name, levelsOff(samples, 5), test.want)
	}
}

// expectNothingLeft ends the clients that have stayed, and waits for all the others to expire.
func (c *churn) expectNothingLeft() {
	for _, client := range []*mqtttest.Client{c.publisher, c.reader, c.spare} {
		client.Disconnect()
	}
	var left []string
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Second) {
		left = nil
		for _, name := range []string{"sessions", "subscriptions", "queued_messages", "tagged_clients", "sequences", "cluster_backlog_messages"} {
			if count := metricOf(c.t, c.cluster.Running(), "heirmq_"+name); count != 0 {
				left = append(left, fmt.Sprint(count, " ", name))
			}
		}
		if _, retained := c.cluster.Running().Request(http.MethodGet, "/api/v1/retained?filter=%23", ""); strings.Contains(retained, "topic") {
			left = append(left, fmt.Sprintf("%.200s", retained))
		}
		if left == nil {
			return
		}
	}
	c.t.Errorf("the churn has left %q", left)
}
