package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestPasswd(t *testing.T) {
	t.Parallel()
	o, path := operator{t: t}, filepath.Join(t.TempDir(), "passwords")
	o.piping("\ufeffpäss word \r\n").run("passwd", path, "ann").shows("Set the password of ann")
	o.piping("gone").run("passwd", path, "bob")
	o.run("passwd", "--delete", path, "bob")
	o.fails("no such user", "passwd", "-D", path, "bob")
	o.fails("must hold the password", "passwd", path, "eve")
	o.piping("one\ntwo\n").fails("on one line", "passwd", path, "eve")
	if status, _, stderr := o.try("passwd", path, "eve", "hunter2"); status != 1 || strings.Contains(stderr, "hunter2") {
		t.Errorf("a password as an argument gave status %d and %q", status, stderr)
	}

	broker := mqtttest.Start(t, mqtttest.InMemory, func(c *heirmq.Config) { c.PasswordFile = path })
	broker.Connect(mqtttest.V5, "a", mqtttest.Login("ann", "päss word "))
	if broker.Dial(mqtttest.V5).TryConnect("b", mqtttest.Login("bob", "gone")) == 0 {
		t.Error("a removed user got in")
	}
}

func TestConfigCheck(t *testing.T) {
	o, broker := operate(t)
	data := filepath.Join(t.TempDir(), "data")
	o.run("config", "check", "--data", data).shows("are valid")
	if _, err := os.Stat(data); err == nil {
		t.Error("the data folder was made")
	}
	// A running broker holds this port and this folder.
	o.run("config", "check", "--listen", broker.URL(), "--data", broker.Config.Data)

	bad := mqtttest.WriteFile(t, "file", "# comment\nnonsense\n")
	for _, flag := range []string{"--config", "--acl-file"} {
		o.fails(bad+":2", "config", "check", flag, bad)
	}
	o.run("config", "check", "--password-file", bad).shows("are valid", "doubtful", "line=2")
	o.fails(bad, "config", "check", "--tls-cert", bad, "--tls-key", bad)

	o.environ = []string{"HEIRMQ_MAX_SESSION=1"}
	o.run("config", "check").shows("HEIRMQ_MAX_SESSIONS")
}

func TestConfigCheckWarnsOfSettingsThatWillNotWork(t *testing.T) {
	o := operator{t: t}
	const clustered = "--cluster redis://127.0.0.1 "
	for flags, warning := range map[string]string{
		"--web-origins https://app.example.com":               "web-origins does nothing without web",
		"--flap-ban 1h":                                       "flap-ban does nothing without flap-count",
		"--jwks-url http://127.0.0.1:0":                       "cannot fetch the JWKS",
		"--acl-hook-url http://127.0.0.1:0":                   "every client is anonymous",
		"--backups 3":                                         "backups does nothing without cluster",
		clustered + "--durability memory":                     "this node has no backups",
		clustered + "--backup-mode local --backups 1":         "backups does nothing with backup-mode local",
		"--durability memory":                                 "",
		clustered + "--backups 3 --backup-capacity 0":         "",
		clustered + "--durability memory --backup-mode local": "",
	} {
		screen := o.run(strings.Fields("config check "+flags)...).shows("are valid", warning)
		if warning == "" {
			screen.lacks("WARN")
		}
	}
}
