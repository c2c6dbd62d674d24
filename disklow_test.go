package heirmq_test

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cli"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
	"github.com/heirmq/heirmq/internal/testkit/redistest"
)

// A smallDisk is a file system in memory whose files use up its size.
type smallDisk struct {
	vfs.FS
	size atomic.Uint64
}

func (d *smallDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	size := d.size.Load()
	used := min(d.bytesUnder("/data"), size)
	return vfs.DiskUsage{TotalBytes: size, UsedBytes: used, AvailBytes: size - used}, nil
}

func (d *smallDisk) bytesUnder(path string) (total uint64) {
	info, err := d.Stat(path)
	if err != nil { // It has just been deleted.
		return 0
	}
	if !info.IsDir() {
		return uint64(info.Size())
	}
	names, _ := d.List(path)
	for _, name := range names {
		total += d.bytesUnder(d.PathJoin(path, name))
	}
	return total
}

// A smallNode is a broker on such a disk.
type smallNode struct {
	*heirmq.Broker
	disk *smallDisk
	log  *mqtttest.Log
}

func startSmall(t *testing.T, size uint64, tweaks ...mqtttest.Tweak) *smallNode {
	n := &smallNode{disk: &smallDisk{FS: vfs.NewMem()}, log: mqtttest.NewLog(t, "the small node")}
	n.disk.size.Store(size)
	cfg := heirmq.DefaultConfig()
	cfg.Listen, cfg.HTTP, cfg.Data, cfg.Node = []string{"mqtt://127.0.0.1:0"}, "127.0.0.1:0", "/data", "small"
	for _, tweak := range tweaks {
		tweak(&cfg)
	}
	var err error
	n.Broker, err = heirmq.Start(cfg, heirmq.WithDisk(n.disk), heirmq.WithLogger(slog.New(slog.NewTextHandler(n.log, nil))))
	mqtttest.Check(t, err)
	t.Cleanup(func() { mqtttest.Check(t, n.Close()) })
	return n
}

func (n *smallNode) metrics(t *testing.T) string {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+n.HTTPAddress()+"/metrics", nil)
	mqtttest.Check(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	mqtttest.Check(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	mqtttest.Check(t, err)
	return string(text)
}

func runStatus(t *testing.T, server string, flags ...string) string {
	var output, failure strings.Builder
	if cli.Run(append([]string{"status", "--server", server}, flags...), nil, &output, &failure) != 0 {
		t.Fatal(failure.String())
	}
	return output.String()
}

func statusOf(t *testing.T, server string) (status api.Status) {
	mqtttest.Check(t, json.Unmarshal([]byte(runStatus(t, server, "--json")), &status))
	return status
}

// expectLargest compares each queue as "NODE KIND NAME MESSAGES".
func expectLargest(t *testing.T, status api.Status, want ...string) {
	t.Helper()
	var got []string
	for _, q := range status.LargestQueues {
		got = append(got, fmt.Sprint(q.Node, " ", q.Kind, " ", q.Name, " ", q.Messages))
	}
	if !slices.Equal(got, want) || len(status.LowDisks) != 1 || status.LowDisks[0].Node != "small" {
		t.Errorf("the low disks are %+v, and the largest queues %q; want %q", status.LowDisks, got, want)
	}
}

// noise is a payload that the store cannot compress.
func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data) // It never fails.
	return string(data)
}

