// Package cli is the heirmq command: its subcommands, signals and output.
package cli

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heirmq/heirmq/internal/config"
)

// Run carries out the command line args, which lack the program's name, and
// returns the exit status. environ has the form of [os.Environ].
func Run(args, environ []string, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:           "heirmq",
		Short:         "An MQTT broker where a failed client's messages go to its successor",
		SilenceUsage:  true,
		SilenceErrors: true,
		// Cobra's own answer to an unknown command runs to several lines.
		Args:                       refuseUnknownCommand,
		RunE:                       func(root *cobra.Command, _ []string) error { return root.Help() },
		SuggestionsMinimumDistance: 2,
	}
	root.AddCommand(serveCommand(environ), versionCommand())
	root.SetFlagErrorFunc(explainFlagError)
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

func refuseUnknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	if near := root.SuggestionsFor(args[0]); len(near) > 0 {
		return fmt.Errorf("unknown command %q; did you mean %q?", args[0], near[0])
	}
	return fmt.Errorf("unknown command %q; see heirmq --help", args[0])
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

// plainLine escapes control characters, which a file name or a flag can bring
// into an error, so that they neither break the line nor drive the terminal.
func plainLine(text string) string {
	var line strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) {
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			line.WriteRune(r)
		}
	}
	return line.String()
}
