package cli

import (
	"context"
	"errors"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

func auditCommand(r *remote) *cobra.Command {
	var query api.AuditQuery
	command := r.command("audit", "Show who changed what, and who was refused, the newest first", func(ctx context.Context, c *call) error {
		if err := refuseEmptyFlags(c, "kind", "search"); err != nil {
			return err
		}
		if query.Limit < 1 {
			return errors.New("--limit must be 1 or more")
		}
		var last api.AuditPage
		err := listing[api.AuditEntry]{
			header: []string{"TIME", "NODE", "TOKEN", "ROLE", "FROM", "REQUEST", "STATUS", "DETAIL"}, row: auditRow, empty: "No audit entries.",
		}.print(c.output, auditEntries(ctx, c, query, &last))
		if last.Problem != "" {
			c.note("Note that %s.", last.Problem)
		}
		if err == nil && last.Next != "" {
			c.note("There are older entries; --limit shows more.")
		}
		return err
	})
	command.Args = refuseArguments
	flags := command.Flags()
	flags.StringVar((*string)(&query.Kind), "kind", "", "only this `KIND`: admin, change, publish or refusal")
	flags.StringVar(&query.Search, "search", "", "only entries with this `TEXT` in the token's name, the address, the path or the detail")
	flags.IntVar(&query.Limit, "limit", 100, "show at most `N` entries")
	return command
}

// auditEntries yields up to the query's limit, and leaves the last page that it has read in last.
func auditEntries(ctx context.Context, c *call, query api.AuditQuery, last *api.AuditPage) iter.Seq2[api.AuditEntry, error] {
	return func(yield func(api.AuditEntry, error) bool) {
		for more := true; more; more = last.Next != "" && query.Limit > 0 {
			var err error
			if *last, err = c.broker.Audit(ctx, query); err != nil {
				yield(api.AuditEntry{}, err)
				return
			}
			for _, entry := range last.Items {
				if !yield(entry, nil) {
					return
				}
			}
			query.After, query.Limit = last.Next, query.Limit-len(last.Items)
		}
	}
}

func auditRow(entry api.AuditEntry) []string {
	from, status := entry.Address, "unfinished"
	if entry.ForwardedFor != "" {
		from += " for " + shown(entry.ForwardedFor)
	}
	if entry.Status != 0 {
		status = strconv.Itoa(entry.Status)
	}
	var detail []string
	for _, name := range slices.Sorted(maps.Keys(entry.Detail)) {
		detail = append(detail, name+"="+string(entry.Detail[name]))
	}
	if entry.Problem != "" {
		detail = append(detail, entry.Problem)
	}
	if entry.Repeats > 0 {
		detail = append(detail, "("+counted(entry.Repeats+1, "time")+")")
	}
	request := strings.TrimSpace(entry.Method + " " + strings.TrimPrefix(entry.Path, "/api/v1/"))
	return []string{moment(entry.Time), shown(entry.Node), shown(entry.Token), string(entry.Role), from, request, status, strings.Join(detail, " ")}
}
