package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
)

func reloadCommand(r *remote) *cobra.Command {
	return explained(r.command("reload", "Have every node read its settings and its files again", reloadNodes),
		"It does what SIGHUP does, on every node. A node on which anything is wrong changes\nnothing. The command fails if that is so for any node, or if one does not answer.")
}

func reloadNodes(ctx context.Context, c *call) error {
	reload, err := c.broker.Reload(ctx)
	if err != nil {
		return err
	}
	err = report(c.output, reload, func() {
		t := newTable(c.output)
		t.add("NODE", "RESULT", "CAUSE")
		for _, n := range reload.Nodes {
			t.add(shown(n.Node), string(n.Result), plainLine(n.Cause))
		}
		t.end()
	})
	var failed []string
	for _, n := range reload.Nodes {
		if n.Failed() {
			failed = append(failed, n.Node)
		}
	}
	if err != nil || len(failed) == 0 {
		return err
	}
	return fmt.Errorf("not every node has reloaded: %s", shownList(failed))
}
