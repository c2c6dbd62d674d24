package cli

import (
	"context"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
)

func accountsCommand(r *remote) *cobra.Command {
	return newListingGroup("accounts", "Manage the users that the broker keeps",
		listAccountsCommand(r),
		r.command("show USER", "Show an account, and the rules of its roles", showAccount),
		addAccountCommand(r),
		setAccountCommand(r),
		accountPasswordCommand(r),
		r.command("enable USER", "Let a disabled account log in again", switchAccount(false, "Enabled %s.")),
		r.command("disable USER", "Keep an account out, and disconnect its clients", switchAccount(true, "Disabled %s.")),
		r.command("rm USER", "Delete an account, and disconnect its clients", removeAccount),
		importAccountsCommand(r),
	)
}

func listAccountsCommand(r *remote) *cobra.Command {
	var query api.AccountQuery
	command := r.command("list", "List the accounts", func(ctx context.Context, c *call) error {
		if err := refuseEmptyFlags(c, "search", "role"); err != nil {
			return err
		}
		return listing[api.Account]{
			header: []string{"USER", "STATE", "PASSWORD", "CLIENT", "ROLES"},
			row: func(a api.Account) []string {
				return []string{shown(a.Name), accountState(a), yesOrNo(a.HasPassword), shown(a.ClientID), shownList(a.Roles)}
			},
			empty: "No accounts.",
		}.print(c.output, c.broker.Accounts(ctx, query))
	})
	command.Flags().StringVar(&query.Search, "search", "", "only those whose names hold this `TEXT`")
	command.Flags().StringVar(&query.Role, "role", "", "only those that have this `ROLE`")
	return command
}

func accountState(a api.Account) string {
	if a.Disabled {
		return "disabled"
	}
	return "enabled"
}

func showAccount(ctx context.Context, c *call) error {
	a, err := c.broker.Account(ctx, c.args[0])
	if err != nil {
		return err
	}
	var roles []api.Role
	for i := 0; i < len(a.Roles) && !c.asJSON; i++ {
		role, err := c.broker.Role(ctx, a.Roles[i])
		if err != nil {
			return err
		}
		roles = append(roles, role)
	}
	return report(c.output, a, func() {
		t := newTable(c.output)
		t.add("User", shown(a.Name))
		t.add("State", accountState(a))
		t.add("Password", yesOrNo(a.HasPassword))
		t.add("Only client id", shown(a.ClientID))
		t.add("Roles", shownList(a.Roles))
		t.end()
		printRules(c.output, roles...)
	})
}

// accountFlags are those that add and set share.
type accountFlags struct {
	roles    []string
	clientID string
}

func (f *accountFlags) addTo(r *remote, command *cobra.Command) {
	command.Flags().StringArrayVar(&f.roles, "roles", nil, "its `ROLES`, separated by commas")
	r.clientFlag(command, &f.clientID, "client", "the only `CLIENT` id under which it may connect")
}

// change holds only what the command line gives.
func (f *accountFlags) change(c *call) (change api.AccountChange, _ error) {
	if err := refuseEmptyFlags(c, "roles", "client"); err != nil {
		return change, err
	}
	var roles []string
	for _, list := range f.roles {
		names, err := splitList(list)
		if err != nil {
			return change, fmt.Errorf("--roles: %w", err)
		}
		roles, change.Roles = append(roles, names...), &roles
	}
	if f.clientID != "" {
		change.ClientID = &f.clientID
	}
	return change, nil
}

func addAccountCommand(r *remote) *cobra.Command {
	var flags accountFlags
	var noPassword, disabled bool
	command := r.command("add USER", "Make an account", func(ctx context.Context, c *call) error {
		change, err := flags.change(c)
		if err != nil {
			return err
		}
		change.Disabled = &disabled
		// A PUT would replace an account without a word.
		if _, err := c.broker.Account(ctx, c.args[0]); err == nil {
			return fmt.Errorf("%s has an account already; change it with heirmq accounts set or passwd", shown(c.args[0]))
		} else if !errors.Is(err, api.ErrNotFound) {
			return err
		}
		if !noPassword {
			if change.Password, err = readAccountPassword(c); err != nil {
				return err
			}
		}
		added, err := c.broker.PutAccount(ctx, c.args[0], change)
		if err != nil {
			return err
		}
		return report(c.output, added, func() { c.line("Added %s, %s.", shown(added.Name), withRoles(added)) })
	})
	refusePasswordArgument(command, 1)
	flags.addTo(r, command)
	command.Flags().BoolVar(&noPassword, "no-password", false, "give it none, for a user whom a certificate, a JWT, the file or the hook proves")
	command.Flags().BoolVar(&disabled, "disabled", false, "keep it out until it is enabled")
	return explained(command, passwordSource,
		"heirmq accounts add ann --roles reader,plant", "heirmq accounts add pump --roles device < secret.txt", "heirmq accounts add plc-7 --roles device --no-password")
}

