package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

func clusterCommand(r *remote) *cobra.Command {
	return newGroup("cluster", "Show the cluster's nodes, and remove one that is gone",
		explained(r.command("status", "List the nodes, and what each holds", showCluster),
			"BACKLOG counts the messages that other nodes hold for a node. The command fails\nif the node that is asked is out of touch with the cluster, as its list may be old."),
		explained(r.command("remove NODE", "Give up a node that is down for good", removeNode),
			"Its sessions, and the messages that wait for them, are lost. Its clients can then\nconnect to other nodes, and start anew."),
	)
}

func showCluster(ctx context.Context, c *call) error {
	cluster, err := c.broker.Cluster(ctx)
	if err != nil {
		return err
	}
	err = report(c.output, cluster, func() {
		t := newTable(c.output)
		t.add("NODE", "STATE", "GROUP", "ADDRESS", "SESSIONS", "CONNECTIONS", "BACKLOG", "ROLE")
		for _, n := range cluster.Nodes {
			t.add(shown(n.Name), n.State, shown(n.Group), shown(n.Address), number(n.Sessions), number(n.Connections), number(n.Backlog), rolesOf(cluster, n))
		}
		if t.end(); cluster.Name == "" {
			c.note("This broker runs alone.")
		}
	})
	if err != nil || cluster.Problem == "" {
		return err
	}
	return errors.New("the list may be out of date, because the node that was asked is not ready: " + cluster.Problem)
}

func rolesOf(cluster api.Cluster, node api.Node) string {
	var roles []string
	if node.Name == cluster.Coordinator {
		roles = append(roles, "coordinator")
	}
	for _, group := range cluster.Groups {
		if group.Representative == node.Name {
			roles = append(roles, "representative")
		}
	}
	return strings.Join(roles, ", ")
}

func removeNode(ctx context.Context, c *call) error {
	if err := c.broker.RemoveNode(ctx, c.args[0]); err != nil {
		return err
	}
	return c.done("Removed node %s.", shown(c.args[0]))
}
