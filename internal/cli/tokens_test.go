package cli

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/testkit/mqtttest"
)

func TestTokensAndTheirTrail(t *testing.T) {
	o, _ := operate(t, mqtttest.InMemory)
	o.fails("with --role", "tokens", "add", "ann")
	o.fails("role is one of", "tokens", "add", "ann", "--role=root")
	o.fails("longer than zero", "tokens", "add", "ann", "--role=viewer", "--for=0s")
	status, secret, remarks := o.try("tokens", "add", "ann", "--role=viewer", "--for=1h")
	if status != 0 || strings.Count(secret, "\n") != 1 || !strings.Contains(remarks, "shown only now") || !strings.Contains(remarks, "still an admin") {
		t.Fatalf("status %d, stdout %q, stderr %q", status, secret, remarks)
	}
	file := mqtttest.WriteFile(t, "token", secret)
	o.run("tokens").shows("ann|viewer")
	o.run("status", "--token-file", file).shows("State|ready")
	o.fails("has the role viewer, and this needs operator", "ban", "add", "--user=bob", "--token-file", file)
	o.run("tokens", "rm", "ann")
	o.fails("refused the token (the token is not known)", "status", "--token-file", file)

	o.run("audit").shows("ann|viewer", "POST bans|403", "DELETE tokens/ann|204", `name="ann" role="viewer"`)
	if entries := runJSON[[]api.AuditEntry](o, "audit", "--kind=refusal", "--search=ann"); len(entries) != 1 || entries[0].Status != 403 {
		t.Errorf("got %+v", entries)
	}
	o.fails("kind is one of", "audit", "--kind=all")
}

func TestAuditFollowsPagesUpToItsLimit(t *testing.T) {
	o, broker := operate(t, mqtttest.InMemory)
	const count = 1010
	for i := range count {
		broker.Request("DELETE", fmt.Sprint("/api/v1/clients/", i), "")
	}
	if entries := runJSON[[]api.AuditEntry](o, "audit", "--limit=1005"); len(entries) != 1005 || entries[1004].Path != "/api/v1/clients/5" {
		t.Errorf("got %d entries", len(entries))
	}
	if _, stdout, stderr := o.try("audit"); strings.Count(stdout, "\n") != 101 || !strings.Contains(stderr, "older entries") {
		t.Errorf("got %d lines, and %q", strings.Count(stdout, "\n"), stderr)
	}
}

func TestABrokerThatNeedsNoTokenIsNotSentAnothers(t *testing.T) {
	o, _ := operate(t, mqtttest.InMemory)
	o.environ = append(o.environ, "HEIRMQ_DATA="+filepath.Dir(mqtttest.WriteFile(t, "admin-token", "stale")))
	o.run("status").shows("State|ready")
}

func TestASecretInPlaceOfItsFileIsNotRepeated(t *testing.T) {
	o, _ := operate(t, mqtttest.InMemory)
	for _, secret := range []string{"heirmq_hush", "hush/hush=", strings.Repeat("hush", 100)} {
		if status, _, stderr := o.try("status", "--token-file", secret); status == 0 || strings.Contains(stderr, "hush") || !strings.Contains(stderr, "name of a file") {
			t.Errorf("status %d, stderr %q", status, stderr)
		}
	}
}
