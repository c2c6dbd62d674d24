package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

func deadLettersCommand(r *remote) *cobra.Command {
	return newListingGroup("dead-letters", "List, retry and remove the messages that kept failing",
		r.command("list [CLIENT]", "List a client's dead letters, or every client's", listDeadLetters),
		explained(r.command("retry CLIENT [MESSAGE...]", "Queue some of a client's dead letters again, or all", retryDeadLetters),
			"MESSAGE is an id from heirmq dead-letters list. Each starts again with no failures."),
		explained(r.command("rm CLIENT [MESSAGE...]", "Discard some of a client's dead letters, or all", removeDeadLetters),
			"MESSAGE is an id from heirmq dead-letters list."),
		deliveryLimitCommand(r),
	)
}

func listDeadLetters(ctx context.Context, c *call) error {
	letters := listing[api.DeadLetter]{
		header: []string{"CLIENT", "MESSAGE", "TIME", "FAILURES", "FAILED BY", "CAUSE", "TOPIC", "QOS", "FROM", "SIZE", "PAYLOAD"},
		row: func(d api.DeadLetter) []string {
			return append([]string{shown(d.Client), d.ID, moment(d.Time), number(d.Failures), shownList(d.FailedBy), shown(d.Cause)}, messageRow(d.Message)...)
		},
		empty: "No dead letters.",
	}
	var id string
	if len(c.args) > 0 {
		id, letters.empty = c.args[0], fmt.Sprintf("%s has no dead letters.", shown(c.args[0]))
	}
	return letters.print(c.output, c.broker.DeadLetters(ctx, id))
}

// chosenMessages returns the ids that follow the client's, each once.
func chosenMessages(c *call) []string {
	return slices.Compact(slices.Sorted(slices.Values(c.args[1:])))
}

func retryDeadLetters(ctx context.Context, c *call) error {
	answer, err := c.broker.RetryDeadLetters(ctx, c.args[0], chosenMessages(c))
	if err != nil {
		return err
	}
	return report(c.output, answer, func() { c.line("Queued %s of %s again.", counted(answer.Retried, "dead letter"), shown(c.args[0])) })
}

func removeDeadLetters(ctx context.Context, c *call) error {
	answer, err := c.broker.RemoveDeadLetters(ctx, c.args[0], chosenMessages(c))
	if err != nil && answer.Removed > 0 {
		return fmt.Errorf("stopped after removing %s: %w", counted(answer.Removed, "dead letter"), err)
	} else if err != nil {
		return err
	}
	return report(c.output, answer, func() { c.line("Removed %s of %s.", counted(answer.Removed, "dead letter"), shown(c.args[0])) })
}

func deliveryLimitCommand(r *remote) *cobra.Command {
	var withdraw bool
	command := r.command("limit CLIENT [N]", "Show or set after how many failures a client's message is parked", func(ctx context.Context, c *call) error {
		limit, err := changeDeliveryLimit(ctx, c, withdraw)
		if err != nil {
			return err
		}
		return report(c.output, limit, func() {
			switch id := shown(c.args[0]); {
			case limit.MaxDeliveries == nil:
				c.line("%s has no limit of its own. The broker's max-deliveries applies if it has a successor, and to shared groups and connectors.", id)
			case *limit.MaxDeliveries == 0:
				c.line("A message for %s may fail any number of times.", id)
			default:
				c.line("A message for %s is parked after %s.", id, counted(*limit.MaxDeliveries, "failure"))
			}
		})
	})
	command.Flags().BoolVar(&withdraw, "clear", false, "withdraw the client's limit")
	return explained(command, "It replaces max-deliveries for this client, and turns dead letters on for one that has\nno successor. 0 is no limit. The client need not have connected yet.",
		"heirmq dead-letters limit printer-1 3", "heirmq dead-letters limit printer-1 --clear")
}

// changeDeliveryLimit does what the arguments ask, and returns the limit that the client then has.
func changeDeliveryLimit(ctx context.Context, c *call, withdraw bool) (api.DeliveryLimit, error) {
	id := c.args[0]
	if len(c.args) > 1 {
		limit, err := strconv.Atoi(c.args[1])
		switch {
		case withdraw:
			return api.DeliveryLimit{}, errors.New("--clear takes no number")
		case err != nil:
			return api.DeliveryLimit{}, fmt.Errorf("%q is not a number of failures", c.args[1])
		}
		return c.broker.SetMaxDeliveries(ctx, id, limit)
	}
	limit, err := c.broker.MaxDeliveries(ctx, id)
	switch {
	case errors.Is(err, api.ErrNotFound):
		if withdraw {
			c.note("%s had no limit of its own, so nothing has changed.", shown(id))
		}
		return api.DeliveryLimit{}, nil
	case err == nil && withdraw:
		return api.DeliveryLimit{}, c.broker.ClearMaxDeliveries(ctx, id)
	}
	return limit, err
}
