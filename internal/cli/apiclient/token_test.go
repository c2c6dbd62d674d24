package apiclient

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestAFoundTokenIsOnlyForThisMachine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "admin-token")
	if err := os.WriteFile(path, []byte("secret\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for server, want := range map[string]string{
		"127.0.0.1:8080": "secret", "http://LocalHost:8080": "secret", "https://[::1]": "secret",
		"192.0.2.1:8080": "", "http://localhost.site.example": "", "https://broker.example/localhost": "",
	} {
		client, err := New(server, "", time.Second)
		if err != nil {
			t.Fatal(err)
		}
		// With one candidate, this sends no request.
		if client.FindToken(t.Context(), []string{path}); client.token != want {
			t.Errorf("%s would be sent %q", server, client.token)
		}
	}
}

// Tests may run as root, who can read any file.
func TestATokenThatOnlyItsOwnerCanReadCallsForSudo(t *testing.T) {
	denied := &fs.PathError{Op: "stat", Path: "/var/lib/heirmq/admin-token", Err: fs.ErrPermission}
	client := Client{search: &tokenSearch{unreadable: denied}}
	if advice := fmt.Sprint(client.unauthorized()); !strings.Contains(advice, denied.Path) || !strings.Contains(advice, "sudo") {
		t.Error(advice)
	}
}
