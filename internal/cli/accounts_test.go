package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func keepingAccounts(cfg *heirmq.Config) { cfg.Accounts = true }

func expectLogin(t *testing.T, broker *mqtttest.Broker, want bool, id, user, password string) *mqtttest.Client {
	t.Helper()
	client := broker.Dial(mqtttest.V5)
	if code := client.TryConnect(id, mqtttest.Login(user, password)); (code == 0) != want {
		t.Fatalf("%s as %s with %q got 0x%02X", user, id, password, code)
	}
	return client
}

func mayPublish(client *mqtttest.Client, topic string) bool {
	return client.TryPublish(&packets.Publish{Topic: topic, QoS: 1}) < 0x80
}

func TestRolesAreSetShownAndRemoved(t *testing.T) {
	o, _ := operate(t, keepingAccounts)
	o.run("roles").shows("No roles.")
	o.run("roles", "set", "plant/a", "--readwrite", "plant/%u/#", "--deny-read", "plant/+/a,b", "--read", "news", "--deny", "x").shows("4 rules, for 0 accounts")
	want := []account.Rule{{Allow: "readwrite", Topic: "plant/%u/#"}, {Deny: "read", Topic: "plant/+/a,b"}, {Allow: "read", Topic: "news"}, {Deny: "readwrite", Topic: "x"}}
	if got := runJSON[api.Role](o, "roles", "show", "plant/a").Rules; !slices.Equal(got, want) {
		t.Errorf("the rules are %+v", got)
	}
	o.run("accounts", "add", "ann", "--roles", "plant/a", "--no-password")
	o.run("roles", "show", "plant/a").shows("Accounts|1", "plant/a|deny read|plant/+/a,b")
	o.run("roles", "list", "--search", "plant").shows("plant/a|4|1")

	o.fails("give its rules", "roles", "set", "plant/a")
	o.fails("cannot be empty", "roles", "set", "plant/a", "--deny", "")
	o.fails("# must be the last level", "roles", "set", "plant/a", "--deny", "a/#/b")
	o.fails("quotes would be part", "roles", "set", "plant/a", "--deny", "'a/b'")
	o.fails(`unexpected argument "b"`, "roles", "set", "plant/a", "--deny", "a", "b")
	o.fails("account", "roles", "rm", "plant/a")
	o.run("accounts", "rm", "ann")
	o.run("roles", "rm", "plant/a").shows("Removed the role plant/a.")
	o.fails("plant/a", "roles", "show", "plant/a")
}

func TestAnAccountThroughItsLife(t *testing.T) {
	o, broker := operate(t, keepingAccounts)
	o.run("roles", "set", "own", "--write", "own/%u")
	o.run("roles", "set", "news", "--write", "news")
	o.piping("first secret\r\n").run("accounts", "add", "ann", "--roles", "own, news").shows("Added ann, with the roles news,own.").lacks("secret")
	o.run("accounts", "add", "plc", "--no-password", "--disabled", "--client", "plc-1").shows("with no role")
	o.run("accounts").shows("ann|enabled|yes|-|news,own", "plc|disabled|no|plc-1|-")
	o.run("accounts", "--role", "own").shows("ann").lacks("plc")
	o.run("accounts", "show", "ann").shows("Password|yes", "own|allow write|own/%u")

	ann := expectLogin(t, broker, true, "laptop", "ann", "first secret")
	o.run("accounts", "set", "ann", "--roles", "own")
	if !mayPublish(ann, "own/ann") || mayPublish(ann, "news") {
		t.Error("the rights are not those of the role that is left")
	}
	o.piping("second\n").run("accounts", "passwd", "ann").shows("Set the password of ann.")
	ann.ExpectDisconnect(0x87)
	o.run("accounts", "set", "ann", "--client", "phone").shows("with the role own", "only as phone")
	expectLogin(t, broker, false, "laptop", "ann", "second")
	o.run("accounts", "set", "ann", "--any-client", "--no-roles").shows("with no role")
	o.run("accounts", "disable", "ann")
	expectLogin(t, broker, false, "laptop", "ann", "second")
	o.run("accounts", "enable", "ann")
	expectLogin(t, broker, true, "laptop", "ann", "second")
	if runJSON[api.Account](o, "accounts", "passwd", "ann", "--delete").HasPassword {
		t.Error("the password stays")
	}
	o.run("accounts", "rm", "ann")
	expectLogin(t, broker, false, "laptop", "ann", "second")
}

