package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker/tag"
)

func balanceCommand(r *remote) *cobra.Command {
	var request api.TagBalance
	command := r.command("balance WORKER...", "Spread a key's values over workers by measured traffic", func(ctx context.Context, c *call) error {
		if request.Key == "" {
			return errors.New("name the key whose values to spread, with --key")
		}
		request.Workers = c.args
		plan, err := c.broker.BalanceTags(ctx, request)
		if err != nil {
			return err
		}
		return report(c.output, plan, func() { printPlan(c.output, plan, request.DryRun) })
	})
	command.Flags().StringVar(&request.Key, "key", "", "the `KEY` whose values to spread")
	command.Flags().BoolVar(&request.DryRun, "dry-run", false, "show the plan, and change nothing")
	return explained(command, "It moves as few values as it can, all at one instant. Until there is traffic to\nmeasure, it counts publishers.",
		"heirmq tags balance --key region w1 w2 w3 --dry-run")
}

func printPlan(out *output, plan tag.Plan, dryRun bool) {
	if len(plan.Moves) > 0 {
		moves := newTable(out)
		moves.add("VALUE", "FROM", "TO")
		for _, move := range plan.Moves {
			moves.add(shown(move.Value), shown(move.From), shown(move.To))
		}
		moves.end()
		out.line("")
	}
	shares := newTable(out)
	shares.add("WORKER", "LOAD BEFORE", "LOAD AFTER", "VALUES")
	for _, share := range plan.Workers {
		shares.add(shown(share.ID), fmt.Sprintf("%.1f%%", 100*share.Before), fmt.Sprintf("%.1f%%", 100*share.After), shownList(share.Values))
	}
	shares.end()
	out.line("")
	switch {
	case len(plan.Moves) == 0:
		out.line("Nothing needs to move.")
	case dryRun:
		out.line("This would move %s. Nothing has changed.", counted(len(plan.Moves), "value"))
	default:
		out.line("Moved %s.", counted(len(plan.Moves), "value"))
	}
	if len(plan.Others) > 0 {
		out.line("Not named, so they keep their values and may get the same messages: %s.", shownList(plan.Others))
	}
}

func listGaps(ctx context.Context, c *call) error {
	return listing[api.Gap]{
		header: []string{"PUBLISHER", "MESSAGES", "LAST AT", "LAST TOPIC", "TAGS"},
		row: func(gap api.Gap) []string {
			return []string{shown(gap.Client), number(gap.Messages), moment(gap.Last), shown(gap.Topic), shownTags(gap.Tags)}
		},
		empty: "No publisher is known whose messages reach no worker.",
	}.print(c.output, c.broker.Gaps(ctx))
}
