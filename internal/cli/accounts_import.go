package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/cli/accountimport"
)

// maxNamedConflicts is how many names an error lists.
const maxNamedConflicts = 5

// importedAccounts is the result of an import.
type importedAccounts struct {
	Accounts importCounts         `json:"accounts"`
	Roles    importCounts         `json:"roles"`
	Notes    []accountimport.Note `json:"notes"`
	DryRun   bool                 `json:"dry_run"`
}

type importCounts struct {
	Added    int `json:"added"`
	Replaced int `json:"replaced"`
	// Kept were at the broker already.
	Kept int `json:"kept"`
}

func importAccountsCommand(r *remote) *cobra.Command {
	var files accountimport.Files
	var replace, dryRun bool
	var rolePrefix string
	command := r.command("import", "Make accounts and roles from Mosquitto's files, and list what would differ", func(ctx context.Context, c *call) error {
		if err := refuseEmptyFlags(c, "password-file", "acl-file", "dynamic-security"); err != nil {
			return err
		}
		converted, err := accountimport.Convert(files)
		if err != nil {
			return fmt.Errorf("%w (nothing was imported)", err)
		}
		converted.PrefixRoles(rolePrefix)
		plan, err := converted.Compare(c.broker.Roles(ctx, ""), c.broker.Accounts(ctx, api.AccountQuery{}))
		if err != nil {
			return err
		}
		if len(plan.Shared) > 0 {
			return fmt.Errorf("accounts that are not in these files have the role %s, whose rules would change, so nothing was imported; "+
				"keep the new roles apart with --role-prefix, or take the role from those accounts", shown(plan.Shared[0]))
		}
		result := importedAccounts{
			Accounts: importCounts{Added: len(plan.Accounts.New), Kept: len(plan.Accounts.Same)},
			Roles:    importCounts{Added: len(plan.Roles.New), Replaced: len(plan.Roles.Different), Kept: len(plan.Roles.Same)},
			Notes:    converted.Notes, DryRun: dryRun,
		}
		if replace {
			result.Accounts.Replaced, result.Accounts.Kept = len(plan.Accounts.Different)+len(plan.Accounts.Same), 0
		} else if err := refuseConflicts(plan); err != nil {
			return err
		}
		if !dryRun {
			if err := sendAccounts(ctx, c, plan, replace); err != nil {
				return err
			}
		}
		return report(c.output, result, func() { result.print(c.output) })
	})
	command.Args = refuseArguments
	flags := command.Flags()
	flags.StringVar(&files.Passwords, "password-file", "", "Mosquitto's password `FILE`")
	flags.StringVar(&files.ACL, "acl-file", "", "Mosquitto's ACL `FILE`; without it, the users may do everything")
	flags.StringVar(&files.DynamicSecurity, "dynamic-security", "", "the JSON `FILE` of the dynamic security plugin")
	flags.StringVar(&rolePrefix, "role-prefix", "", "`TEXT` before the name of each role, for a second listener's files")
	flags.BoolVar(&replace, "replace", false, "overwrite the accounts and roles that have the same names, passwords included")
	flags.BoolVar(&dryRun, "dry-run", false, "report, and change nothing")
	return explained(command, "Passwords stay as they are. Where roles cannot say what the files do, they allow less,\nand the report names the rule.",
		"heirmq accounts import --password-file passwords --acl-file acl --dry-run", "heirmq accounts import --dynamic-security dynamic-security.json")
}

func refuseConflicts(plan accountimport.Plan) error {
	var conflicts []string
	add := func(noun string, names []string) {
		if len(names) == 0 {
			return
		}
		listed := shownList(names[:min(len(names), maxNamedConflicts)])
		if len(names) > maxNamedConflicts {
			listed += ",..."
		}
		conflicts = append(conflicts, fmt.Sprintf("%s (%s)", counted(len(names), noun), listed))
	}
	add("role", plan.Roles.Different)
	add("account", plan.Accounts.Different)
	if len(conflicts) == 0 {
		return nil
	}
	return fmt.Errorf("the broker has %s with other settings than the files give, so nothing was imported; --replace overwrites them", strings.Join(conflicts, " and "))
}

func sendAccounts(ctx context.Context, c *call, plan accountimport.Plan, replace bool) error {
	roles, accounts, lastNote := 0, 0, time.Now()
	sent := func() string { return counted(roles, "role") + " and " + counted(accounts, "account") }
	for batch := range plan.Batches(replace) {
		if err := c.broker.PutAccounts(ctx, batch); err != nil && roles+accounts > 0 {
			return fmt.Errorf("%w (after %s were imported; run the command again for the rest)", err, sent())
		} else if err != nil {
			return err
		}
		roles, accounts = roles+len(batch.Roles), accounts+len(batch.Accounts)
		if time.Since(lastNote) >= progressInterval {
			c.note("Imported %s...", sent())
			lastNote = time.Now()
		}
	}
	return nil
}

func (i importedAccounts) print(out *output) {
	added, replaced := "Added", "Replaced"
	if i.DryRun {
		added, replaced = "Would add", "Would replace"
	}
	out.line("%s %s and %s.", added, counted(i.Accounts.Added, "account"), counted(i.Roles.Added, "role"))
	if i.Accounts.Replaced+i.Roles.Replaced > 0 {
		out.line("%s %s and %s.", replaced, counted(i.Accounts.Replaced, "account"), counted(i.Roles.Replaced, "role"))
	}
	if i.Accounts.Kept > 0 {
		out.line("The broker already has %s with the same roles. Their passwords cannot be compared, and stay as they are; --replace takes those of the files.", counted(i.Accounts.Kept, "account"))
	}
	var kind accountimport.Kind
	for _, note := range i.Notes {
		if note.Kind != kind {
			kind = note.Kind
			out.line("")
			out.line("%s:", kind.Heading())
		}
		out.line("  %s", note)
	}
}
