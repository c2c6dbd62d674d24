package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/cli/apiclient"
)

func statusCommand(r *remote) *cobra.Command {
	return explained(r.command("status", "Show the broker's health and totals", func(ctx context.Context, c *call) error {
		status, err := c.broker.Status(ctx)
		if err != nil {
			return err
		}
		if err := report(c.output, status, func() { printStatus(c.output, status) }); err != nil || status.Problem == "" {
			return err
		}
		return errors.New("the broker is not ready: " + status.Problem)
	}), "Totals count from the broker's start. In a cluster they are sums over the nodes that\nanswer. The command fails if the node that is asked is not ready.")
}

func printStatus(out *output, s apiclient.Status) {
	state := "ready"
	if s.Problem != "" {
		state = "not ready"
	}
	t := newTable(out)
	t.add("Node", shown(s.Node))
	t.add("Version", shown(s.Version))
	t.add("State", fmt.Sprintf("%s, up %s", state, time.Duration(s.Uptime).Round(time.Second)))
	if len(s.Missing) > 0 {
		t.add("Not counted", shownList(s.Missing))
	}
	if len(s.ShortOfBackups) > 0 {
		t.add("Too few backups", shownList(s.ShortOfBackups))
	}
	if len(s.TakingOver) > 0 {
		t.add("Being taken over", shownList(s.TakingOver))
	}
	t.add("Clients", fmt.Sprintf("%s online, %s, %s", number(s.Online), counted(s.Sessions, "session"), counted(s.Subscriptions, "subscription")))
	t.add("Connects", fmt.Sprintf("%s accepted, %s refused", number(s.Connects), number(s.RefusedConnects)))
	t.add("Received", counted(s.MessagesReceived, "message")+", "+size(s.BytesReceived))
	t.add("Sent", counted(s.MessagesSent, "message")+", "+size(s.BytesSent))
	t.add("Refused", byReason(s.Refused))
	t.add("Dropped", byReason(s.Dropped))
	t.add("Stored", fmt.Sprintf("%s queued, %s retained, %s on disk", number(s.Queued), number(s.Retained), size(s.DiskBytes)))
	t.add("Successors", fmt.Sprintf("%s covered, %s waiting for one; %s, %s inherited",
		number(s.Covered), number(s.Waiting), counted(s.HandOvers, "hand-over"), counted(s.Inherited, "message")))
	t.add("Tags", fmt.Sprintf("%s; %s reached no worker", counted(s.TaggedClients, "tagged client"), counted(s.TagMisses, "message")))
	t.end()
}

// byReason gives "3 (expired 2, purged 1)".
func byReason(counts map[string]uint64) string {
	var total uint64
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		if count := counts[reason]; count > 0 {
			total += count
			parts = append(parts, words(reason)+" "+number(count))
		}
	}
	if total == 0 {
		return "0"
	}
	return fmt.Sprintf("%s (%s)", number(total), strings.Join(parts, ", "))
}

// words turns one of the API's codes, such as in_flight, into words.
func words(code string) string { return strings.ReplaceAll(code, "_", " ") }
