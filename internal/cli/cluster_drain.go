package cli

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

// drainInterval is long, since a node asks all the others for each answer.
const drainInterval = 200 * time.Millisecond

func drainCommand(r *remote) *cobra.Command {
	var noWait bool
	command := r.command("drain NODE", "Move a node's sessions to the others, and take it out of the cluster", func(ctx context.Context, c *call) error {
		name := c.args[0]
		if err := c.broker.DrainNode(ctx, name); err != nil {
			return err
		}
		if noWait {
			return c.done("Node %s is being drained; heirmq cluster status shows how far.", shown(name))
		}
		return awaitDrain(ctx, c, name, r.timeout)
	})
	command.Flags().BoolVar(&noWait, "no-wait", false, "return once the drain has begun")
	return explained(command,
		"The node closes its connections, and its clients resume on other nodes. The command\nwaits, for up to --timeout, until the node holds nothing and can be stopped. The drain\ngoes on if the command is interrupted, and the command can be run again.",
		"heirmq cluster drain b --timeout 10m")
}

func awaitDrain(ctx context.Context, c *call, name string, patience time.Duration) error {
	for until := time.Now().Add(patience); ; {
		cluster, err := c.broker.Cluster(ctx)
		if err != nil {
			return fmt.Errorf("the drain of node %s has begun, but cannot be followed: %w", shown(name), err)
		}
		at := slices.IndexFunc(cluster.Nodes, func(node api.Node) bool { return node.Name == name })
		if at < 0 {
			return fmt.Errorf("node %s has been removed meanwhile, so it is not known whether the drain had ended", shown(name))
		}
		switch node := cluster.Nodes[at]; {
		case node.Retired && node.Heir != "":
			return c.done("Node %s holds nothing: it went down, and node %s took over.", shown(name), shown(node.Heir))
		case node.Retired:
			return c.done("Drained node %s. It can be stopped.", shown(name))
		case node.State == api.NodeUp || node.State == api.NodeJoining:
			return fmt.Errorf("node %s has started again, and is not being drained; run the command again to drain it", shown(name))
		case node.State == api.NodeDown && !node.TakingOver && len(node.Backups) == 0 && name != cluster.Node:
			return fmt.Errorf("node %s went down before it was drained; start it, and run the command again", shown(name))
		case time.Now().After(until):
			return fmt.Errorf("node %s is still %s after %s, with %s%s; the drain goes on, and --timeout waits longer",
				shown(name), node.State, patience, counted(node.Sessions, "session"), obstacles(cluster, name))
		}
		select {
		case <-time.After(drainInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// obstacles says what may keep a node's drain from ending.
func obstacles(cluster api.Cluster, drained string) string {
	if cluster.Problem != "" && cluster.Node != drained {
		return " (" + cluster.Problem + ")"
	}
	var absent []string
	for _, node := range cluster.Nodes {
		if node.Name != drained && !node.Retired && !node.TakingOver && (node.State == api.NodeDown || node.State == api.NodeJoining) {
			absent = append(absent, node.Name)
		}
	}
	if len(absent) == 0 {
		return ""
	}
	return ", and ends once these are up or removed: " + shownList(absent)
}
