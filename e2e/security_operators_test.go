package e2e

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

const noToken = "no token"

// Who may use a route.
var (
	forAdmins    = []string{"admin"}
	forOperators = []string{"admin", "operator"}
	forViewers   = []string{"admin", "operator", "viewer"}
	forMonitors  = []string{"admin", "operator", "viewer", "metrics"}
	forEverybody = []string{"admin", "operator", "viewer", "metrics", noToken}
)

// routeUsers is kept apart from the server's own table, so that opening a route to
// a role takes two decisions.
var routeUsers = map[string][]string{
	"GET /healthz":                            forEverybody,
	"GET /readyz":                             forEverybody,
	"GET /metrics":                            forMonitors,
	"GET /api/v1/openapi.json":                forViewers,
	"GET /api/v1/status":                      forViewers,
	"GET /api/v1/backup":                      forAdmins,
	"POST /api/v1/reload":                     forAdmins,
	"GET /api/v1/cluster":                     forViewers,
	"POST /api/v1/cluster/recover":            forAdmins,
	"POST /api/v1/cluster/rebalance":          forOperators,
	"DELETE /api/v1/cluster/nodes/{name}":     forAdmins,
	"POST /api/v1/cluster/nodes/{name}/drain": forOperators,

	"GET /api/v1/clients":                    forViewers,
	"GET /api/v1/clients/{id}":               forViewers,
	"DELETE /api/v1/clients/{id}":            forOperators,
	"DELETE /api/v1/clients/{id}/connection": forOperators,
	"GET /api/v1/clients/{id}/trace":         forViewers,
	"GET /api/v1/users":                      forViewers,
	"GET /api/v1/users/{name}":               forViewers,

	"GET /api/v1/tokens":           forAdmins,
	"POST /api/v1/tokens":          forAdmins,
	"GET /api/v1/tokens/{name}":    forAdmins,
	"PUT /api/v1/tokens/{name}":    forAdmins,
	"DELETE /api/v1/tokens/{name}": forAdmins,
	"GET /api/v1/audit":            forAdmins,

	"GET /api/v1/bans":         forViewers,
	"POST /api/v1/bans":        forOperators,
	"DELETE /api/v1/bans/{id}": forOperators,

	"GET /api/v1/accounts":           forAdmins,
	"POST /api/v1/accounts":          forAdmins,
	"GET /api/v1/accounts/{name}":    forAdmins,
	"PUT /api/v1/accounts/{name}":    forAdmins,
	"PATCH /api/v1/accounts/{name}":  forAdmins,
	"DELETE /api/v1/accounts/{name}": forAdmins,
	"GET /api/v1/roles":              forAdmins,
	"GET /api/v1/roles/{name}":       forAdmins,
	"PUT /api/v1/roles/{name}":       forAdmins,
	"DELETE /api/v1/roles/{name}":    forAdmins,

	"GET /api/v1/clients/{id}/queue":                     forViewers,
	"DELETE /api/v1/clients/{id}/queue":                  forOperators,
	"DELETE /api/v1/clients/{id}/queue/{message}":        forOperators,
	"GET /api/v1/dead-letters":                           forViewers,
	"GET /api/v1/clients/{id}/dead-letters":              forViewers,
	"POST /api/v1/clients/{id}/dead-letters/retry":       forOperators,
	"DELETE /api/v1/clients/{id}/dead-letters":           forOperators,
	"DELETE /api/v1/clients/{id}/dead-letters/{message}": forOperators,
	"GET /api/v1/clients/{id}/max-deliveries":            forViewers,
	"PUT /api/v1/clients/{id}/max-deliveries":            forOperators,
	"DELETE /api/v1/clients/{id}/max-deliveries":         forOperators,
	"GET /api/v1/retained":                               forViewers,
	"DELETE /api/v1/retained":                            forOperators,
	"POST /api/v1/explain":                               forViewers,
	"POST /api/v1/publish":                               forOperators,
	"GET /api/v1/watch":                                  forViewers,

	"GET /api/v1/clients/{id}/successors":    forViewers,
	"PUT /api/v1/clients/{id}/successors":    forOperators,
	"DELETE /api/v1/clients/{id}/successors": forOperators,
	"GET /api/v1/clients/{id}/offer":         forViewers,
	"PUT /api/v1/clients/{id}/offer":         forOperators,
	"DELETE /api/v1/clients/{id}/offer":      forOperators,
	"POST /api/v1/clients/{id}/hand-over":    forOperators,
	"DELETE /api/v1/clients/{id}/hand-over":  forOperators,
	"GET /api/v1/successions":                forViewers,

	"GET /api/v1/clients/{id}/tags":        forViewers,
	"PUT /api/v1/clients/{id}/tags":        forOperators,
	"PATCH /api/v1/clients/{id}/tags":      forOperators,
	"DELETE /api/v1/clients/{id}/tags":     forOperators,
	"GET /api/v1/clients/{id}/tag-keys":    forViewers,
	"PUT /api/v1/clients/{id}/tag-keys":    forOperators,
	"DELETE /api/v1/clients/{id}/tag-keys": forOperators,
	"GET /api/v1/tags":                     forViewers,
	"GET /api/v1/tags/export":              forViewers,
	"POST /api/v1/tags":                    forOperators,
	"POST /api/v1/tags/move":               forOperators,
	"POST /api/v1/tags/balance":            forOperators,
	"GET /api/v1/tags/coverage":            forViewers,

	"GET /api/v1/webhooks":         forViewers,
	"GET /api/v1/webhooks/{id}":    forViewers,
	"PUT /api/v1/webhooks/{id}":    forAdmins,
	"DELETE /api/v1/webhooks/{id}": forOperators,

	"GET /api/v1/bridges":         forViewers,
	"GET /api/v1/bridges/{id}":    forViewers,
	"PUT /api/v1/bridges/{id}":    forAdmins,
	"DELETE /api/v1/bridges/{id}": forOperators,
}

