package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/api"
)

func rolesCommand(r *remote) *cobra.Command {
	return newListingGroup("roles", "Say which topics accounts may read and write",
		listRolesCommand(r),
		r.command("show ROLE", "Show a role's rules", showRole),
		setRoleCommand(r),
		r.command("rm ROLE", "Delete a role that no account has", removeRole),
	)
}

func listRolesCommand(r *remote) *cobra.Command {
	var search string
	command := r.command("list", "List the roles", func(ctx context.Context, c *call) error {
		if err := refuseEmptyFlags(c, "search"); err != nil {
			return err
		}
		return listing[api.Role]{
			header: []string{"ROLE", "RULES", "ACCOUNTS"},
			row: func(role api.Role) []string {
				return []string{shown(role.Name), number(len(role.Rules)), number(role.Accounts)}
			},
			empty: "No roles.",
		}.print(c.output, c.broker.Roles(ctx, search))
	})
	command.Flags().StringVar(&search, "search", "", "only those whose names hold this `TEXT`")
	return command
}

func showRole(ctx context.Context, c *call) error {
	role, err := c.broker.Role(ctx, c.args[0])
	if err != nil {
		return err
	}
	return report(c.output, role, func() {
		t := newTable(c.output)
		t.add("Role", shown(role.Name))
		t.add("Accounts", number(role.Accounts))
		t.end()
		printRules(c.output, role)
	})
}

// printRules adds a table of the roles' rules, if they have any.
func printRules(out *output, roles ...api.Role) {
	if !slices.ContainsFunc(roles, func(role api.Role) bool { return len(role.Rules) > 0 }) {
		return
	}
	out.line("")
	t := newTable(out)
	t.add("ROLE", "RULE", "TOPIC")
	for _, role := range roles {
		for _, rule := range role.Rules {
			effect := "allow " + string(rule.Allow)
			if rule.Deny != "" {
				effect = "deny " + string(rule.Deny)
			}
			t.add(shown(role.Name), effect, shown(rule.Topic))
		}
	}
	t.end()
}

// A ruleFlag adds a rule of one kind each time it is given, so the rules keep the
// order of the command line.
type ruleFlag struct {
	kind  account.Rule
	rules *[]account.Rule
}

func (f ruleFlag) String() string { return "" }
func (f ruleFlag) Type() string   { return "filter" }

func (f ruleFlag) Set(filter string) error {
	// As a denial, such a filter would deny nothing. Windows's cmd leaves single quotes in.
	if len(filter) > 1 && strings.Trim(filter[:1]+filter[len(filter)-1:], `'"`) == "" {
		return errors.New("the quotes would be part of the filter; use the kind that your shell removes")
	}
	rule := f.kind
	rule.Topic = filter
	*f.rules = append(*f.rules, rule)
	return rule.Check()
}

func setRoleCommand(r *remote) *cobra.Command {
	var rules []account.Rule
	command := r.command("set ROLE", "Make a role, or replace all its rules", func(ctx context.Context, c *call) error {
		if len(rules) == 0 {
			return errors.New("give its rules, with --read, --write, --readwrite, --deny, --deny-read or --deny-write")
		}
		role, err := c.broker.PutRole(ctx, c.args[0], rules)
		if err != nil {
			return err
		}
		return report(c.output, role, func() {
			c.line("Set the role %s, with %s, for %s.", shown(role.Name), counted(len(role.Rules), "rule"), counted(role.Accounts, "account"))
		})
	})
	flag := func(name string, kind account.Rule, what string) {
		command.Flags().Var(ruleFlag{kind, &rules}, name, fmt.Sprintf("%s the topics of this `FILTER`", what))
	}
	flag("read", account.Rule{Allow: account.Read}, "allow reading")
	flag("write", account.Rule{Allow: account.Write}, "allow writing")
	flag("readwrite", account.Rule{Allow: account.ReadWrite}, "allow reading and writing")
	flag("deny", account.Rule{Deny: account.ReadWrite}, "deny reading and writing")
	flag("deny-read", account.Rule{Deny: account.Read}, "deny reading")
	flag("deny-write", account.Rule{Deny: account.Write}, "deny writing")
	return explained(command, "Each flag adds one rule, and may be repeated. In a filter %u is the user and %c the\nclient id. A denial wins over every grant, those of an account's other roles too.",
		"heirmq roles set plant --readwrite 'plant/%u/#' --read 'news/#' --deny-read 'plant/+/secret'")
}

func removeRole(ctx context.Context, c *call) error {
	if err := c.broker.RemoveRole(ctx, c.args[0]); err != nil {
		return err
	}
	return c.done("Removed the role %s.", shown(c.args[0]))
}
