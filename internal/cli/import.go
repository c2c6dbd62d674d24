package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heirmq/heirmq"
	"github.com/heirmq/heirmq/internal/cli/mosquitto"
	"github.com/heirmq/heirmq/internal/config"
	"github.com/heirmq/heirmq/internal/textfile"
)

func configImportCommand() *cobra.Command {
	command := newCommand("import FILE", "Write settings from a mosquitto.conf, and list what could not be carried over")
	command.ValidArgsFunction = nil
	target := command.Flags().StringP("output", "o", "heirmq.toml", "the `FILE` to write, or - for standard output")
	force := command.Flags().Bool("force", false, "replace that file, and those of the bridges' passwords, if they exist")
	command.RunE = func(command *cobra.Command, args []string) error {
		return printing(command, false, func(out *output) error { return importConfig(out, args[0], *target, *force) })
	}
	return explained(command,
		"A listener or a bridge whose protection cannot be carried over is left out. Relative\npaths start from the current folder, as they do for Mosquitto.",
		"heirmq config import /etc/mosquitto/mosquitto.conf")
}

func importConfig(out *output, source, target string, force bool) error {
	result, err := mosquitto.Import(source)
	if err != nil {
		return err
	}
	text := result.TOML()
	trial, err := os.MkdirTemp("", "heirmq-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(trial) }()
	settings, err := loadSettings(trial, text, result.PasswordFiles)
	if err != nil {
		return fmt.Errorf("%s gives settings that are not valid: %w", source, err)
	}
	say := out.line
	if target == standardStream {
		say = out.note
		_, _ = out.WriteString(text)
		if result.NeedsEmptyACL {
			say("Make an empty file %s in the folder of the settings.", mosquitto.EmptyACLFile)
		}
		for _, file := range result.PasswordFiles {
			say("Put the password of %s in a private file %s, in the folder of the settings.", file.Place, file.Name)
		}
	} else {
		for _, file := range result.PasswordFiles {
			path := filepath.Join(filepath.Dir(target), file.Name)
			if _, err := os.Lstat(path); err == nil && !force {
				return fmt.Errorf("%s exists; name a file in another folder with --output, or replace it with --force", path)
			}
		}
		if err := saveSettings(target, text, source, force); err != nil {
			return err
		}
		say("Wrote %s.", shown(target))
		if err := savePasswords(filepath.Dir(target), result.PasswordFiles, say); err != nil {
			return err
		}
		if result.NeedsEmptyACL {
			if err := saveEmptyACL(filepath.Join(filepath.Dir(target), mosquitto.EmptyACLFile), say); err != nil {
				return err
			}
		}
	}
	say("Sessions and retained messages will be kept in %s, in the folder of the settings. Set data to keep them elsewhere.", mosquitto.DataFolder)
	if result.HTTP == "" {
		say("The operators' server is off. For the dashboard, set http and admin-token-file.")
	} else {
		say("The operators' server is on at %s, since accounts are made through it. It needs the token in that folder.", result.HTTP)
	}
	for _, line := range result.Report() {
		say("%s", line)
	}
	if err := heirmq.Check(settings); err != nil {
		return fmt.Errorf("the settings are written, but a broker would not start: %w", err)
	}
	if len(result.Listen) == 0 {
		return errors.New("the settings are written, but every listener is left out, so no client could connect")
	}
	return nil
}

// loadSettings reads text as serve would, which takes only a file. That is put in folder,
// with what the import may write beside it.
func loadSettings(folder, text string, passwords []mosquitto.PasswordFile) (config.Config, error) {
	for _, file := range passwords {
		if err := os.WriteFile(filepath.Join(folder, file.Name), []byte("not the real one"), 0o600); err != nil {
			return config.Config{}, err
		}
	}
	path := filepath.Join(folder, "heirmq.toml")
	if err := cmp.Or(os.WriteFile(path, []byte(text), 0o600), os.WriteFile(filepath.Join(folder, mosquitto.EmptyACLFile), nil, 0o600)); err != nil {
		return config.Config{}, err
	}
	return config.NewLoader(new(pflag.FlagSet)).Load([]string{"HEIRMQ_CONFIG=" + path})
}

func savePasswords(folder string, files []mosquitto.PasswordFile, say func(string, ...any)) error {
	for _, file := range files {
		path := filepath.Join(folder, file.Name)
		if err := textfile.WriteSecret(path, file.Password+"\n"); err != nil {
			return err
		}
		say("Wrote %s, with a bridge's password. Only you can read it; if the broker runs as another user, let that one read it too.", shown(path))
	}
	return nil
}

// saveEmptyACL keeps the file of an earlier import, to which the operator may have added rights.
func saveEmptyACL(path string, say func(string, ...any)) error {
	if _, err := os.Lstat(path); err == nil {
		say("Kept %s, which has the rights of clients that have no account.", shown(path))
		return nil
	}
	if err := saveSettings(path, mosquitto.EmptyACL, "", false); err != nil {
		return err
	}
	say("Wrote %s.", shown(path))
	return nil
}

// saveSettings replaces a file in place, so that the service can still read it.
func saveSettings(path, text, source string, force bool) error {
	existing := os.O_EXCL
	if old, err := os.Stat(path); err == nil {
		if from, err := os.Stat(source); err == nil && os.SameFile(old, from) {
			return fmt.Errorf("%s is the file that is being imported; name another with --output", path)
		}
		if force {
			existing = os.O_TRUNC
		}
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|existing, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists; name another file with --output, or replace it with --force", path)
	} else if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return cmp.Or(err, file.Close())
}