var pathVariable = regexp.MustCompile(`\{\w+\}`)

func TestEveryRouteWithEveryRole(t *testing.T) {
	t.Parallel()
	broker := mqtttest.Start(t, mqtttest.InMemory, func(cfg *heirmq.Config) { cfg.AdminTokenFile = mqtttest.WriteFile(t, "token", "root") })
	tokens := map[string]string{noToken: ""}
	for _, role := range forMonitors {
		tokens[role] = holding(t, &broker.Endpoints, "root").makeToken(role, role)
	}

	// A test beside the server holds the description to exactly the routes that it serves.
	document, err := apiDescription()
	mqtttest.Check(t, err)
	served := map[string]bool{}
	for path, item := range document.Paths.Map() {
		for method := range item.Operations() {
			route := method + " " + path
			if served[route] = true; routeUsers[route] == nil {
				t.Errorf("%s is not in routeUsers; say there who may use it", route)
				continue
			}
			for role, token := range tokens {
				status := statusWithToken(t, method, broker.HTTP+pathVariable.ReplaceAllString(path, "x"), token)
				want := "let in"
				if !slices.Contains(routeUsers[route], role) {
					if want = http.StatusText(http.StatusForbidden); role == noToken {
						want = http.StatusText(http.StatusUnauthorized)
					}
				}
				got := "let in"
				if status == http.StatusUnauthorized || status == http.StatusForbidden {
					got = http.StatusText(status)
				}
				if got != want {
					t.Errorf("%s with %s: %s (%d); want %s", route, role, got, status, want)
				}
			}
		}
	}
	for route := range routeUsers {
		if !served[route] {
			t.Errorf("%s is in routeUsers, but is not served", route)
		}
	}
}

// statusWithToken does not wait for the body, which may be a stream.
func statusWithToken(t *testing.T, method, url, token string) int {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(""))
	mqtttest.Check(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Transport{DisableKeepAlives: true, ResponseHeaderTimeout: mqtttest.Patience}).RoundTrip(request)
	mqtttest.Check(t, err)
	_ = response.Body.Close()
	return response.StatusCode
}
