// Package cli is the heirmq command: its subcommands, signals and output.
package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"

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
	// Left alone, cobra answers a misspelled shell with help text and status 0.
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Args, completion.RunE = root.Args, root.RunE
	}
	if err := root.Execute(); err != nil {
		_, _ = fmt.Fprintln(stderr, "heirmq:", plainLine(withoutSystemCall(err)))
		return 1
	}
	return 0
}

// withoutSystemCall drops the "stat" of "stat a.csv: no such file or directory".
func withoutSystemCall(err error) string {
	if failed, is := errors.AsType[*fs.PathError](err); is && (failed.Op == "stat" || failed.Op == "lstat" || failed.Op == "open") {
		return strings.Replace(err.Error(), failed.Error(), failed.Path+": "+failed.Err.Error(), 1)
	}
	return err.Error()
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
		statusCommand(r), clusterCommand(r), reloadCommand(r), clientsCommand(r), queueCommand(r), deadLettersCommand(r), usersCommand(r), banCommand(r),
		retainedCommand(r), explainCommand(r), traceCommand(r), successorsCommand(r), tagsCommand(r), webhooksCommand(r), bridgesCommand(r), backupCommand(r),
		tokensCommand(r), auditCommand(r),
		accountsCommand(r), rolesCommand(r),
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
	if bad, is := errors.AsType[*pflag.InvalidValueError](err); is && bad.GetFlag().Value.Type() == "duration" {
		return fmt.Errorf("--%s: %q is not a time such as 30s, 10m or 48h", bad.GetFlag().Name, bad.GetValue())
	}
	return fmt.Errorf("%w; see %s --help", err, command.CommandPath())
}
