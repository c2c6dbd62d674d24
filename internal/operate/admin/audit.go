package admin

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/operate/audit"
)

// note adds to what the audit trail says of a change. It comes before the answer, and
// is given no password, hash, token, payload or whole URL. A long value is cut.
func note[Value any](c *call, name string, value Value) {
	if encoded, err := json.Marshal(value); err == nil && c.entry != nil {
		c.entry.Detail[name] = encoded
	}
}

// auditKind is empty for a route that changes nothing, and is no backup. It follows from the
// role, so that a route cannot be added without it.
func (r *route) auditKind() api.AuditKind {
	switch {
	case !r.role.Covers(tokens.Operator), r.method == http.MethodGet && r.path != "/api/v1/backup":
		return ""
	case r.role == tokens.Admin:
		return api.AuditAdmin
	case r.path == "/api/v1/publish":
		return api.AuditPublish
	}
	return api.AuditChange
}

// newEntry leaves out the query, where a token may have been put by mistake.
func newEntry(c *call) api.AuditEntry {
	return api.AuditEntry{
		Token: c.caller.token, Role: c.caller.role, Method: c.Method, Path: c.escapedPath(), Address: c.RemoteAddr,
		ForwardedFor: cmp.Or(strings.Join(c.Header.Values("X-Forwarded-For"), ", "), c.Header.Get("X-Real-Ip"), c.Header.Get("Forwarded")),
	}
}

// auditRefusal passes over a read with no token, which is how every visit to the dashboard begins.
func (s *Server) auditRefusal(c *call, wanted route, refusal error) {
	if presentsToken(c.Request) || wanted.auditKind() != "" {
		entry, problem := newEntry(c), problemOf(refusal)
		entry.Status = problem.Status
		entry.Problem, _, _ = strings.Cut(problem.Detail, "; ") // the rest is advice
		s.trail.Refuse(entry)
	}
}

// audited runs a handler whose answer must not begin until the audit trail has it.
func (s *Server) audited(c *call, kind api.AuditKind, handle handler) error {
	entry := newEntry(c)
	entry.Kind, entry.Detail = kind, make(map[string]json.RawMessage)
	c.entry, c.out = &entry, &auditedWriter{ResponseWriter: c.out, trail: s.trail, entry: &entry}
	if kind != api.AuditPublish { // which may be many, and would each cost a further commit
		s.trail.Begin(&entry)
	}
	err := handle(c)
	if err != nil {
		if entry.Problem = problemOf(err).Detail; entry.Status != 0 {
			entry.Problem = "the answer broke off: " + entry.Problem
			s.trail.Record(&entry)
		}
	}
	return err
}

// An auditedWriter records an entry once its status is known.
type auditedWriter struct {
	http.ResponseWriter
	trail *audit.Trail
	entry *api.AuditEntry
}

func (w *auditedWriter) WriteHeader(status int) {
	if w.entry.Status == 0 {
		w.entry.Status = status
		w.trail.Record(w.entry)
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *auditedWriter) Write(data []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.ResponseWriter.Write(data)
}

// Unwrap is for [http.ResponseController].
func (w *auditedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (s *Server) listAudit(c *call) (api.AuditPage, error) {
	query := api.AuditQuery{Paging: c.paging, Kind: api.AuditKind(c.query.Get("kind")), Search: c.query.Get("search")}
	if query.Kind != "" && !slices.Contains(api.AuditKinds(), query.Kind) {
		return api.AuditPage{}, api.Problemf(http.StatusBadRequest, "kind is one of %q, not %.80q", api.AuditKinds(), query.Kind)
	}
	return s.trail.Page(c.Context(), query)
}
