package audit

import (
	"context"
	"encoding/json"
	"log/slog"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
)

// These bound an entry, whose texts come from requests.
const (
	maxWordBytes = 100
	maxTextBytes = 400
	// MaxDetailBytes is for each value of its detail.
	MaxDetailBytes = 1000
)

// An Item is one of a batch, for which its entry has no room.
type Item struct {
	Batch, Name string
	Detail      json.RawMessage
}

// clean returns a copy of an entry that is of bounded size, and holds no token's secret.
func (t *Trail) clean(entry api.AuditEntry) api.AuditEntry {
	entry.Method, entry.ForwardedFor = t.cut(entry.Method, maxWordBytes), t.cut(entry.ForwardedFor, maxWordBytes)
	entry.Path, entry.Problem = t.cut(entry.Path, maxTextBytes), t.cut(entry.Problem, maxTextBytes)
	if given := entry.Detail; given != nil {
		entry.Detail = make(map[string]json.RawMessage, len(given))
		for name, value := range given {
			text := t.cut(string(value), MaxDetailBytes)
			if entry.Detail[name] = json.RawMessage(text); !json.Valid(entry.Detail[name]) {
				entry.Detail[name], _ = json.Marshal(text) // text always encodes
			}
		}
	}
	return entry
}

// cut redacts first, since a secret that is cut short may not be recognized.
func (t *Trail) cut(text string, maxBytes int) string {
	redact := t.redactor.For(t.options.Secrets())
	if text = strings.ToValidUTF8(redact(text), "\ufffd"); len(text) > maxBytes {
		return strings.ToValidUTF8(text[:maxBytes], "") + "…"
	}
	return strings.Clone(text) // which may be a part of a large request
}

func logEntry(log *slog.Logger, entry api.AuditEntry) {
	attrs := []slog.Attr{slog.String("id", entry.ID), slog.String("kind", string(entry.Kind)), slog.String("node", entry.Node)}
	var detail []byte
	if len(entry.Detail) > 0 {
		detail, _ = json.Marshal(entry.Detail) // clean has left only JSON in it
	}
	for _, field := range [][2]string{
		{"token", entry.Token}, {"role", string(entry.Role)}, {"address", entry.Address}, {"forwarded_for", entry.ForwardedFor},
		{"method", entry.Method}, {"path", entry.Path}, {"detail", string(detail)}, {"problem", entry.Problem},
	} {
		if field[1] != "" {
			attrs = append(attrs, slog.String(field[0], field[1]))
		}
	}
	attrs = append(attrs, slog.Int("status", entry.Status))
	if entry.Repeats > 0 {
		attrs = append(attrs, slog.Int("repeats", entry.Repeats))
	}
	level := slog.LevelInfo
	if entry.Kind == api.AuditRefusal {
		level = slog.LevelWarn
	}
	log.LogAttrs(context.Background(), level, "audit", attrs...)
}
