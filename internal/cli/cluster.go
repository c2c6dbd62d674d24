package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

func clusterCommand(r *remote) *cobra.Command {
	return newGroup("cluster", "Show or rebalance the nodes, drain or remove one, or recover from the loss of most",
		explained(r.command("status", "List the nodes, and what each holds", showCluster),
			"BACKLOG counts the messages that other nodes hold for a node. BACKUPS are those\nthat have caught up, best first. The command fails if the node that is asked is out\nof touch with the cluster, as its list may be old."),
		drainCommand(r), rebalanceCommand(r), recoverCommand(r),
		explained(r.command("remove NODE", "Give up a node that is down for good", removeNode),
			"A node that has been drained or taken over just leaves the list; a takeover under way\nis given a few seconds to end. If no running node has a copy, its sessions and the\nmessages that wait for them are lost, and its clients can start anew on other nodes."),
	)
}

func showCluster(ctx context.Context, c *call) error {
	cluster, err := c.broker.Cluster(ctx)
	if err != nil {
		return err
	}
	err = report(c.output, cluster, func() { printCluster(c.output, cluster) })
	if err != nil || cluster.Problem == "" {
		return err
	}
	return errors.New("the list may be out of date, because the node that was asked is not ready: " + cluster.Problem)
}

func printCluster(out *output, cluster api.Cluster) {
	t := newTable(out)
	t.add("NODE", "STATE", "GROUP", "ADDRESS", "SESSIONS", "CONNECTIONS", "BACKLOG", "BACKUPS", "ROLE")
	var short []string
	for _, n := range cluster.Nodes {
		t.add(shown(n.Name), n.State, shown(n.Group), shown(n.Address),
			number(n.Sessions), number(n.Connections), number(n.Backlog), backupsOf(n), rolesOf(cluster, n))
		if n.ShortOfBackups() {
			short = append(short, n.Name)
		}
	}
	if t.end(); cluster.Name == "" {
		out.note("This broker runs alone.")
	}
	for _, takeover := range cluster.Takeovers {
		waiting := ""
		if len(takeover.WaitingFor) > 0 {
			waiting = "; it ends once these are up or removed: " + shownList(takeover.WaitingFor)
		}
		out.note("Node %s is taking over from %s, with %s left to move%s.", shown(takeover.Heir), shown(takeover.Node), counted(takeover.Sessions, "session"), waiting)
	}
	for _, notice := range cluster.Notices {
		if notice != cluster.Problem {
			out.note("Note: %s.", notice)
		}
	}
	if cluster.GroupProblem != "" {
		out.note("Node %s uses the cluster's Redis in place of its group's: %s", shown(cluster.Node), cluster.GroupProblem)
	}
	if len(short) > 0 {
		out.note("Too few backups: %s. Unless copies are still being made, add nodes or --backup-capacity, or lower --backups.", shownList(short))
	}
}

func backupsOf(node api.Node) string {
	switch {
	case node.Retired || node.VoteOnly:
		return ""
	case node.Mode == api.ModeLocal:
		return "(local)"
	case node.ShortOfBackups():
		return strings.TrimSpace(fmt.Sprintf("%s (%d of %d)", shownList(node.Backups), len(node.Backups), node.BackupsWanted))
	}
	return shownList(node.Backups)
}

func rolesOf(cluster api.Cluster, node api.Node) string {
	switch {
	case node.TakingOver:
		return "being taken over by " + shown(node.Heir)
	case node.Heir != "":
		return "taken over by " + shown(node.Heir)
	case node.Retired:
		return "drained"
	}
	var roles []string
	if node.Name == cluster.Coordinator {
		roles = append(roles, "coordinator")
	}
	if node.VoteOnly {
		roles = append(roles, "only votes")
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
