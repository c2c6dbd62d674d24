package cli

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

func recoverCommand(r *remote) *cobra.Command {
	var yes bool
	command := r.command("recover", "Make the running nodes the cluster, after a majority is gone for good", func(ctx context.Context, c *call) error {
		recovery, err := c.broker.RecoverCluster(ctx, yes)
		if err != nil {
			return err
		}
		return report(c.output, recovery, func() { printRecovery(c.output, recovery) })
	})
	command.Flags().BoolVar(&yes, "yes", false, "do it, and not only say what would come of it")
	return explained(command,
		"First start every node that still has its folder. The running nodes go on from the best\ncopies that they have, and the others cannot rejoin with their old state. Without --yes\nnothing is changed.",
		"heirmq cluster recover --yes")
}

func printRecovery(out *output, recovery api.Recovery) {
	t := newTable(out)
	for _, row := range []struct {
		label string
		nodes []string
	}{
		{"Nodes that go on:", recovery.Survivors},
		{"Nodes given up:", recovery.GivenUp},
		{"Latest messages may be lost of:", recovery.Behind},
		{"All sessions are lost of:", recovery.Lost},
	} {
		if len(row.nodes) > 0 {
			t.add(row.label, shownList(row.nodes))
		}
	}
	t.end()
	if slices.ContainsFunc(recovery.GivenUp, func(name string) bool { return slices.Contains(recovery.Survivors, name) }) {
		out.note("A node that is in both lists is running on a new folder, and its old folder is given up.")
	}
	if recovery.Done {
		out.note("The recovery has begun; heirmq cluster status shows how far it is.")
	} else {
		out.note("Nothing has been changed. If what would be given up is gone for good, run this again with --yes.")
	}
}
