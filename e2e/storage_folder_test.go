package e2e

import (
	"bytes"
	"crypto/rand"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const backlogCount, backlogSize = 2000, 100

// killWithBacklog returns a server that was killed with messages waiting for "away".
func killWithBacklog(t *testing.T) *mqtttest.Server {
	t.Helper()
	server := mqtttest.Serve(t)
	server.Connect(mqtttest.V5, "away", mqtttest.Persistent).Subscribe(1, "a").Disconnect()
	fill(server.Connect(mqtttest.V5, "publisher"), "a", backlogCount, backlogSize)
	server.Kill()
	return server
}

// lastLog returns the newest file of the store's write-ahead log, and its bytes.
func lastLog(t *testing.T, data string) (string, []byte) {
	t.Helper()
	logs, err := filepath.Glob(filepath.Join(data, "db", "*.log"))
	if err != nil || len(logs) == 0 {
		t.Fatalf("no log in %s: %v", data, err)
	}
	content, err := os.ReadFile(logs[len(logs)-1])
	mqtttest.Check(t, err)
	return logs[len(logs)-1], content
}

// expectRefusal starts a broker on a folder, which must fail with these words.
func expectRefusal(t *testing.T, data string, words ...string) {
	t.Helper()
	process := mqtttest.RunCommand(t, mqtttest.Command(t, "serve", "--listen", "mqtt://127.0.0.1:0", "--http", "off", "--data", data))
	if process.Wait() == 0 {
		t.Fatal("the broker ended with status 0")
	}
	process.Stderr.Await(words...)
}

func TestStorageOpensAfterTornLastWrite(t *testing.T) {
	t.Parallel()
	for name, tail := range map[string]func(log []byte) []byte{
		"zero-filled": func([]byte) []byte { return make([]byte, 64<<10) },
		"cut short":   func(log []byte) []byte { return log[:20] }, // the start of a record, and no more
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := killWithBacklog(t)
			path, log := lastLog(t, server.Data)
			mqtttest.Check(t, os.WriteFile(path, append(bytes.Clone(log), tail(log)...), 0o600))
			server.Restart()
			away := server.Connect(mqtttest.V5, "away", mqtttest.Persistent)
			for i := range backlogCount {
				away.Take("a", numbered(i, backlogSize))
			}
		})
	}
}

func TestStorageReportsDamageAndKeepsTheFiles(t *testing.T) {
	t.Parallel()
	server := killWithBacklog(t)
	path, log := lastLog(t, server.Data)
	copy(log[len(log)/2:], "damage")
	mqtttest.Check(t, os.WriteFile(path, log, 0o600))
	for range 2 { // the first attempt must not have "mended" it
		expectRefusal(t, server.Data, "damaged")
	}
	if _, after := lastLog(t, server.Data); !bytes.Equal(after, log) {
		t.Error("the damaged log has been changed")
	}
}

func TestStorageRefusesSecondProcessAndNewerFormat(t *testing.T) {
	t.Parallel()
	server := mqtttest.Serve(t)
	expectRefusal(t, server.Data, server.Data, "another process")
	server.Connect(mqtttest.V5, "unharmed").Retain("a", "b", 1)
	server.Kill()
	mqtttest.Check(t, os.WriteFile(filepath.Join(server.Data, "FORMAT"), []byte("HeirMQ data format 99\n"), 0o600))
	expectRefusal(t, server.Data, "format", "99")
}

// folderBytes leaves out the log's files, which are reused and not freed.
func folderBytes(dir string) int64 {
	return fileBytes(dir, func(path string) bool { return !strings.HasSuffix(path, ".log") })
}

func allFolderBytes(dir string) int64 { return fileBytes(dir, func(string) bool { return true }) }

func fileBytes(dir string, counts func(path string) bool) (total int64) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, _ error) error {
		// Files come and go meanwhile.
		if info, err := os.Stat(path); err == nil && !entry.IsDir() && counts(path) {
			total += info.Size()
		}
		return nil
	})
	return total
}

func TestStorageSharesLargePayloadsAndFreesSpaceUnprompted(t *testing.T) {
	t.Parallel()
	const count, size, sessions = 24, 1 << 20, 4
	broker := mqtttest.Start(t)
	for i := range sessions {
		broker.Connect(mqtttest.V5, numbered(i, 1), mqtttest.Persistent).Subscribe(1, "a").Disconnect()
	}
	publisher, payload := broker.Connect(mqtttest.V5, "publisher"), make([]byte, size)
	for range count {
		_, _ = rand.Read(payload) // so that it does not compress
		publisher.PublishPacket(&packets.Publish{Topic: "a", Payload: payload, QoS: 1})
	}
	broker.Restart()
	if used := folderBytes(broker.Config.Data); used < count*size/2 || used > 2*count*size+size {
		t.Fatalf("%d MiB for %d sessions take %d bytes", count, sessions, used)
	}
	for i := range sessions {
		away := broker.Connect(mqtttest.V5, numbered(i, 1), mqtttest.Persistent)
		for range count {
			away.Ack(away.Receive())
		}
	}
	mqtttest.Eventually(t, "the space to come back", func() bool { return folderBytes(broker.Config.Data) < size })
}
