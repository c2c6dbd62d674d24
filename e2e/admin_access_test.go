package e2e

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestAPITokenGuardsEveryRouteButTheHealthChecks(t *testing.T) {
	t.Parallel()
	tokenFile := mqtttest.WriteFile(t, "token", savedOnWindows("first-token\n"))
	broker := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.AdminTokenFile = tokenFile })
	stranger := newAPIUser(t, &broker.Endpoints)
	document, err := apiDescription()
	mqtttest.Check(t, err)
	for path, item := range document.Paths.Map() {
		for method := range item.Operations() {
			status := http.StatusUnauthorized
			if path == "/healthz" || path == "/readyz" {
				status = http.StatusOK
			}
			stranger.expect(status, method+" "+strings.NewReplacer("{", "", "}", "").Replace(path), "")
		}
	}
	if answer := stranger.open("GET nothing", ""); answer.status != http.StatusUnauthorized || answer.header.Get("WWW-Authenticate") == "" {
		t.Errorf("got %d, %v", answer.status, answer.header)
	}
	for _, wrong := range []string{"Bearer", "Bearer first", "Bearer first-token2", "Bearer FIRST-TOKEN", "Basic first-token", "first-token"} {
		stranger.with("Authorization", wrong).refused(http.StatusUnauthorized, "GET status", "", "admin token")
	}
	first, second := stranger.with("Authorization", "bearer first-token"), stranger.with("Authorization", "Bearer second-token")
	first.with("Host", "broker.example").expect(http.StatusOK, "GET status", "")

	mqtttest.Check(t, os.WriteFile(tokenFile, nil, 0o600))
	expectBadReload(t, broker, tokenFile)
	stranger.expect(http.StatusUnauthorized, "GET status", "")
	first.expect(http.StatusOK, "GET status", "")

	mqtttest.Check(t, os.WriteFile(tokenFile, []byte("second-token"), 0o600))
	broker.Reload()
	first.expect(http.StatusUnauthorized, "GET status", "")
	second.expect(http.StatusOK, "GET status", "")
}

func TestAPIWithoutATokenRefusesWebPages(t *testing.T) {
	mqtttest.OneProcess(t, "each node is an origin of its own")
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory)
	local := newAPIUser(t, &broker.Endpoints)
	for _, header := range [][2]string{
		{"Host", "site.example:8080"}, {"Host", "localhost.site.example"}, {"Host", "127.0.0.1.site.example"}, {"Host", "0.0.0.0:8080"},
		{"Origin", "https://site.example"}, {"Origin", "null"}, {"Origin", "http://127.0.0.1:1"},
		{"Sec-Fetch-Site", "cross-site"},
	} {
		page := local.with(header[0], header[1])
		page.refused(http.StatusForbidden, "GET clients", "", "admin-token-file")
		page.refused(http.StatusForbidden, "POST bans", `{"user":"ann"}`, "admin-token-file")
	}
	for _, header := range [][2]string{{"Host", "localhost:8080"}, {"Host", "[::1]:8080"}, {"Origin", broker.HTTP}, {"Sec-Fetch-Site", "none"}} {
		local.with(header[0], header[1]).sees("GET bans", "", `{"items":[]}`)
	}
	if status, _ := broker.Request(http.MethodHead, "/readyz", ""); status != http.StatusOK {
		t.Errorf("HEAD got %d", status)
	}
}
