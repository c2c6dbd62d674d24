package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestConfigImport(t *testing.T) {
	t.Parallel()
	o, target := operator{t: t}, filepath.Join(t.TempDir(), "heirmq.toml")
	const original = "persistence true\nconnection cloud\nremote_password hunter2\n"
	source := mqtttest.WriteFile(t, "mosquitto.conf", original)
	holds := func(path string) string {
		text, err := os.ReadFile(path)
		mqtttest.Check(t, err)
		return string(text)
	}

	o.run("config", "import", source, "-o", target).shows("Wrote", source+":2: connection: HeirMQ has no bridges").lacks("hunter2")
	o.run("config", "check", "--config", target)
	if _, stdout, _ := o.try("config", "import", source, "-o", "-"); stdout != holds(target) || strings.Contains(stdout, "hunter2") {
		t.Errorf("standard output has:\n%s", stdout)
	}

	mqtttest.Check(t, os.WriteFile(target, []byte("mine"), 0o600))
	o.fails("--force", "config", "import", source, "-o", target)
	o.fails("being imported", "config", "import", source, "-o", source, "--force")
	o.fails(":1: listener", "config", "import", mqtttest.WriteFile(t, "bad.conf", "listener x"), "-o", target, "--force")
	if holds(target) != "mine" || holds(source) != original {
		t.Fatal("a file was overwritten")
	}

	for options, fault := range map[string]string{
		"password_file " + filepath.Join(t.TempDir(), "missing"): "would not start",
		"plugin auth.so": "every listener is left out",
		"acl_file " + mqtttest.WriteFile(t, "acl", "user admin\ntopic #\n"): "trust-user-names",
	} {
		status, _, stderr := o.try("config", "import", mqtttest.WriteFile(t, "mosquitto.conf", options), "-o", target, "--force")
		if status != 1 || !strings.Contains(stderr, fault) || !strings.Contains(holds(target), "listen = [") {
			t.Errorf("%s: status %d, %s", options, status, stderr)
		}
	}
}
