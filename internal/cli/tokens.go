package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/access/tokens"
	"github.com/heirmq/heirmq/internal/api"
)

func tokensCommand(r *remote) *cobra.Command {
	return newListingGroup("tokens", "Give operators and monitors tokens of their own, each with a role",
		r.command("list", "List the tokens, without their secrets", listTokens),
		addTokenCommand(r),
		r.command("rm NAME", "End a token, with its watches, traces and backups", removeToken),
	)
}

func addTokenCommand(r *remote) *cobra.Command {
	var role string
	var duration time.Duration
	command := r.command("add NAME", "Make a token, and print its secret", func(ctx context.Context, c *call) error {
		if role == "" {
			return fmt.Errorf("say what the token may do, with --role and one of %q", tokens.Roles())
		}
		settings := api.TokenSettings{Name: c.args[0], Role: tokens.Role(role)}
		if c.command.Flags().Changed("for") {
			if duration <= 0 {
				return errors.New("--for must be longer than zero; leave it out for a token with no end")
			}
			settings.Expires = time.Now().Add(duration)
		}
		token, err := c.broker.AddToken(ctx, settings)
		if err != nil {
			return err
		}
		return report(c.output, token, func() {
			// Only the secret goes to standard output, so that it can be sent to a file.
			c.line("%s", token.Secret)
			c.note("That is the token %s, with the role %s, until %s. It is shown only now.",
				shown(token.Name), shown(string(token.Role)), cmp.Or(moment(token.Expires), "further notice"))
			if token.Notice != "" {
				c.note("Note that %s.", token.Notice)
			}
		})
	})
	command.Flags().StringVar(&role, "role", "", "its `ROLE`: metrics, viewer, operator or admin")
	command.Flags().DurationVar(&duration, "for", 0, "end the token after this `TIME`, such as 8h or 2160h")
	return explained(command, "To rotate a token, add one under a new name, hand that out, and then remove the old one.",
		"heirmq tokens add prometheus --role metrics > prometheus-token")
}

func listTokens(ctx context.Context, c *call) error {
	return listing[api.Token]{
		header: []string{"NAME", "ROLE", "CREATED", "EXPIRES"},
		row: func(token api.Token) []string {
			expires := moment(token.Expires)
			if token.Expired {
				expires += " (expired)"
			}
			return []string{shown(token.Name), shown(string(token.Role)), moment(token.Created), expires}
		},
		empty: "No named tokens.",
	}.print(c.output, c.broker.Tokens(ctx))
}

func removeToken(ctx context.Context, c *call) error {
	if err := c.broker.RemoveToken(ctx, c.args[0]); err != nil {
		return err
	}
	return c.done("Removed token %s.", shown(c.args[0]))
}
