package cli

import (
	"compress/gzip"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestBackupAndRestore(t *testing.T) {
	o, broker := operate(t)
	away := broker.Connect(mqtttest.V5, "away", mqtttest.Persistent)
	away.Subscribe(1, "jobs")
	away.Disconnect()
	broker.Connect(mqtttest.V5, "sender").Publish("jobs", "kept", 1)

	archive, fromFile, fromPipe := filepath.Join(t.TempDir(), "backup.tar"), t.TempDir(), filepath.Join(t.TempDir(), "new")
	o.run("backup", archive).shows("Saved ")
	operatorOf(t, broker.HTTP).fails("--data DIR", "restore", archive)
	o.fails("not empty", "restore", archive) // HEIRMQ_DATA names the broker's own folder
	o.run("restore", archive, "--data", fromFile).shows("usual settings and --data ", "a new --cluster-name")
	o.fails("not empty", "restore", archive, "--data", fromFile)
	o.fails("not a regular file", "backup", fromFile)
	o.piping(o.run("backup", "-").text).run("restore", "-", "--data", fromPipe)

	for _, folder := range []string{fromFile, fromPipe} {
		restored := mqtttest.Start(t, func(c *heirmq.Config) { c.Data = folder })
		restored.Connect(mqtttest.V5, "away", mqtttest.Persistent).Take("jobs", "kept")
	}
}

func TestABackupThatIsCutLeavesNothing(t *testing.T) {
	o, _ := operate(t)
	whole := o.run("backup", "-").text
	for _, length := range []int{0, 100, 1024, len(whole) / 2, len(whole) - 1024, len(whole) - 512, len(whole) - 1} {
		for _, hiddenByProxy := range []bool{false, true} {
			path := mqtttest.WriteFile(t, "backup.tar", "the last good one")
			impostor(t, func(w http.ResponseWriter, _ *http.Request) {
				_, _ = w.Write([]byte(whole[:length]))
				_ = http.NewResponseController(w).Flush()
				if !hiddenByProxy {
					panic(http.ErrAbortHandler)
				}
			}).fails("is incomplete", "backup", path)

			files, _ := os.ReadDir(filepath.Dir(path))
			if kept, _ := os.ReadFile(path); len(files) != 1 || !strings.HasSuffix(string(kept), "good one") {
				t.Errorf("a cut at %d left %v", length, files)
			}
		}
	}
	o.piping(whole[:len(whole)/2]).fails("cut short", "restore", "-", "--data", t.TempDir())
}

func TestRestoreSaysThatAnArchiveIsCompressed(t *testing.T) {
	o, _ := operate(t)
	var packed strings.Builder
	packer := gzip.NewWriter(&packed)
	if _, err := packer.Write([]byte(o.run("backup", "-").text)); errors.Join(err, packer.Close()) != nil {
		t.Fatal("the backup could not be compressed")
	}
	folder := filepath.Join(t.TempDir(), "new")
	o.fails("compressed with gzip; unpack it first", "restore", mqtttest.WriteFile(t, "backup.tar.gz", packed.String()), "--data", folder)
	o.piping("\x28\xb5\x2f\xfd\x04\x58").fails("compressed with zstd", "restore", "-", "--data", folder)
	if _, err := os.Stat(folder); err == nil {
		t.Error("the folder was left behind")
	}
}

func TestABrokerInMemoryHasNoBackup(t *testing.T) {
	o, _ := operate(t, mqtttest.InMemory)
	o.fails("memory", "backup", filepath.Join(t.TempDir(), "backup.tar"))
}
