package admin

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/operate/audit"
)

// A dyingBroker keeps the audit trail, and panics at any change, as if it were killed there.
type dyingBroker struct {
	Broker
	stored []api.AuditEntry
}

func (*dyingBroker) Tokens() *tokens.Table         { return new(tokens.Table) }
func (*dyingBroker) CatchUp(context.Context) error { return nil }
func (*dyingBroker) NewestAudit() string           { return "" }

// PutAudit keeps only a publish's entry, since no other change is sure to share a commit with it.
func (b *dyingBroker) PutAudit(entry api.AuditEntry) error {
	if entry.Kind == api.AuditPublish {
		b.stored = append(b.stored, entry)
	}
	return nil
}

func (b *dyingBroker) StoreAudit(_ context.Context, entries []api.AuditEntry) error {
	b.stored = append(b.stored, entries...)
	return nil
}

// deadlineRecorder is for the route that gives itself more time.
type deadlineRecorder struct{ *httptest.ResponseRecorder }

func (deadlineRecorder) SetReadDeadline(time.Time) error { return nil }

func TestEveryChangeIsLoggedAndStoredWithItsDetailBeforeItIsMade(t *testing.T) {
	// Each route that takes more than its path is given the word "asked", or the number 77.
	bodies := map[string]string{
		"POST /cluster/recover": `{"yes":true}`, "POST /bans": `{"user":"asked"}`, "POST /publish": `{"topic":"asked"}`,
		"POST /tokens": `{"name":"asked","role":"admin"}`, "PUT /tokens/x": `{"role":"admin"}`,
		"POST /accounts": `{"accounts":{"asked":{}}}`, "PUT /accounts/x": `{"roles":["asked"]}`, "PATCH /accounts/x": `{"client_id":"asked"}`,
		"PUT /roles/x": `{"rules":[{"allow":"read","topic":"asked"}]}`, "PUT /webhooks/x": `{"filter":"asked"}`,
		"PUT /bridges/x":                     `{"topics":[{"filter":"asked"}]}`,
		"POST /clients/x/dead-letters/retry": `{"messages":["asked"]}`, "PUT /clients/x/max-deliveries": `{"max_deliveries":77}`,
		"PUT /clients/x/successors": `{"successors":["asked"]}`, "PUT /clients/x/offer": `{}`,
		"PUT /clients/x/tags": `{"k":["asked"]}`, "PATCH /clients/x/tags": `{}`, "PUT /clients/x/tag-keys": `["asked"]`,
		"POST /tags": `{"asked":null}`, "POST /tags/move": `{"to":"asked"}`, "POST /tags/balance": `{"workers":["asked"]}`,
	}
	asked := regexp.MustCompile(`asked|77|true|admin`)
	for _, r := range new(Server).withStatus().allRoutes() {
		if r.auditKind() == "" {
			continue
		}
		path := regexp.MustCompile(`\{\w+\}`).ReplaceAllString(r.path, "x")
		name := r.method + " " + strings.TrimPrefix(path, "/api/v1")
		t.Run(name, func(t *testing.T) {
			body, query := bodies[name], ""
			if len(r.query) > 0 {
				query = "?" + r.query[0] + "=asked"
			}
			broker, log := new(dyingBroker), new(strings.Builder)
			s := (&Server{options: Options{
				Broker: func() Broker { return broker }, Access: func() *Access { return &Access{Token: "hush"} },
				Backup: func(context.Context, io.Writer) error { panic("killed") },
			}}).withStatus()
			s.routes, s.trail = s.allRoutes(), audit.Open(audit.Options{
				Table: func() audit.Table { return broker }, Log: slog.New(slog.NewTextHandler(log, nil)), Secrets: func() []string { return nil },
			})
			defer s.trail.Close()
			request := httptest.NewRequestWithContext(t.Context(), r.method, path+query, strings.NewReader(body))
			request.RemoteAddr, request.Header = "127.0.0.1:1", http.Header{"Authorization": {"Bearer hush"}}
			answer := deadlineRecorder{httptest.NewRecorder()}
			defer func() {
				if recover() == nil || len(broker.stored) != 1 || broker.stored[0].Status != 0 || !strings.Contains(log.String(), "path="+path) {
					t.Fatalf("the answer is %q, the trail %+v, and the log %q", answer.Body, broker.stored, log)
				}
				detail, _ := json.Marshal(broker.stored[0].Detail)
				want := asked.FindString(body + query)
				if !strings.Contains(string(detail), want) || !strings.Contains(log.String(), want) || body != "" && len(broker.stored[0].Detail) == 0 {
					t.Errorf("the detail is %s, and the log %q", detail, log)
				}
			}()
			s.serve(answer, request)
		})
	}
}

func (s *Server) withStatus() *Server {
	s.options.Status = func() api.Status { return api.Status{} }
	return s
}
