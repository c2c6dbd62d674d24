package dashboard_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func fetch(t *testing.T, url string, header http.Header) (status int, _ http.Header) {
	t.Helper()
	request, err := http.NewRequest(http.MethodGet, url, nil)
	mqtttest.Check(t, err)
	request.Header, request.Host, request.Close = header, header.Get("Host"), true
	response, err := http.DefaultClient.Do(request)
	mqtttest.Check(t, err)
	_ = response.Body.Close()
	return response.StatusCode, response.Header
}

func TestOnlyTheFilesNeedNoTokenAndAllAreUnderThePolicy(t *testing.T) {
	t.Parallel()
	file := mqtttest.WriteFile(t, "token", "secret")
	broker := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.AdminTokenFile = file })
	for path, kind := range map[string]string{
		"/": "text/html", "/static/main.js": "text/javascript", "/static/css/theme.css": "text/css", "/static/logo.svg": "image/svg+xml",
	} {
		status, header := fetch(t, broker.HTTP+path, http.Header{})
		policy := header.Get("Content-Security-Policy")
		if status != http.StatusOK || !strings.HasPrefix(header.Get("Content-Type"), kind) ||
			!strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s: %d %v", path, status, header)
		}
	}
	for _, path := range []string{"/static", "/static/", "/static/nothing.js", "/static/../api/v1/status", "/dashboard.go"} {
		if status, _ := fetch(t, broker.HTTP+path, http.Header{}); status != http.StatusUnauthorized {
			t.Errorf("%s: %d", path, status)
		}
	}
}

func TestAnotherSiteMayLinkToThePageAndNoMore(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory)
	link := http.Header{"Sec-Fetch-Site": {"cross-site"}, "Sec-Fetch-Mode": {"navigate"}}
	for _, c := range []struct {
		path   string
		header http.Header
		status int
	}{
		{"/", link, http.StatusOK},
		{"/api/v1/status", link, http.StatusForbidden},
		{"/static/main.js", http.Header{"Sec-Fetch-Site": {"cross-site"}, "Sec-Fetch-Mode": {"no-cors"}}, http.StatusForbidden},
		{"/", http.Header{"Host": {"site.example"}}, http.StatusForbidden},
	} {
		if status, _ := fetch(t, broker.HTTP+c.path, c.header); status != c.status {
			t.Errorf("%s with %v: got %d, want %d", c.path, c.header, status, c.status)
		}
	}
}