func TestALowDiskNamesTheLargestQueuesBeforeItIsFull(t *testing.T) {
	t.Parallel()
	n := startSmall(t, 16<<20)
	connect := func(id string, options ...mqtttest.Option) *mqtttest.Client {
		return connectTo(t, n.Broker, mqtttest.V5, id, options...)
	}
	writer, hog := connect("writer"), "hog\"{x}\\"+strings.Repeat("é", 300)
	for i, id := range []string{"least", "less", "some", hog + "2"} {
		connect(id, mqtttest.Persistent).Subscribe(1, fmt.Sprint(i)).Disconnect()
		writer.Publish(fmt.Sprint(i), noise(1000*(i+1)), 1)
	}
	picky := connect("picky").Subscribe(1, "$heir/successor/spare", "refused")
	writer.Publish("refused", noise(50_000), 1)
	picky.Send(&packets.Puback{PacketID: picky.Receive().PacketID, ReasonCode: packets.PubackUnspecifiedError})
	// This one's queue is only in memory.
	connect("clean").Subscribe(1, "unstored")
	writer.Publish("unstored", noise(100_000), 1)
	connect(hog, mqtttest.Persistent).Subscribe(1, "bulk").Disconnect()
	mqtttest.Eventually(t, "the dead letter", func() bool { return statusOf(t, n.HTTPAddress()).DeadLetters == 1 })
	if status := statusOf(t, n.HTTPAddress()); status.LargestQueues != nil || strings.Contains(n.metrics(t), "heirmq_largest_queue_bytes") {
		t.Fatalf("queues are named while there is room: %+v", status)
	}

	// The files come and go, so it goes on a little past the first warning. Publish fails if a message is refused.
	published := 0
	for ; published*64<<10 < 9<<20; published++ {
		writer.Publish("bulk", noise(64<<10), 1)
	}
	n.log.Await("level=WARN", "the disk is running low")
	n.log.Await("level=WARN", "kind=queue", "hog", "node=small", "heirmq queue purge")
	n.log.Await("level=WARN", "kind=dead_letters", "name=picky", "heirmq dead-letters retry")
	expectLargest(t, statusOf(t, n.HTTPAddress()),
		fmt.Sprint("small queue ", hog, " ", published), "small dead_letters picky 1", "small queue "+hog+"2 1", "small queue some 1", "small queue less 1")
	for text, parts := range map[string][]string{
		runStatus(t, n.HTTPAddress()): {"The disk of node small is running low", "picky", "heirmq dead-letters rm CLIENT", "heirmq queue purge CLIENT"},
		n.metrics(t): {
			"heirmq_disk_low 1", `heirmq_largest_queue_bytes{kind="dead_letters",name="picky",rank="2"} 5`, `é",rank="1"}`, `é",rank="3"}`,
		},
	} {
		for _, part := range parts {
			if !strings.Contains(text, part) {
				t.Errorf("%q is missing from\n%s", part, text)
			}
		}
	}

	n.disk.size.Store(1 << 30)
	n.log.Await("the disk is no longer low")
	if metrics := n.metrics(t); !strings.Contains(metrics, "heirmq_disk_low 0") || strings.Contains(metrics, "heirmq_largest_queue_bytes") {
		t.Errorf("with room again:\n%s", metrics)
	}
	if warnings := n.log.Lines("the disk is running low"); len(warnings) != 1 {
		t.Errorf("the warnings are %q", warnings)
	}
}

func TestAnyNodeNamesTheLargestQueuesOfTheCluster(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	oneOfThree := func(name string) mqtttest.Tweak {
		return func(c *heirmq.Config) {
			oneOfTwo(redis, name)(c)
			c.ExpectNodes, c.BackupMode = 3, heirmq.BackupModeLocal
		}
	}
	a, gone := mqtttest.Start(t, oneOfThree("a")), mqtttest.Start(t, oneOfThree("gone"))
	small := startSmall(t, 16<<20, oneOfThree("small"))
	awaitVerdict(t, a, "<nil>")
	awaitVerdict(t, gone, "<nil>")
	mqtttest.Eventually(t, "the small node to be ready", func() bool { return small.Ready() == nil })
	gone.Connect(mqtttest.V5, "far", mqtttest.Persistent).Subscribe(1, "far").Disconnect()
	connectTo(t, small.Broker, mqtttest.V5, "near", mqtttest.Persistent).Subscribe(1, "near").Disconnect()
	gone.Stop()
	writer := a.Connect(mqtttest.V5, "writer")
	writer.Publish("far", noise(200_000), 1)
	writer.Publish("near", noise(100_000), 1)
	mqtttest.Eventually(t, "a's backlog to be only for the node that is down", func() bool {
		_, metrics := a.Request(http.MethodGet, "/metrics", "")
		return strings.Contains(metrics, "heirmq_cluster_backlog_messages 1\n")
	})

	small.disk.size.Store(6 << 20)
	small.log.Await("kind=backlog", "name=gone", "node=a", "heirmq cluster remove")
	for _, server := range []string{a.HTTP, small.HTTPAddress()} {
		expectLargest(t, statusOf(t, server), "a backlog gone 1", "small queue near 1")
	}
}
