package apiclient

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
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
	guarded := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) }))
	defer guarded.Close()
	for server, want := range map[string]string{
		"127.0.0.1:8080": "secret", "http://LocalHost:8080": "secret", "https://[::1]": "secret",
		"192.0.2.1:8080": "", "http://localhost.site.example": "", "https://broker.example/localhost": "",
	} {
		client, err := New(Options{Server: server, Timeout: time.Minute, PlainTokens: true})
		if err != nil {
			t.Fatal(err)
		}
		client.http.Transport = onlyTo{guarded}
		if client.FindToken(t.Context(), []string{path}); client.token != want {
			t.Errorf("%s would be sent %q", server, client.token)
		}
	}
}

// onlyTo takes every request to one server, whatever host it names.
type onlyTo struct{ server *httptest.Server }

func (o onlyTo) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.URL.Scheme, r.URL.Host = "http", o.server.Listener.Addr().String()
	return o.server.Client().Transport.RoundTrip(r)
}

func TestATokenCrossesTheNetworkInPlainHTTPOnlyIfAsked(t *testing.T) {
	for options, refused := range map[Options]bool{
		{Server: "192.0.2.1:8080", Token: "secret"}:                    true,
		{Server: "HTTP://localhost.site.example", Token: "secret"}:     true,
		{Server: "192.0.2.1:8080", Token: "secret", PlainTokens: true}: false,
		{Server: "192.0.2.1:8080"}:                                     false,
		{Server: "https://192.0.2.1", Token: "secret"}:                 false,
		{Server: "[::1]:8080", Token: "secret"}:                        false,
	} {
		options.Timeout = time.Second
		// New sends nothing.
		if _, err := New(options); (err != nil) != refused || refused && !strings.Contains(err.Error(), "--allow-plain-tokens") {
			t.Errorf("%+v gives %v", options, err)
		}
	}
}

// Tests may run as root, who can read any file.
func TestATokenThatOnlyItsOwnerCanReadCallsForSudo(t *testing.T) {
	denied := &fs.PathError{Op: "stat", Path: "/var/lib/heirmq/admin-token", Err: fs.ErrPermission}
	client := Client{search: &tokenSearch{unreadable: denied}}
	if advice := fmt.Sprint(client.unauthorized("")); !strings.Contains(advice, denied.Path) || !strings.Contains(advice, "sudo") {
		t.Error(advice)
	}
}
