package e2e

import (
	"crypto/tls"
	"fmt"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// importConfig returns the path of the settings that stand for a mosquitto.conf.
func importConfig(t *testing.T, source string) string {
	t.Helper()
	command := mqtttest.Command(t, "config", "import", source)
	command.Dir = t.TempDir()
	mqtttest.RunCommand(t, command).Succeed()
	return filepath.Join(command.Dir, "heirmq.toml")
}

func annsPasswords(t *testing.T) string {
	t.Helper()
	path := mqtttest.WriteFile(t, "my passwords", "")
	mqtttest.Check(t, auth.SetPassword(path, "ann", []byte("secret")))
	return path
}

func TestImportedBrokerAdmitsWhomMosquittoDid(t *testing.T) {
	t.Parallel()
	account, err := user.Current()
	mqtttest.Check(t, err)
	passwords, acl := annsPasswords(t), mqtttest.WriteFile(t, "acl", "user ann\ntopic plant/#\n")
	attempts := []string{"-t plant/a", "-t plant/a -u ann -P wrong", "-t plant/a -u ann -P secret", "-t office -u ann -P secret"}
	for options, want := range map[string]string{
		"password_file " + passwords + "\nacl_file " + acl:      "no no yes no",
		"password_file " + passwords + "\nallow_anonymous true": "yes no yes yes",
	} {
		socket := newSocketPath(t)
		included := mqtttest.WriteFile(t, "local.conf", fmt.Sprintf("listener 0 %s\n%s\n", socket, options))
		source := mqtttest.WriteFile(t, "mosquitto.conf", fmt.Sprintf("per_listener_settings true\nuser %s\ninclude_dir %s\n", account.Username, filepath.Dir(included)))
		published := func() string {
			var answers []string
			for _, attempt := range attempts {
				client := mqtttest.Run(t, "mosquitto_pub", append(strings.Fields(attempt), "--unix", socket, "-V", "5", "-q", "1", "-n")...)
				answers = append(answers, map[bool]string{true: "yes", false: "no"}[client.Wait() == 0 && client.Stderr.String() == ""])
			}
			return strings.Join(answers, " ")
		}

		mosquitto := mqtttest.Run(t, "mosquitto", "-c", source)
		mosquitto.Stderr.Await(" running")
		expectSame(t, "Mosquitto's answers", published(), want)
		mosquitto.Kill()

		mqtttest.RunCommand(t, mqtttest.Command(t, "serve", "--config", importConfig(t, source))).Stderr.Await("msg=listening")
		expectSame(t, "HeirMQ's answers", published(), want)
	}
}

func TestImportedBrokerTakesCertificateLogins(t *testing.T) {
	t.Parallel()
	authority := mqtttest.NewAuthority(t)
	own := authority.Issue("broker")
	source := mqtttest.WriteFile(t, "mosquitto.conf", fmt.Sprintf(
		"listener 8883\ncertfile %s\nkeyfile %s\ncafile %s\nrequire_certificate true\nuse_identity_as_username true\n",
		own.CertFile, own.KeyFile, authority.CertFile))
	broker := mqtttest.Serve(t, "--config", importConfig(t, source), "--listen", "mqtts://127.0.0.1:0")

	mqtttest.NewClient(t, mqtttest.Dial(t, broker.URL(), authority.ClientTLS(authority.Issue("ann"))), v5).Connect("pump")
	if _, client := broker.Request("GET", "/api/v1/clients/pump", ""); !strings.Contains(client, `"user":"ann"`) {
		t.Errorf("got %s", client)
	}
	// Under TLS 1.2 the refusal comes within the handshake.
	stranger := authority.ClientTLS()
	stranger.MaxVersion = tls.VersionTLS12
	if conn, err := tls.Dial("tcp", broker.Address(), stranger); err == nil {
		_ = conn.Close()
		t.Error("a client with no certificate got in")
	}
}