func TestAccountCommandsRefuseSlips(t *testing.T) {
	o, _ := operate(t, keepingAccounts)
	o.run("accounts", "add", "ann", "--no-password")
	o.piping("secret\n").fails("has an account already", "accounts", "add", "ann")
	o.piping("secret\n").fails("absent", "accounts", "add", "bob", "--roles", "absent")
	o.fails("standard input must hold the password", "accounts", "add", "bob")
	o.piping("s\xe9cret\n").fails("not UTF-8", "accounts", "passwd", "ann")
	o.fails("a password is not an argument", "accounts", "add", "bob", "secret")
	o.fails("a password is not an argument", "accounts", "passwd", "ann", "secret")
	o.fails("say what to change", "accounts", "set", "ann")
	o.fails("--roles is empty", "accounts", "set", "ann", "--roles", "")
	o.fails("--client is empty", "accounts", "set", "ann", "--client", "")
	o.fails("not both", "accounts", "set", "ann", "--roles", "a", "--no-roles")
	for _, command := range []string{"passwd", "enable", "disable", "show", "rm"} {
		o.piping("secret\n").fails("bob", "accounts", command, "bob")
	}
	o.run("accounts").lacks("bob")
}

func TestImportOverwritesOnlyWhenAsked(t *testing.T) {
	o, broker := operate(t, keepingAccounts)
	passwords := filepath.Join(t.TempDir(), "passwords")
	mqtttest.Check(t, auth.SetPassword(passwords, "ann", []byte("from the file")))
	acl := mqtttest.WriteFile(t, "acl", "user ann\ntopic write plant/#\nuser plc\npattern write own/%u\n")
	command := func(flags ...string) []string {
		return append([]string{"accounts", "import", "--password-file", passwords, "--acl-file", acl}, flags...)
	}

	o.run(command("--dry-run")...).shows("Would add 2 accounts and 2 roles.", "Left open:", acl+`:3: "plc" is not in the password file`).lacks("$7$")
	o.run("roles").shows("No roles.")
	o.run(command()...).shows("Added 2 accounts and 2 roles.")
	if ann := expectLogin(t, broker, true, "a", "ann", "from the file"); !mayPublish(ann, "plant/a") || !mayPublish(ann, "own/ann") || mayPublish(ann, "own/plc") {
		t.Error("the rights are not the file's")
	}

	o.piping("changed since\n").run("accounts", "passwd", "ann")
	o.run(command()...).shows("Added 0 accounts and 0 roles.", "already has 2 accounts")
	o.run("accounts", "disable", "plc")
	o.run("roles", "set", "patterns", "--read", "news")
	mqtttest.Check(t, auth.SetPassword(passwords, "bob", []byte("new")))
	o.fails("1 role (patterns) and 1 account (plc)", command()...)
	expectLogin(t, broker, true, "a", "ann", "changed since")
	expectLogin(t, broker, false, "b", "bob", "new")

	got := runJSON[importedAccounts](o, command("--replace")...)
	if got.Accounts != (importCounts{Added: 1, Replaced: 2}) || got.Roles != (importCounts{Replaced: 1, Kept: 1}) || len(got.Notes) == 0 {
		t.Errorf("got %+v", got)
	}
	expectLogin(t, broker, true, "a", "ann", "from the file")
	o.run("accounts", "show", "plc").shows("enabled", "allow write|own/%u")

	// A second listener's patterns must not become the first's.
	second := []string{"accounts", "import", "--acl-file", mqtttest.WriteFile(t, "acl", "user dev\npattern write valves/#\n"), "--replace"}
	o.fails("--role-prefix", second...)
	o.run(append(second, "--role-prefix", "dev-")...).shows("Added 1 account and 1 role.")
	o.run("accounts", "show", "dev").shows("dev-patterns", "valves/#")
	o.run("accounts", "show", "plc").lacks("valves/#")

	o.fails("name the files", "accounts", "import")
	o.fails("--acl-file is empty", "accounts", "import", "--password-file", passwords, "--acl-file", "")
	o.fails(passwords+":1: expected user", "accounts", "import", "--acl-file", passwords)
}

func TestImportOfMoreThanOneBatch(t *testing.T) {
	o, broker := operate(t, keepingAccounts)
	path := filepath.Join(t.TempDir(), "passwords")
	mqtttest.Check(t, auth.SetPassword(path, "meter", []byte("secret")))
	line, err := os.ReadFile(path)
	mqtttest.Check(t, err)
	var fleet strings.Builder
	for i := range account.MaxBatch + 1 {
		fmt.Fprintf(&fleet, "%04d-%s", i, line)
	}
	o.run("accounts", "import", "--password-file", mqtttest.WriteFile(t, "fleet", fleet.String())).shows("Added 5,001 accounts and 1 role.", "read and write every topic")
	o.run("roles").shows("everything|3|5,001")
	expectLogin(t, broker, true, "a", "5000-meter", "secret")
}
