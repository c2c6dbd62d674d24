//go:build unix

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/eclipse/paho.golang/packets"

	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestSIGHUPReloadsTheFilesThatTheConfigNames(t *testing.T) {
	t.Parallel()
	settings := mqtttest.WriteFile(t, "heirmq.toml", savedOnWindows("password-file = 'clés'\nacl-file = 'acl'\nadmin-token-file = 'token'\n"))
	handTo := func(user string) {
		folder := filepath.Dir(settings)
		mqtttest.Check(t, auth.SetPassword(filepath.Join(folder, "clés"), user, []byte(user+"-password")))
		mqtttest.Check(t, os.WriteFile(filepath.Join(folder, "acl"), []byte("user "+user+"\ntopic a\n"), 0o600))
		mqtttest.Check(t, os.WriteFile(filepath.Join(folder, "token"), []byte(user+"-token\n"), 0o600))
	}
	handTo("ann")
	server := mqtttest.Serve(t, "--durability=memory", "--config", settings)
	ann := server.Connect(mqtttest.V5, "ann", ownLogin("ann"))
	ann.Publish("a", "", 1)

	handTo("bob")
	server.Signal(syscall.SIGHUP)
	server.Stderr.Await("settings reloaded")
	server.Connect(mqtttest.V5, "bob", ownLogin("bob")).Publish("a", "", 1)
	if reason := ann.TryPublish(&packets.Publish{Topic: "a", QoS: 1}); reason != 0x87 {
		t.Errorf("a forbidden publish got 0x%02X", reason)
	}
	operator := newAPIUser(t, &server.Endpoints)
	operator.with("Authorization", "Bearer ann-token").expect(http.StatusUnauthorized, "GET status", "")
	operator.with("Authorization", "Bearer bob-token").expect(http.StatusOK, "GET status", "")
}
