package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/api"
)

var errNotReady = errors.New("not ready")

// notReady is the table of a node that can store nothing, and has only an id from a clock far ahead.
type notReady struct{}

const idFromAhead = "7fffffffffffff-00000000"

func (notReady) PutAudit(api.AuditEntry) error                      { return errNotReady }
func (notReady) StoreAudit(context.Context, []api.AuditEntry) error { return errNotReady }
func (notReady) NewestAudit() string                                { return idFromAhead }
func (notReady) Audit() map[string]json.RawMessage                  { return nil }
func (notReady) CatchUp(context.Context) error                      { return errNotReady }

var adminToken = `a/b+c."d<e\\f=` + strings.Repeat("0123456789", 10)

func open(t *testing.T, file string) *Trail {
	trail := Open(Options{
		Table: func() Table { return notReady{} }, File: file, Log: slog.New(slog.DiscardHandler),
		Secrets: func() []string { return []string{adminToken, ""} },
	})
	t.Cleanup(trail.Close)
	return trail
}

func entriesOf(t *testing.T, trail *Trail) []api.AuditEntry {
	t.Helper()
	page, err := trail.Page(t.Context(), api.AuditQuery{Paging: api.Paging{Limit: 10 * maxWaiting}})
	if err != nil {
		t.Fatal(err)
	}
	return page.Items
}

func TestAChangeIsOnDiskBeforeItIsMade(t *testing.T) {
	file := filepath.Join(t.TempDir(), "waiting")
	trail, entry := open(t, file), api.AuditEntry{Kind: api.AuditAdmin}
	for status, step := range []func(*api.AuditEntry){func(e *api.AuditEntry) { trail.Begin(e) }, trail.Record} {
		entry.Status = status
		step(&entry)
		// The first trail is not closed, as after a kill.
		if found := entriesOf(t, open(t, file)); len(found) != 1 || found[0].Status != status || found[0].ID <= idFromAhead {
			t.Errorf("after step %d there is %+v", status, found)
		}
	}
}

func TestWaitingEntriesAreBoundedByKind(t *testing.T) {
	trail := open(t, "")
	trail.Record(&api.AuditEntry{Kind: api.AuditAdmin, Path: "kept"})
	for i := range maxWaiting + 5 {
		trail.Record(&api.AuditEntry{Kind: api.AuditPublish, Path: fmt.Sprint(i)})
	}
	if found := entriesOf(t, trail); len(found) != maxWaiting+1 || found[maxWaiting-1].Path != "5" || found[maxWaiting].Path != "kept" {
		t.Errorf("%d entries are left", len(found))
	}
}

func TestADamagedFileStopsNothing(t *testing.T) {
	file := filepath.Join(t.TempDir(), "waiting")
	if err := os.WriteFile(file, []byte(`[{"id":`), 0o600); err != nil {
		t.Fatal(err)
	}
	open(t, file).Record(&api.AuditEntry{Kind: api.AuditAdmin})
	if found := entriesOf(t, open(t, file)); len(found) != 1 {
		t.Errorf("got %+v", found)
	}
}

func TestGuessesFromManyAddressesDoNotHideAToken(t *testing.T) {
	trail := open(t, "")
	for i := range 250 {
		trail.Refuse(api.AuditEntry{Address: fmt.Sprintf("192.0.2.%d:1", i)})
	}
	trail.Refuse(api.AuditEntry{Token: "ann"})
	if found := entriesOf(t, trail); len(found) != maxRefusals+2 || found[0].Token != "ann" || found[1].Repeats != 250-maxRefusals-1 {
		t.Errorf("got %d entries, from %+v", len(found), found[:2])
	}
}

func TestAnEntryIsSmallAndHoldsNoSecret(t *testing.T) {
	_, secret, err := tokens.New("ann", tokens.Admin, time.Time{}, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	trail := open(t, "")
	for before := range MaxDetailBytes + maxWordBytes {
		text := strings.Repeat("é", before/2) + strings.Repeat("x", before%2) + secret + strings.Repeat("y", 2000)
		value, _ := json.Marshal([]string{text})
		encoded, err := json.Marshal(trail.clean(api.AuditEntry{
			Method: text, Path: text, ForwardedFor: text, Problem: text, Detail: map[string]json.RawMessage{"a": value},
		}))
		if err != nil || len(encoded) > 2500 || strings.Contains(string(encoded), secret[:10]) {
			t.Fatalf("with %d bytes before the secret: %s, %v", before, encoded, err)
		}
	}
}

func TestTheAdminTokenIsRedactedHoweverItIsSpelt(t *testing.T) {
	trail := open(t, "")
	inJSON, _ := json.Marshal([]string{adminToken, "kept"})
	for _, text := range []string{adminToken, url.PathEscape(adminToken), strings.ToLower(url.QueryEscape(adminToken)), fmt.Sprintf("%.80q", adminToken)} {
		entry := trail.clean(api.AuditEntry{Path: "/tokens/" + text, Problem: text + " is not there", Detail: map[string]json.RawMessage{"a": inJSON}})
		got := strings.ReplaceAll(entry.Path+" "+entry.Problem, `"`, "") + " " + string(entry.Detail["a"])
		if want := `/tokens/… … is not there ["…","kept"]`; got != want {
			t.Errorf("%s gives %s", text, got)
		}
	}
}

func TestNoTokenUsesUpAnothersShareOfRefusals(t *testing.T) {
	trail := open(t, "")
	for i := range 250 {
		trail.Refuse(api.AuditEntry{Token: "prometheus", Path: fmt.Sprint(i), Problem: "role"})
	}
	trail.Refuse(api.AuditEntry{Token: "prometheus", Problem: "plain HTTP"})
	trail.Refuse(api.AuditEntry{Token: "ann", Path: "/status", Problem: "plain HTTP"})
	found := entriesOf(t, trail)
	if len(found) != maxRefusals+3 || found[0].Token != "ann" || found[0].Path != "/status" ||
		found[1].Token != "prometheus" || !strings.HasSuffix(found[1].Problem, "plain HTTP") || found[2].Repeats != 250-maxRefusals-1 {
		t.Errorf("got %d entries, from %+v", len(found), found[:3])
	}
}