func withRoles(a api.Account) string {
	switch len(a.Roles) {
	case 0:
		return "with no role, so it may neither read nor write"
	case 1:
		return "with the role " + shownList(a.Roles)
	}
	return "with the roles " + shownList(a.Roles)
}

func setAccountCommand(r *remote) *cobra.Command {
	var flags accountFlags
	var noRoles, anyClient bool
	command := r.command("set USER", "Change an account's roles, or its client id", func(ctx context.Context, c *call) error {
		change, err := flags.change(c)
		switch {
		case err != nil:
			return err
		case noRoles && change.Roles != nil:
			return errors.New("give --roles or --no-roles, not both")
		case anyClient && change.ClientID != nil:
			return errors.New("give --client or --any-client, not both")
		}
		if noRoles {
			change.Roles = &[]string{}
		}
		if anyClient {
			change.ClientID = new("")
		}
		if change.Roles == nil && change.ClientID == nil {
			return errors.New("say what to change, with --roles, --no-roles, --client or --any-client")
		}
		changed, err := c.broker.PatchAccount(ctx, c.args[0], change)
		if err != nil {
			return err
		}
		return report(c.output, changed, func() {
			c.line("Set %s, %s.", shown(changed.Name), withRoles(changed))
			if changed.ClientID != "" {
				c.line("It may connect only as %s.", shown(changed.ClientID))
			}
		})
	})
	flags.addTo(r, command)
	command.Flags().BoolVar(&noRoles, "no-roles", false, "take all its roles away")
	command.Flags().BoolVar(&anyClient, "any-client", false, "let it connect under any client id")
	return explained(command, "--roles replaces the list. What no flag names stays as it is.", "heirmq accounts set ann --roles reader")
}

func accountPasswordCommand(r *remote) *cobra.Command {
	var remove bool
	command := r.command("passwd USER", "Set or remove an account's password", func(ctx context.Context, c *call) error {
		change, done := api.AccountChange{PasswordHash: new("")}, "Removed the password of %s."
		if !remove {
			// So that nobody types a password twice for a name that is wrong.
			if _, err := c.broker.Account(ctx, c.args[0]); err != nil {
				return err
			}
			password, err := readAccountPassword(c)
			if err != nil {
				return err
			}
			change, done = api.AccountChange{Password: password}, "Set the password of %s."
		}
		return patchAccount(ctx, c, change, done)
	})
	refusePasswordArgument(command, 1)
	command.Flags().BoolVarP(&remove, "delete", "D", false, "remove the password, and keep the account")
	return explained(command, passwordSource+"\nClients that logged in with the old one are disconnected.", "heirmq accounts passwd ann", "heirmq accounts passwd pump < secret.txt")
}

func readAccountPassword(c *call) (*string, error) {
	password, err := readPassword(c.command.InOrStdin(), c.stderr, c.args[0])
	if err == nil && !utf8.ValidString(password) { // JSON would replace the other bytes
		err = errors.New("the password is not UTF-8; save it as UTF-8, or set it with heirmq passwd and import that file")
	}
	return &password, err
}

func switchAccount(disabled bool, done string) func(context.Context, *call) error {
	return func(ctx context.Context, c *call) error {
		return patchAccount(ctx, c, api.AccountChange{Disabled: &disabled}, done)
	}
}

func patchAccount(ctx context.Context, c *call, change api.AccountChange, done string) error {
	changed, err := c.broker.PatchAccount(ctx, c.args[0], change)
	if err != nil {
		return err
	}
	return report(c.output, changed, func() { c.line(done, shown(changed.Name)) })
}

func removeAccount(ctx context.Context, c *call) error {
	if err := c.broker.RemoveAccount(ctx, c.args[0]); err != nil {
		return err
	}
	return c.done("Removed the account of %s.", shown(c.args[0]))
}
