package cli

import (
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/config"
)

func configCommand(environ []string) *cobra.Command {
	check := &cobra.Command{Use: "check", Short: "Check the settings that serve would use, and the files they name", Args: refuseArguments}
	check.Flags().SortFlags = false
	loader := config.NewLoader(check.Flags())
	check.RunE = func(command *cobra.Command, _ []string) error {
		return printing(command, false, func(out *output) error {
			settings, err := loader.Load(environ)
			if err != nil {
				return err
			}
			logger := newLogger(command.ErrOrStderr(), settings.LogFormat, slog.LevelWarn)
			warnOfMisspellings(logger, environ)
			if err := heirmq.Check(settings, heirmq.WithLogger(logger)); err != nil {
				return err
			}
			warnOfDoubts(logger, settings)
			return out.done("The settings, and the files that they name, are valid.")
		})
	}
	return newGroup("config", "Check settings, or import Mosquitto's", explained(check,
		"It takes serve's flags and environment, and loads the password, ACL, token and TLS\nfiles. It does not listen or touch the data folder, so it is safe beside a\nrunning broker.",
		"heirmq config check --config heirmq.toml"), configImportCommand())
}
