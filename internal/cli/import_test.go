package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/cli/mosquitto"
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
		"listener 1883\nallow_anonymous true\nacl_file " + mqtttest.WriteFile(t, "acl", "user admin\ntopic #\n"): "trust-user-names",
	} {
		status, _, stderr := o.try("config", "import", mqtttest.WriteFile(t, "mosquitto.conf", options), "-o", target, "--force")
		if status != 1 || !strings.Contains(stderr, fault) || !strings.Contains(holds(target), "listen = [") {
			t.Errorf("%s: status %d, %s", options, status, stderr)
		}
	}
}

func TestConfigImportWritesAnACLForThoseWithoutAnAccount(t *testing.T) {
	t.Parallel()
	o, target := operator{t: t}, filepath.Join(t.TempDir(), "heirmq.toml")
	acl := filepath.Join(filepath.Dir(target), mosquitto.EmptyACLFile)
	source := mqtttest.WriteFile(t, "mosquitto.conf", "listener 1883\nallow_anonymous true\nplugin mosquitto_dynamic_security.so\nplugin_opt_config_file /clients.json\n")

	if status, _, stderr := o.try("config", "import", source, "-o", "-"); status != 0 || !strings.Contains(stderr, "Make an empty file "+mosquitto.EmptyACLFile) {
		t.Errorf("status %d, %s", status, stderr)
	}
	o.run("config", "import", source, "-o", target).shows("Wrote "+acl, "heirmq accounts import --dynamic-security /clients.json")
	o.run("config", "check", "--config", target)

	const added = "topic read public/#\n"
	mqtttest.Check(t, os.WriteFile(acl, []byte(added), 0o600))
	o.run("config", "import", source, "-o", target, "--force").shows("Kept " + acl)
	if text, err := os.ReadFile(acl); err != nil || string(text) != added {
		t.Errorf("the file now has %q, %v", text, err)
	}
}
