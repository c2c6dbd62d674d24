package cli

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/cli/mosquitto"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestConfigImport(t *testing.T) {
	t.Parallel()
	o, target := operator{t: t}, filepath.Join(t.TempDir(), "heirmq.toml")
	const original = "persistence true\npid_file x\n"
	source := mqtttest.WriteFile(t, "mosquitto.conf", original)
	holds := func(path string) string {
		text, err := os.ReadFile(path)
		mqtttest.Check(t, err)
		return string(text)
	}

	o.run("config", "import", source, "-o", target).shows("Wrote", source+":2: pid_file: ", "heirmq restore --from-mosquitto mosquitto.db")
	o.run("config", "check", "--config", target)
	if _, stdout, _ := o.try("config", "import", source, "-o", "-"); stdout != holds(target) {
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

func TestConfigImportKeepsABridgesPasswordPrivate(t *testing.T) {
	t.Parallel()
	o, target := operator{t: t}, filepath.Join(t.TempDir(), "heirmq.toml")
	secret := filepath.Join(filepath.Dir(target), "heirmq-bridge-cloud.password")
	source := mqtttest.WriteFile(t, "mosquitto.conf", "connection cloud\naddress 127.0.0.1:1\ntopic #\nremote_username site\nremote_password hunter2\n")

	status, stdout, stderr := o.try("config", "import", source, "-o", "-")
	if status != 0 || strings.Contains(stdout+stderr, "hunter2") || !strings.Contains(stderr, "Put the password of "+source+":5 in") {
		t.Errorf("status %d, %s%s", status, stdout, stderr)
	}

	mqtttest.Check(t, os.WriteFile(secret, []byte("mine"), 0o644))
	o.fails(secret+" exists", "config", "import", source, "-o", target)
	if _, err := os.Stat(target); err == nil {
		t.Error("settings were written that name another's password")
	}
	o.run("config", "import", source, "-o", target, "--force").shows("Wrote " + secret).lacks("hunter2")
	o.run("config", "check", "--config", target).lacks("hunter2")
	if text, err := os.ReadFile(secret); err != nil || string(text) != "hunter2\n" {
		t.Errorf("the file has %q, %v", text, err)
	}
	if info, err := os.Stat(secret); err != nil || runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
}
