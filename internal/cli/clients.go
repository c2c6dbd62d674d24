package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

func clientsCommand(r *remote) *cobra.Command {
	return newListingGroup("clients", "List, inspect and disconnect clients",
		listClientsCommand(r),
		r.command("show CLIENT", "Show a client's session, subscriptions and drops", showClient),
		explained(r.command("kick CLIENT", "Close a client's connection", kickClient),
			"This counts as a failure, so its will fires and its successor takes over.\nIt may connect again; heirmq ban keeps it out."),
		r.command("end CLIENT", "Disconnect a client and discard its session and queue", endSession),
	)
}

func listClientsCommand(r *remote) *cobra.Command {
	var search, user string
	var online, offline bool
	command := r.command("list", "List the clients that have a session", func(ctx context.Context, c *call) error {
		query, flags := api.ClientQuery{Search: search}, c.command.Flags()
		if flags.Changed("user") {
			query.User = &user
		}
		switch {
		case flags.Changed("online") && flags.Changed("offline"):
			return errors.New("give --online or --offline, not both")
		case flags.Changed("online"):
			query.Online = &online
		case flags.Changed("offline"):
			query.Online = new(!offline)
		}
		clients := listing[api.Client]{
			header: []string{"CLIENT", "STATE", "USER", "ADDRESS", "FILTERS", "QUEUED", "DROPPED"},
			row: func(c api.Client) []string {
				queued, dropped := number(c.Queued), number(c.Dropped)
				if c.NodeDown {
					queued, dropped = "", ""
				}
				return []string{shown(c.ID), clientState(c), shown(c.User), shown(c.Address), number(len(c.Subscriptions)), queued, dropped}
			},
			empty: "No clients.",
		}
		if query != (api.ClientQuery{}) {
			clients.empty = "No clients match."
		}
		return clients.print(c.output, c.broker.Clients(ctx, query))
	})
	command.Flags().StringVar(&search, "search", "", "only ids that hold this `TEXT`")
	command.Flags().StringVar(&user, "user", "", "only the clients of this `USER`; '' for the anonymous")
	command.Flags().BoolVar(&online, "online", false, "only clients that are connected")
	command.Flags().BoolVar(&offline, "offline", false, "only clients that are not connected")
	return command
}

func clientState(client api.Client) string {
	switch {
	case client.NodeDown:
		return "node down"
	case client.Online:
		return "online"
	case client.Ended:
		return "ended"
	}
	return "offline"
}

func showClient(ctx context.Context, c *call) error {
	client, err := c.broker.Client(ctx, c.args[0])
	if err != nil {
		return err
	}
	return report(c.output, client, func() {
		printClient(c.output, client, firstWaiting(ctx, c, client))
		if len(client.Subscriptions) > 0 {
			c.line("")
			printSubscriptions(c.output, client.Subscriptions)
		}
	})
}

// firstWaiting describes the head of a client's queue. It is empty if that cannot be seen now.
func firstWaiting(ctx context.Context, c *call, client api.Client) string {
	if client.Queued+client.Inherited == 0 || client.Moving {
		return ""
	}
	m, err := c.broker.FirstQueued(ctx, client.ID)
	if err != nil || m == nil {
		return ""
	}
	return fmt.Sprintf("%s on %s, from %s", m.ID, shown(m.Topic), shown(m.Publisher))
}

func printClient(out *output, client api.Client, first string) {
	session := "ends with the connection"
	if client.Ended {
		session = "ended, and kept for its successor"
	} else if client.Persistent {
		session = "persistent"
	}
	t := newTable(out)
	t.add("Client", shown(client.ID))
	t.add("State", clientState(client))
	t.addIf("Since", moment(client.OfflineSince))
	t.add("User", shown(client.User))
	t.add("Node", shown(client.Node))
	t.addIf("Address", client.Address)
	t.addIf("Protocol", client.Protocol)
	t.addIf("Listener", client.Listener)
	t.add("Session", session)
	if client.OldSessions > 0 {
		t.add("Old sessions", number(client.OldSessions)+", kept for a successor")
	}
	t.add("Tags", shownTags(client.Tags))
	if !client.NodeDown {
		t.add("Queued", fmt.Sprintf("%s, %s (%s in flight, %s set aside)",
			counted(client.Queued, "message"), size(client.QueuedBytes), number(client.InFlight), number(client.SetAside)))
		if client.Inherited > 0 {
			t.add("Inherited", counted(client.Inherited, "message")+" that its successor has yet to acknowledge")
		}
		t.addIf("Waiting since", moment(client.WaitingSince))
		t.addIf("First message", first)
		t.add("Dead letters", number(client.DeadLetters))
		t.add("Dropped", byReason(client.Drops))
	}
	if t.end(); client.Moving {
		out.note("A part of its queue is still on another node, and is not counted.")
	}
}

func printSubscriptions(out *output, subscriptions []api.Subscription) {
	t := newTable(out)
	t.add("FILTER", "QOS", "NO LOCAL", "TAG KEYS")
	for _, s := range subscriptions {
		t.add(shown(s.Filter), fmt.Sprint(s.QoS), yesOrNo(s.NoLocal), shownList(s.TagKeys))
	}
	t.end()
}

func yesOrNo(yes bool) string {
	if yes {
		return "yes"
	}
	return "no"
}

func kickClient(ctx context.Context, c *call) error {
	if err := c.broker.Kick(ctx, c.args[0]); err != nil {
		return err
	}
	return c.done("Disconnected %s.", shown(c.args[0]))
}

func endSession(ctx context.Context, c *call) error {
	if err := c.broker.EndSession(ctx, c.args[0]); err != nil {
		return err
	}
	return c.done("Ended the session of %s.", shown(c.args[0]))
}
