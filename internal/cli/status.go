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

	"github.com/heirmq/heirmq/internal/api"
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
	if oldest := s.OldestWaiting; oldest != (api.Ages{}) {
		t.add("Oldest message", fmt.Sprintf("%s for a connected consumer, %s for an absent one", age(oldest.Online), age(oldest.Offline)))
	}
	if acks := s.AckTimes; acks.Count > 0 {
		mean := time.Duration(acks.SumSeconds / float64(acks.Count) * float64(time.Second))
		t.add("Acknowledged", fmt.Sprintf("%s, on average %s after the publish", counted(acks.Count, "message"), mean.Round(10*time.Microsecond)))
	}
	t.add("Dead letters", fmt.Sprintf("%s held, %s parked in all; failed deliveries: %s", number(s.DeadLetters), number(s.Parked), number(s.FailedDeliveries)))
	if s.MaxMemoryBytes > 0 {
		t.add("Memory", fmt.Sprintf("%s of %s; steps to stay within it: %s", size(s.MemoryBytes), size(s.MaxMemoryBytes), byReason(s.MemorySteps)))
	}
	if s.Endpoints > 0 {
		t.add("Endpoints", fmt.Sprintf("%s, of which %s failing", number(s.Endpoints), number(s.FailingEndpoints)))
	}
	if s.Bridges > 0 {
		t.add("Bridges", fmt.Sprintf("%s, of which %s failing", number(s.Bridges), number(len(s.FailingBridges))))
	}
	t.add("Successors", fmt.Sprintf("%s covered, %s waiting for one; %s, %s inherited",
		number(s.Covered), number(s.Waiting), counted(s.HandOvers, "hand-over"), counted(s.Inherited, "message")))
	t.add("Tags", fmt.Sprintf("%s; %s reached no worker", counted(s.TaggedClients, "tagged client"), counted(s.TagMisses, "message")))
	t.end()
	printFailingBridges(out, s.FailingBridges)
	if len(s.LowDisks) > 0 {
		printLowDisks(out, s.Status)
	}
}

func age(d api.Duration) string {
	if d == 0 {
		return "none"
	}
	return time.Duration(d).Round(time.Second).String()
}

func printLowDisks(out *output, s api.Status) {
	out.line("")
	for _, disk := range s.LowDisks {
		out.line("The disk of node %s is running low: %s of %s are free.", shown(disk.Node), size(disk.FreeBytes), size(disk.TotalBytes))
	}
	if len(s.LargestQueues) == 0 {
		out.line("Publishers are refused once it is full. No message waits, so make it larger, or remove retained messages or other files.")
		return
	}
	out.line("Publishers are refused once it is full. Make it larger, or shorten the largest queues:")
	t := newTable(out)
	t.add("KIND", "FOR", "NODE", "MESSAGES", "SIZE", "WHAT TO DO")
	for _, q := range s.LargestQueues {
		t.add(words(string(q.Kind)), shown(q.Name), shown(q.Node), number(q.Messages), size(q.Bytes), q.Remedy)
	}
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
