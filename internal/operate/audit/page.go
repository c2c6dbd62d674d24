package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/heirmq/heirmq/internal/api"
)

// Page lists entries, the newest first. A node that is not ready lists what it has, and says so.
func (t *Trail) Page(ctx context.Context, query api.AuditQuery) (page api.AuditPage, _ error) {
	table := t.options.Table()
	if err := table.CatchUp(ctx); err != nil {
		page.Problem = fmt.Sprintf("the latest entries of other nodes may be missing: %v", err)
	}
	// In this order, an entry that moves to the table meanwhile is in one of the two.
	t.mu.Lock()
	waiting := maps.Clone(t.waiting)
	t.mu.Unlock()
	stored := table.Audit()
	ids := slices.AppendSeq(slices.Collect(maps.Keys(stored)), maps.Keys(waiting))
	slices.Sort(ids)

	page.Items = []api.AuditEntry{}
	for _, id := range slices.Backward(slices.Compact(ids)) {
		if query.After != "" && id >= query.After {
			continue
		}
		entry := waiting[id]
		if entry == nil || entry.Status == 0 && stored[id] != nil {
			entry = new(api.AuditEntry)
			if err := json.Unmarshal(stored[id], entry); err != nil {
				return page, fmt.Errorf("cannot read the audit entry %s: %w", id, err)
			}
		}
		if !matches(entry, query) {
			continue
		}
		if len(page.Items) >= max(query.Limit, 1) {
			page.Next = page.Items[len(page.Items)-1].ID
			break
		}
		page.Items = append(page.Items, *entry)
	}
	return page, nil
}

func matches(entry *api.AuditEntry, query api.AuditQuery) bool {
	if query.Kind != "" && entry.Kind != query.Kind {
		return false
	}
	path, _ := url.PathUnescape(entry.Path) // so that a client's id is found as it is spelt
	texts := []string{entry.Token, entry.Address, entry.ForwardedFor, entry.Path, path}
	for _, value := range entry.Detail {
		texts = append(texts, string(value))
	}
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, query.Search) })
}
