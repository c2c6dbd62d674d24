package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

// namedClients is how many of a user's clients the list of users names.
const namedClients = 5

func usersCommand(r *remote) *cobra.Command {
	return newListingGroup("users", "Show who is connected under which user name",
		r.command("list", "List the users that have connections", listUsers),
		r.command("show USER", "List a user's connections", showUser),
	)
}

func listUsers(ctx context.Context, c *call) error {
	return listing[api.User]{
		header: []string{"USER", "CONNECTIONS", "CLIENTS"},
		row: func(user api.User) []string {
			var ids []string
			for _, connection := range user.Connections[:min(len(user.Connections), namedClients)] {
				ids = append(ids, connection.Client)
			}
			clients := shownList(ids)
			if more := user.Count - len(ids); more > 0 {
				clients += " and " + number(more) + " more"
			}
			return []string{shown(user.Name), number(user.Count), clients}
		},
		empty: "No client is connected under a user name.",
	}.print(c.output, c.broker.Users(ctx))
}

func showUser(ctx context.Context, c *call) error {
	user, err := c.broker.User(ctx, c.args[0])
	if err != nil {
		return err
	}
	return report(c.output, user, func() {
		t := newTable(c.output)
		t.add("CLIENT", "NODE", "ADDRESS")
		for _, connection := range user.Connections {
			t.add(shown(connection.Client), shown(connection.Node), shown(connection.Address))
		}
		t.end()
		if more := user.Count - len(user.Connections); more > 0 {
			c.note("There are %s more; heirmq clients --online --user lists them all.", number(more))
		}
	})
}
