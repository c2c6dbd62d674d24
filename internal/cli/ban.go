package cli

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/access/admission"
)

func banCommand(r *remote) *cobra.Command {
	return newListingGroup("ban", "Keep out a user, a client id or an address",
		r.command("list", "List the bans in force", listBans),
		addBanCommand(r),
		r.command("rm ID", "Lift the ban that has this id in the list", removeBan),
	)
}

func addBanCommand(r *remote) *cobra.Command {
	var ban admission.Ban
	var duration time.Duration
	command := r.command("add", "Add a ban, and disconnect whom it matches", func(ctx context.Context, c *call) error {
		if ban.User+ban.ClientID+ban.Address == "" {
			return errors.New("say whom to ban, with --user, --client or --address")
		}
		if c.command.Flags().Changed("for") {
			if duration <= 0 {
				return errors.New("--for must be longer than zero; leave it out for a ban with no end")
			}
			ban.Until = time.Now().Add(duration)
		}
		added, err := c.broker.Ban(ctx, ban)
		if err != nil {
			return err
		}
		return report(c.output, added, func() {
			c.line("Banned %s until %s. To lift it: heirmq ban rm %s", banned(added), cmp.Or(moment(added.Until), "further notice"), shown(added.ID))
		})
	})
	command.Args = refuseArguments
	flags := command.Flags()
	flags.StringVar(&ban.User, "user", "", "ban this `USER`")
	r.clientFlag(command, &ban.ClientID, "client", "ban this `CLIENT` id")
	flags.StringVar(&ban.Address, "address", "", "ban this `ADDRESS`, or a network such as 192.0.2.0/24")
	flags.DurationVar(&duration, "for", 0, "lift the ban after this `TIME`, such as 30m or 48h")
	flags.StringVar(&ban.Reason, "reason", "", "`TEXT` to show in the list")
	return explained(command, "Give one of --user, --client and --address.", "heirmq ban add --client sensor-7 --for 1h --reason 'floods the broker'")
}

func banned(ban admission.Ban) string {
	switch {
	case ban.ClientID != "" && ban.User != "":
		return "client " + shown(ban.ClientID) + " of user " + shown(ban.User)
	case ban.ClientID != "":
		return "client " + shown(ban.ClientID)
	case ban.User != "":
		return "user " + shown(ban.User)
	}
	return "address " + shown(ban.Address)
}

func listBans(ctx context.Context, c *call) error {
	return listing[admission.Ban]{
		header: []string{"ID", "BANNED", "UNTIL", "AUTOMATIC", "REASON"},
		row: func(ban admission.Ban) []string {
			return []string{shown(ban.ID), banned(ban), moment(ban.Until), yesOrNo(ban.Automatic), shown(ban.Reason)}
		},
		empty: "No bans.",
	}.print(c.output, c.broker.Bans(ctx))
}

func removeBan(ctx context.Context, c *call) error {
	if err := c.broker.Unban(ctx, c.args[0]); err != nil {
		return err
	}
	return c.done("Lifted ban %s.", shown(c.args[0]))
}
