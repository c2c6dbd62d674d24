package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

func rebalanceCommand(r *remote) *cobra.Command {
	request := api.DefaultRebalance()
	command := r.command("rebalance", "Move connections gradually to the nodes that have too few", func(ctx context.Context, c *call) error {
		return rebalance(ctx, c, request)
	})
	flags := command.Flags()
	flags.IntVar(&request.Rate, "rate", request.Rate, "most connections closed in a second, over all nodes")
	flags.IntVar(&request.Tolerance, "tolerance", request.Tolerance, "`PERCENT` by which a node may stay off its share")
	flags.DurationVar((*time.Duration)(&request.Patience), "patience", time.Duration(request.Patience), "`TIME` without progress after which it gives up")
	flags.StringVar(&request.Group, "group", "", "`NAME` of the only group that takes part")
	flags.BoolVar(&request.Wills, "wills", false, "also move clients whose will is then published")
	flags.BoolVar(&request.Lossy, "lossy", false, "also move subscribers that miss messages while they reconnect")
	flags.BoolVar(&request.DryRun, "dry-run", false, "only say what it would do")
	return explained(command,
		"The nodes that have more than their share close connections, and the load balancer\ntakes those clients to other nodes. No client is moved twice. It runs only as long\nas the command does, so Ctrl-C stops it. With --json, each report is one line.",
		"heirmq cluster rebalance --rate 50")
}

func rebalance(ctx context.Context, c *call, request api.RebalanceRequest) error {
	ctx, stop := interruptible(ctx)
	defer stop()
	last, err := c.broker.Rebalance(ctx, request, func(progress api.Rebalance) error {
		return cmp.Or(report(c.output, progress, func() { printRebalance(c.output, request, progress) }), c.Flush())
	})
	closed := counted(last.Closed, "connection")
	switch {
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("the rebalance was interrupted, after closing at least %s", closed)
	case err != nil:
		return err
	case last.State == api.RebalanceFailed:
		return fmt.Errorf("the rebalance has stopped, after closing %s: %s", closed, last.Problem)
	case last.State == api.RebalanceStalled:
		return fmt.Errorf("the nodes are still uneven after closing %s, and have come no closer for %s; %s", closed, time.Duration(request.Patience), checkBalancer)
	case last.State == api.RebalanceExhausted:
		return fmt.Errorf("the nodes are still uneven after closing %s, and no more may be moved; %s", closed, cmp.Or(heldBack(last), lastResort(last)))
	}
	return nil
}

const checkBalancer = "check that clients reconnect, and that the load balancer knows every node and does not choose by hash"

func lastResort(last api.Rebalance) string {
	if last.Closed > 0 {
		return checkBalancer
	}
	return "the rest are web clients, local ones, or successors at work"
}

// heldBack says which flags would let the nodes that are over their share move more.
func heldBack(progress api.Rebalance) string {
	wills, lossy := 0, 0
	for _, node := range progress.Nodes {
		if node.Connections-node.Movable > progress.Share {
			wills, lossy = wills+node.Wills, lossy+node.Lossy
		}
	}
	var said []string
	if wills > 0 {
		said = append(said, fmt.Sprintf("--wills adds %s whose will would be published", counted(wills, "client")))
	}
	if lossy > 0 {
		said = append(said, fmt.Sprintf("--lossy adds %s that may miss messages", counted(lossy, "client")))
	}
	return strings.Join(said, ", and ")
}

func printRebalance(out *output, request api.RebalanceRequest, progress api.Rebalance) {
	switch progress.State {
	case api.RebalancePlanned:
		printRebalancePlan(out, request, progress)
	case api.RebalanceBalanced:
		out.line("Balanced, after closing %s: %s.", counted(progress.Closed, "connection"), spread(progress))
	default:
		out.line("%d closed, about %d to go: %s", progress.Closed, progress.Remaining, spread(progress))
	}
}

func printRebalancePlan(out *output, request api.RebalanceRequest, plan api.Rebalance) {
	t := newTable(out)
	t.add("NODE", "CONNECTIONS", "MOVABLE")
	for _, node := range plan.Nodes {
		t.add(shown(node.Name), strconv.Itoa(node.Connections), strconv.Itoa(node.Movable))
	}
	t.end()
	if plan.Remaining == 0 {
		out.line("A node's share is %d. There is nothing to move.", plan.Share)
	} else {
		out.line("A node's share is %d. Moving %s at %d a second takes about %s.", plan.Share, counted(plan.Remaining, "connection"),
			request.Rate, time.Duration((plan.Remaining-1)/max(request.Rate, 1)+1)*time.Second)
	}
	if more := heldBack(plan); more != "" {
		out.note("Too few are movable: %s.", more)
	}
	if request.DryRun {
		out.note("Nothing has been changed.")
	}
}

func spread(progress api.Rebalance) string {
	var parts []string
	for _, node := range progress.Nodes {
		parts = append(parts, fmt.Sprintf("%s %d", shownItem(node.Name), node.Connections))
	}
	return strings.Join(parts, ", ")
}
