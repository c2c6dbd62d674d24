package cli

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// newCommand makes a command whose usage line is also the rule for its
// arguments: NAME is required, [NAME] is optional, and ... allows more.
func newCommand(usage, summary string) *cobra.Command {
	command := &cobra.Command{Use: usage, Short: summary, ValidArgsFunction: cobra.NoFileCompletions}
	names := strings.Fields(usage)[1:]
	command.Args = func(command *cobra.Command, args []string) error {
		var fault string
		switch empty := slices.Index(args, ""); {
		case len(args) > len(names) && !strings.Contains(usage, "..."):
			fault = fmt.Sprintf("unexpected argument %q", args[len(names)])
		case empty >= 0:
			fault = strings.Trim(names[min(empty, len(names)-1)], "[].") + " is empty"
		case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
			fault = strings.Trim(names[len(args)], ".") + " is missing"
		default:
			return nil
		}
		return fmt.Errorf("%s; usage: %s", fault, command.UseLine())
	}
	return command
}

// newGroup makes a command that holds others, and alone prints its help.
func newGroup(name, summary string, members ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{
		Use:   name,
		Short: summary,
		// Cobra's own answer to an unknown command runs to several lines.
		Args:                       refuseUnknownCommand,
		RunE:                       func(group *cobra.Command, _ []string) error { return group.Help() },
		SuggestionsMinimumDistance: 2,
	}
	group.AddCommand(members...)
	return group
}

// newListingGroup makes a group that alone does what its member list does.
func newListingGroup(name, summary string, list *cobra.Command, others ...*cobra.Command) *cobra.Command {
	group := newGroup(name, summary, append([]*cobra.Command{list}, others...)...)
	list.Aliases = []string{"ls"}
	group.RunE = list.RunE
	group.Flags().AddFlagSet(list.Flags())
	return group
}

func refuseUnknownCommand(group *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	// Any word of two letters is within two edits of rm.
	near := slices.DeleteFunc(group.SuggestionsFor(args[0]), func(name string) bool { return !strings.ContainsAny(name, strings.ToLower(args[0])) })
	if len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
	}
	if !group.HasParent() {
		return fmt.Errorf("unknown command %q; see %s --help", args[0], group.CommandPath())
	}
	var names []string
	for _, member := range group.Commands() {
		names = append(names, member.Name())
	}
	return fmt.Errorf("unknown command %q; %s has %s", args[0], group.CommandPath(), strings.Join(names, ", "))
}

// splitList reads names that are separated by commas, and quoted as in CSV.
func splitList(list string) ([]string, error) {
	reader := csv.NewReader(strings.NewReader(list))
	reader.TrimLeadingSpace = true
	rows, err := reader.ReadAll()
	if err != nil || len(rows) != 1 {
		return nil, fmt.Errorf(`%q is not a list such as a,b; an item with a comma or a quote is written as in CSV: "a,b"`, list)
	}
	for i, item := range rows[0] {
		rows[0][i] = strings.TrimSpace(item)
	}
	return rows[0], nil
}

// explained adds details and examples to a command's help.
func explained(command *cobra.Command, details string, examples ...string) *cobra.Command {
	command.Long = strings.TrimSpace(command.Short + ".\n\n" + details)
	if len(examples) > 0 {
		command.Example = "  " + strings.Join(examples, "\n  ")
	}
	return command
}
