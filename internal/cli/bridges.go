package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/connector/definition"
)

func bridgesCommand(r *remote) *cobra.Command {
	return newListingGroup("bridges", "Exchange messages with other MQTT brokers",
		r.command("list", "List the bridges, and how they are doing", listBridges),
		r.command("show ID", "Show a bridge, its connection and its last failure", showBridge),
		setBridgeCommand(r),
		removeBridgeCommand(r),
	)
}

func listBridges(ctx context.Context, c *call) error {
	return listing[api.Bridge]{
		header: []string{"ID", "STATE", "QUEUED", "SENT", "RECEIVED", "NODE", "FROM", "URL"},
		row: func(b api.Bridge) []string {
			if b.State == api.BridgeNodeDown {
				return []string{shown(b.ID), shown(string(b.State)), "-", "-", "-", shown(b.Node), "-", "-"}
			}
			return []string{shown(b.ID), shown(string(b.State)), number(b.Queued), number(b.Sent), number(b.Received), shown(b.Node), definedIn(b.FromFile), shown(b.URL)}
		},
		empty: "No bridges.",
	}.print(c.output, c.broker.Bridges(ctx))
}

func definedIn(file bool) string {
	if file {
		return "file"
	}
	return "API"
}

func showBridge(ctx context.Context, c *call) error {
	b, err := c.broker.Bridge(ctx, c.args[0])
	if err != nil {
		return err
	}
	return report(c.output, b, func() {
		t := newTable(c.output)
		t.add("Bridge", shown(b.ID))
		t.add("Client", shown(b.Client))
		t.add("Node", shown(b.Node))
		t.add("State", shown(string(b.State)))
		if b.State == api.BridgeNodeDown {
			t.end()
			return
		}
		if link := b.Connection; link != nil {
			t.add("Connection", fmt.Sprintf("%s, MQTT %s, since %s", shown(link.URL), shown(link.Protocol), moment(link.Since)))
		}
		if failure := b.LastFailure; failure != nil {
			t.add("Last failure", moment(failure.Time)+": "+plainLine(failure.Cause))
		}
		t.add("Queued", counted(b.Queued, "message"))
		t.add("Sent", counted(b.Sent, "message"))
		t.add("Received", counted(b.Received, "message"))
		t.add("From", definedIn(b.FromFile))
		t.add("URL", shown(b.URL))
		t.add("Remote client id", shown(b.ClientID))
		if b.User != "" {
			t.add("User", shown(b.User))
		}
		t.add("Password", yesOrNo(b.HasPassword))
		t.add("Certificate", yesOrNo(b.HasKey))
		t.end()
		c.line("")
		printBridgeTopics(c.output, b.Topics)
	})
}

func printBridgeTopics(out *output, topics []definition.Topic) {
	t := newTable(out)
	t.add("DIRECTION", "QOS", "HERE", "THERE")
	for _, topic := range topics {
		_, here := topic.Under(topic.LocalPrefix)
		_, there := topic.Under(topic.RemotePrefix)
		if topic.Sends() {
			here, _ = topic.Under(topic.LocalPrefix)
		}
		if topic.Receives() {
			there, _ = topic.Under(topic.RemotePrefix)
		}
		if topic.Succession() {
			there = "-"
		}
		t.add(shown(string(cmp.Or(topic.Direction, definition.Out))), strconv.Itoa(int(topic.Ceiling())), shown(here), shown(there))
	}
	t.end()
}

func removeBridgeCommand(r *remote) *cobra.Command {
	var confirmed bool
	command := r.command("rm ID", "Discard a bridge, and the messages that wait for it", func(ctx context.Context, c *call) error {
		b, err := c.broker.Bridge(ctx, c.args[0])
		if err != nil {
			return err
		}
		// The broker refuses to remove one that its file still defines, and says why.
		if removable := !b.FromFile || b.State == api.BridgeStopped; removable && b.Queued > 0 && !confirmed {
			return fmt.Errorf("this would discard %s in the queue of bridge %s; add --yes to do so", counted(b.Queued, "message"), shown(b.ID))
		}
		if err := c.broker.RemoveBridge(ctx, b.ID); err != nil {
			return err
		}
		if b.Queued == 0 {
			return c.done("Removed bridge %s.", shown(b.ID))
		}
		return c.done("Removed bridge %s, and discarded %s.", shown(b.ID), counted(b.Queued, "message"))
	})
	command.Flags().BoolVar(&confirmed, "yes", false, "remove it even if messages wait in its queue")
	return command
}

// printFailingBridges is the end of the status.
func printFailingBridges(out *output, failing []api.FailingBridge) {
	const most = 5
	if len(failing) > 0 {
		out.line("")
	}
	for _, b := range failing[:min(len(failing), most)] {
		state, cause := "is down", "."
		if b.LastFailure != nil {
			cause = ": " + b.LastFailure.Cause
		}
		switch b.State {
		case api.BridgeRefused:
			state = "is being refused"
		case api.BridgeStopped:
			state, cause = "is stopped", "; put it back in the settings' file, or remove it with heirmq bridges rm."
		default:
		}
		out.line("Bridge %s %s, with %s in its queue%s", shown(b.ID), state, counted(b.Queued, "message"), cause)
	}
	if len(failing) > most {
		out.line("For the other %s, run heirmq bridges.", number(len(failing)-most))
	}
}
