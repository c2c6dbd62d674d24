package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/operate/audit"
)

// note adds to what the audit trail says of a change. What was asked for is noted before the
// handler turns to the broker, and what came of it before the answer. It is given no
// password, hash, token, payload or whole URL. A long value is cut.
func note[Value any](c *call, name string, value Value) {
	if encoded, err := json.Marshal(value); err == nil && c.audit != nil {
		c.audit.entry.Detail[name] = encoded
	}
}

// noteBatch notes as many of a batch's items as fit, in the order of their names. The rest go to the log.
func noteBatch[Value any](c *call, batch string, items map[string]Value) {
	kept, size := make(map[string]json.RawMessage), len("{}")
	for _, name := range slices.Sorted(maps.Keys(items)) {
		key, _ := json.Marshal(name) // text always encodes
		value, _ := json.Marshal(items[name])
		if size += len(key) + len(value) + len(":,"); size <= audit.MaxDetailBytes {
			kept[name] = value
		} else {
			c.audit.leftOut = append(c.audit.leftOut, audit.Item{Batch: batch, Name: name, Detail: value})
		}
	}
	note(c, batch, kept)
	if len(kept) < len(items) {
		note(c, batch+"_left_out", len(items)-len(kept))
	}
}

// beginEntry logs and stores what has been noted, the first time that it is called.
func (c *call) beginEntry() {
	if w := c.audit; w != nil && w.entry.ID == "" {
		w.trail.Begin(w.entry, w.leftOut...)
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
	c.audit = &auditedWriter{ResponseWriter: c.out, trail: s.trail, entry: &entry}
	c.out = c.audit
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
	trail   *audit.Trail
	entry   *api.AuditEntry
	leftOut []audit.Item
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
	page, err := s.trail.Page(c.Context(), query)
	if s.options.Access().VoteOnly {
		page.Problem = "this node only votes, and lists only its own entries; ask another node for the rest"
	} else if names := c.broker().VoteOnlyNodes(); len(names) > 0 {
		missing := fmt.Sprintf("the entries of %s are not here, since a node that only votes lists them only at its own address", strings.Join(names, ", "))
		page.Problem = strings.TrimSuffix(missing+"; "+page.Problem, "; ")
	}
	return page, err
}
