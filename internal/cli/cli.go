// Package cli is the heirmq command: its subcommands, signals and output.
package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heirmq/heirmq/internal/config"
)

// Run carries out the command line args, which lack the program's name, and
// returns the exit status. environ has the form of [os.Environ].
func Run(args, environ []string, stdout, stderr io.Writer) int {
	return execute(rootCommand(environ), args, stdout, stderr)
}

func execute(root *cobra.Command, args []string, stdout, stderr io.Writer) int {
	// Given nil, cobra would read the process's own arguments.
	root.SetArgs(append([]string{}, args...))
	root.SetOut(stdout)
	root.SetErr(stderr)
	if err := root.Execute(); err != nil {
		_, _ = fmt.Fprintln(stderr, "heirmq:", plainLine(err.Error()))
		return 1
	}
	return 0
}

func rootCommand(environ []string) *cobra.Command {
	root := newGroup("heirmq", "An MQTT broker where a failed client's messages go to its successor")
	root.SilenceUsage, root.SilenceErrors = true, true
	root.SetFlagErrorFunc(explainFlagError)
	// Without this, "heirmq --json status" would take status for the flag's value.
	root.Flags().Bool("json", false, "")
	_ = root.Flags().MarkHidden("json")

	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	r := &remote{environ: environ}
	operating := []*cobra.Command{
		statusCommand(r), clientsCommand(r), queueCommand(r), usersCommand(r), banCommand(r), retainedCommand(r),
		explainCommand(r), traceCommand(r), successorsCommand(r), tagsCommand(r), backupCommand(r),
	}
	for _, command := range operating {
		r.addFlags(command)
	}
	section("Set up and run a broker:", serveCommand(environ), demoCommand(environ), configCommand(environ), passwdCommand(), restoreCommand(environ))
	section("Operate a running broker:", operating...)
	root.AddCommand(versionCommand())
	return root
}

func refuseArguments(command *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return fmt.Errorf("unexpected argument %q; %s takes only flags, as --name=value", args[0], command.CommandPath())
}

func explainFlagError(command *cobra.Command, err error) error {
	if unknown, is := errors.AsType[*pflag.NotExistError](err); is {
		if near, found := config.Nearest(unknown.GetSpecifiedName()); found && command.Flags().Lookup(near) != nil {
			return fmt.Errorf("%w; did you mean --%s?", err, near)
		}
	}
	return fmt.Errorf("%w; see %s --help", err, command.CommandPath())
}
