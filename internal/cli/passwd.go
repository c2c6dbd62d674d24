package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/heirmq/heirmq/internal/access/auth"
)

// maxPasswordInputBytes is well past the longest password, which auth refuses.
const maxPasswordInputBytes = 1 << 20

const passwordSource = "The password is asked for twice at a terminal; otherwise it is the one line on\nstandard input."

func passwdCommand() *cobra.Command {
	command := newCommand("passwd FILE USER", "Set or remove a user's password in a password file")
	command.ValidArgsFunction = nil
	refusePasswordArgument(command, 2)
	remove := command.Flags().BoolP("delete", "D", false, "remove the user")
	command.RunE = func(command *cobra.Command, args []string) error {
		return printing(command, false, func(out *output) error {
			const reload = "A running broker picks up the change within seconds, or on heirmq reload if watch-files is off."
			path, user := args[0], args[1]
			if *remove {
				if err := auth.DeletePassword(path, user); err != nil {
					return err
				}
				if left, _, err := auth.ListPasswordFile(path); err == nil && len(left) == 0 {
					return out.done("Removed %s from %s. The file has no user now, so a running broker loads it only on heirmq reload.", shown(user), shown(path))
				}
				return out.done("Removed %s from %s. %s", shown(user), shown(path), reload)
			}
			password, err := readPassword(command.InOrStdin(), command.ErrOrStderr(), user)
			if err != nil {
				return err
			}
			if err := auth.SetPassword(path, user, []byte(password)); err != nil {
				return err
			}
			return out.done("Set the password of %s in %s. %s", shown(user), shown(path), reload)
		})
	}
	return explained(command, "The file is in Mosquitto's format, and is made if need be.\n"+passwordSource,
		"heirmq passwd passwords alice", "heirmq passwd passwords alice < secret.txt")
}

// refusePasswordArgument is for a command that takes count arguments. The usual
// error for one more would repeat the password.
func refusePasswordArgument(command *cobra.Command, count int) {
	checkArguments := command.Args
	command.Args = func(command *cobra.Command, args []string) error {
		if len(args) > count {
			return errors.New("a password is not an argument, which other users could see; type it at the prompt, or pipe it in")
		}
		return checkArguments(command, args)
	}
}

func readPassword(stdin io.Reader, stderr io.Writer, user string) (string, error) {
	if descriptor, is := terminal(stdin); is {
		return promptPassword(descriptor, stdin, stderr, user)
	}
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(stdin, maxPasswordInputBytes), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return "", err
	}
	// Spaces stay: they may be part of the password.
	password := strings.TrimRight(string(text), "\r\n")
	if password == "" || strings.ContainsAny(password, "\r\n") {
		return "", errors.New("standard input must hold the password, on one line, and nothing else")
	}
	return password, nil
}

// promptPassword reads in raw mode, where Ctrl-C is a key. As a signal it would
// end the process and leave the terminal without echo.
func promptPassword(descriptor int, stdin io.Reader, stderr io.Writer, user string) (string, error) {
	state, err := term.MakeRaw(descriptor)
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(descriptor, state) }()

	screen := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{stdin, stderr}, "")
	var typed [2]string
	for i, prompt := range []string{fmt.Sprintf("Password for %s: ", shown(user)), "Again: "} {
		if typed[i], err = screen.ReadPassword(prompt); err != nil {
			_, _ = io.WriteString(stderr, "\r\n")
			return "", errors.New("no password was given, so nothing changed")
		}
	}
	if typed[0] != typed[1] {
		return "", errors.New("the passwords differ, so nothing changed")
	}
	return typed[0], nil
}
