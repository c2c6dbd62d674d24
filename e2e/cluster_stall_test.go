package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/hang"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// serveForStalls starts nodes whose lease outlasts the test, so that none is ever declared down.
func serveForStalls(t *testing.T, count int, disks bool, flags ...string) *mqtttest.Cluster {
	t.Helper()
	cluster, _ := serveNodes(t, 0, append([]string{"--lease", "1h", "--expect-nodes", strconv.Itoa(count)}, flags...)...)
	for range count {
		if node := cluster.Add(); disks {
			node.Disk = hang.NewDisk(t)
		}
	}
	cluster.Restart(cluster.Nodes...)
	cluster.AwaitBackups()
	return cluster
}

// chooseBackup returns a node and one of its backups, which leads or does not.
func chooseBackup(t *testing.T, cluster *mqtttest.Cluster, leads bool) (owner, backup *mqtttest.Server) {
	t.Helper()
	named := func(name string) *mqtttest.Server {
		return cluster.Nodes[slices.IndexFunc(cluster.Nodes, func(node *mqtttest.Server) bool { return node.Name == name })]
	}
	mqtttest.Eventually(t, "a leader", func() bool {
		var shown api.Cluster
		_, answer := cluster.Nodes[0].Request(http.MethodGet, "/api/v1/cluster", "")
		mqtttest.Check(t, json.Unmarshal([]byte(answer), &shown))
		for _, node := range shown.Nodes {
			for _, name := range node.Backups {
				if shown.Coordinator != "" && (name == shown.Coordinator) == leads {
					owner, backup = named(node.Name), named(name)
				}
			}
		}
		return owner != nil
	})
	return owner, backup
}

func TestClusterAcknowledgesWithoutABackupThatHasStalled(t *testing.T) {
	for name, test := range map[string]struct{ leads, disk bool }{
		"a frozen backup":         {},
		"a frozen leader":         {leads: true},
		"a backup's disk hangs":   {disk: true},
		"the leader's disk hangs": {leads: true, disk: true},
	} {
		t.Run(name, func(t *testing.T) {
			if err := hang.Supported(); test.disk && err != nil {
				t.Skip(err)
			}
			cluster := serveForStalls(t, 4, test.disk)
			owner, backup := chooseBackup(t, cluster, test.leads)
			stall, resume := backup.Freeze, backup.Thaw
			if test.disk {
				stall, resume = backup.Disk.Hang, backup.Disk.Resume
			}
			owner.Connect(v5, "away", mqtttest.Persistent).Subscribe(1, "away").Disconnect()
			publisher := owner.Connect(v5, "")
			copies := copyFolders(t, backup)

			stall()
			for i := range fieldQueue {
				publisher.Publish("away", numbered(i, queuedBytes), 1)
			}
			resume()

			awaitLog(t, owner, "a backup has stalled", "node="+backup.Name)
			cluster.AwaitBackups()
			if now := copyFolders(t, backup); !slices.Equal(now, copies) {
				t.Errorf("the backup had the copies %v, and now has %v", copies, now)
			}
			takeQueue(t, owner, "away", fieldQueue)
		})
	}
}

func TestClusterWaitsForAStalledBackupThatMinCopiesNeeds(t *testing.T) {
	cluster := serveForStalls(t, 3, false, "--min-copies", "3")
	owner, backup := chooseBackup(t, cluster, false)
	owner.Connect(v5, "witness", mqtttest.Persistent).Subscribe(1, "witness").Disconnect()
	publisher := owner.Connect(v5, "")
	backup.Freeze()
	expectSame(t, "acknowledged with two copies", isAcknowledged(publisher, "early"), false)
	backup.Thaw()
	owner.Connect(v5, "").Publish("witness", "late", 1)
}

// copyFolders lists the copies that a node holds. One that is made by a snapshot gets a new name.
func copyFolders(t *testing.T, node *mqtttest.Server) []string {
	t.Helper()
	folders, err := filepath.Glob(filepath.Join(node.Data, "copies", "*"))
	if err != nil || len(folders) == 0 {
		t.Fatalf("%s holds no copies: %v", node.Name, err)
	}
	return folders
}

func TestClusterNodeThatWasPausedDoesTheReloadThatItMissed(t *testing.T) {
	settings := mqtttest.WriteFile(t, "heirmq.toml", "")
	cluster := serveBackedUp(t, 3, "--config", settings)
	a, paused := cluster.Nodes[0], cluster.Nodes[2]
	paused.Freeze()
	awaitRetired(t, a, paused.Name)
	mqtttest.Check(t, os.WriteFile(settings, []byte("max-keep-alive = \"7s\"\n"), 0o600))
	expectCommand(t, a, "reload", 0, "down", "reloaded")
	paused.Thaw()
	awaitLog(t, paused, "the broker has started again")
	paused.AwaitReady()
	expectSame(t, "the keep-alive", valueOf(paused.Connect(v5, "", mqtttest.KeepAlive(60)).Connack.Properties.ServerKeepAlive), "7")
}
