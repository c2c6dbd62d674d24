package cli

import (
	"context"
	"fmt"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

// previewCharacters is how much of a payload a table shows.
const previewCharacters = 60

func queueCommand(r *remote) *cobra.Command {
	return newGroup("queue", "Look at a client's waiting messages, or discard them",
		explained(r.command("show CLIENT", "List the messages that wait for a client, oldest first", showQueue),
			"Those in its old sessions, which are kept for a successor, are listed too."),
		explained(r.command("rm CLIENT MESSAGE", "Discard one message that waits for a client", removeQueued),
			"MESSAGE is an id from heirmq queue show."),
		r.command("purge CLIENT", "Discard the messages that wait for a client", purgeQueue),
	)
}

func retainedCommand(r *remote) *cobra.Command {
	return newListingGroup("retained", "List and remove retained messages",
		explained(r.command("list [FILTER]", "List the retained messages that match a filter", listRetained),
			"The filter is # unless given. As in MQTT, # leaves out topics that start with $.",
			"heirmq retained list 'sensors/+/config'"),
		explained(r.command("rm FILTER", "Remove the retained messages that match a filter", removeRetained),
			"Subscribers are not told.", "heirmq retained rm 'sensors/old/#'"),
	)
}

func showQueue(ctx context.Context, c *call) error {
	return listing[api.Message]{
		header: []string{"MESSAGE", "TIME", "STATE", "TOPIC", "QOS", "FROM", "SIZE", "PAYLOAD"},
		row: func(m api.Message) []string {
			return append([]string{m.ID, moment(m.Time), messageState(m)}, messageRow(m)...)
		},
		empty: fmt.Sprintf("Nothing waits for %s.", shown(c.args[0])),
	}.print(c.output, c.broker.Queue(ctx, c.args[0]))
}

func messageState(m api.Message) string {
	state := words(m.State)
	if m.Successor != "" {
		state += " by " + shown(m.Successor)
	}
	if m.Failures > 0 {
		state += fmt.Sprintf(" (%s)", counted(m.Failures, "failure"))
	}
	return state
}

func removeQueued(ctx context.Context, c *call) error {
	answer, err := c.broker.RemoveQueued(ctx, c.args[0], c.args[1])
	if err != nil {
		return err
	}
	return report(c.output, answer, func() { c.line("Removed message %s from the queue of %s.", shown(c.args[1]), shown(c.args[0])) })
}

func purgeQueue(ctx context.Context, c *call) error {
	answer, err := c.broker.Purge(ctx, c.args[0])
	if err != nil {
		return err
	}
	return report(c.output, answer, func() {
		c.line("Purged %s from the queue of %s.", counted(answer.Purged, "message"), shown(c.args[0]))
	})
}

func listRetained(ctx context.Context, c *call) error {
	filter := "#"
	if len(c.args) > 0 {
		filter = c.args[0]
	}
	return listing[api.Message]{
		header: []string{"TOPIC", "QOS", "FROM", "SIZE", "PAYLOAD"},
		row:    messageRow,
		empty:  fmt.Sprintf("No retained message matches %s.", quoted(filter)),
	}.print(c.output, c.broker.Retained(ctx, filter))
}

func removeRetained(ctx context.Context, c *call) error {
	answer, err := c.broker.DeleteRetained(ctx, c.args[0])
	if err != nil {
		return err
	}
	return report(c.output, answer, func() { c.line("Removed %s.", counted(answer.Deleted, "retained message")) })
}

func messageRow(m api.Message) []string {
	return []string{shown(m.Topic), fmt.Sprint(m.QoS), shown(m.Publisher), size(m.Size), preview(m)}
}

func preview(m api.Message) string {
	end := 0
	for range previewCharacters {
		_, width := utf8.DecodeRune(m.Payload[end:])
		end += width
	}
	if end < m.Size {
		return shown(string(m.Payload[:end])) + "..."
	}
	return shown(string(m.Payload))
}
