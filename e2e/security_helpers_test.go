package e2e

import (
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

// The MQTT 5 codes with which a CONNECT is answered.
const (
	loginAccepted    = 0x00
	loginWrong       = 0x86
	loginForbidden   = 0x87
	loginUnavailable = 0x88
	loginBanned      = 0x8A
	loginOverQuota   = 0x97
	loginTooOften    = 0x9F
)

// expectConnack connects a client that has been dialled, and returns it.
func expectConnack(t *testing.T, c *mqtttest.Client, want byte, id string, options ...mqtttest.Option) *mqtttest.Client {
	t.Helper()
	if got := c.TryConnect(id, options...); got != want {
		t.Fatalf("client %q got 0x%02X %s; want 0x%02X", id, got, c.Connack.Properties.ReasonString, want)
	}
	if want != loginAccepted {
		c.ExpectClose()
	}
	return c
}

// underACL takes a client's word for its user, unless the test sets a login method.
func underACL(t *testing.T, rules string) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.ACLFile, cfg.TrustUserNames = mqtttest.WriteFile(t, "acl", rules), true }
}

// withPasswordFile gives each user the password that ownLogin sends.
func withPasswordFile(t *testing.T, users ...string) mqtttest.Tweak {
	return func(cfg *heirmq.Config) {
		cfg.PasswordFile = filepath.Join(t.TempDir(), "passwords")
		for _, name := range users {
			mqtttest.Check(t, auth.SetPassword(cfg.PasswordFile, name, []byte(name+"-password")))
		}
	}
}

func ownLogin(name string) mqtttest.Option { return mqtttest.Login(name, name+"-password") }

func listeningOn(urls ...string) mqtttest.Tweak {
	return func(cfg *heirmq.Config) { cfg.Listen = urls }
}

func expectBadReload(t *testing.T, broker *mqtttest.Broker, words string) {
	t.Helper()
	for _, err := range []error{heirmq.Check(broker.Config), broker.Embedded.Reload(broker.Config)} {
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v; want an error with %q", err, words)
		}
	}
}

func savedOnWindows(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", " \r\n") }

func savedAsUTF16(t *testing.T, text string) string {
	saved, err := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().String(savedOnWindows(text))
	mqtttest.Check(t, err)
	return saved
}

// newSocketPath is not under t.TempDir, which can be too long for a socket.
func newSocketPath(t *testing.T) string {
	folder, err := os.MkdirTemp("", "socket")
	mqtttest.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	return filepath.Join(folder, "mqtt")
}

// runRealMosquitto returns the URL of a Mosquitto with these settings.
func runRealMosquitto(t *testing.T, settings string) string {
	t.Helper()
	account, err := user.Current()
	mqtttest.Check(t, err)
	socket := newSocketPath(t)
	settings = fmt.Sprintf("listener 0 %s\nuser %s\nallow_anonymous true\n%s\n", socket, account.Username, settings)
	mqtttest.Run(t, "mosquitto", "-c", mqtttest.WriteFile(t, "mosquitto.conf", settings)).Stderr.Await(" running")
	return "unix://" + socket
}
