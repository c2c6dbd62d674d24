//go:build unix

package e2e

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestStorageOutlastsMoreConnectionsThanDescriptors(t *testing.T) {
	t.Parallel()
	const limit = 200
	serve := mqtttest.Command(t, "serve", "--listen", "mqtt://127.0.0.1:0", "--http", "off", "--data", t.TempDir())
	process := mqtttest.RunCommand(t, exec.Command("sh", append([]string{"-c", `ulimit -n 200 && exec "$@"`, "sh", serve.Path}, serve.Args[1:]...)...))
	_, url, _ := strings.Cut(process.Stderr.Await("listening"), "url=")
	connect := func(id string, options ...mqtttest.Option) *mqtttest.Client {
		return mqtttest.NewClient(t, mqtttest.Dial(t, strings.TrimSpace(url), nil), mqtttest.V5).Connect(id, options...)
	}
	connect("away", mqtttest.Persistent).Subscribe(1, "a").Disconnect()
	publisher := connect("publisher")

	for range limit {
		mqtttest.Dial(t, strings.TrimSpace(url), nil)
	}
	process.Stderr.Await("refusing connections", "limit of 200 open files")
	fill(publisher, "a", 200, 50_000) // enough for the store to need new files
}
