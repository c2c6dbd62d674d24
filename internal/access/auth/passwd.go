package auth

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/heirmq/heirmq/internal/textfile"
)

// ErrNoSuchUser is why DeletePassword fails for a user that the file lacks.
var ErrNoSuchUser = errors.New("no such user")

// SetPassword adds a user to a password file, or changes their password. It makes
// the file if need be, readable by its owner only.
//
// The file is replaced in one step, through any symlinks, keeping its mode, owner
// and other lines. It is written as Mosquitto needs it: with LF line ends, no byte
// order mark and no padding, and in UTF-8 if it was in UTF-16.
func SetPassword(path, user string, password []byte) error {
	if err := checkUserName(user); err != nil {
		return err
	}
	if strings.ContainsAny(user, ":\uFEFF") || isComment(user) || strings.TrimSpace(user) != user {
		return fmt.Errorf("%q: a user name in a password file cannot hold a colon or a byte order mark, start with #, or start or end with a space", user)
	}
	if len(password) == 0 || len(password) > maxStringBytes {
		return fmt.Errorf("a password is 1 to %d bytes", maxStringBytes)
	}
	hash, err := newHash(password)
	if err != nil {
		return err
	}
	return editFile(path, func(target string) (string, error) {
		text, err := textfile.ReadLenient(target, maxListBytes)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		line := user + ":" + hash + "\n"
		text, found := replaceUser(text, user, line)
		if !found {
			text += line
		}
		return text, nil
	})
}

// DeletePassword removes a user from a password file, which it replaces as
// SetPassword does.
func DeletePassword(path, user string) error {
	return editFile(path, func(target string) (string, error) {
		text, err := textfile.ReadLenient(target, maxListBytes)
		if err != nil {
			return "", err
		}
		text, found := replaceUser(text, user, "")
		if !found {
			return "", fmt.Errorf("%s: %w: %q", path, ErrNoSuchUser, user)
		}
		return text, nil
	})
}

// replaceUser puts replacement in place of the user's first line, and drops any
// further ones. Every line of the result is ended.
func replaceUser(text, user, replacement string) (edited string, found bool) {
	var out strings.Builder
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n")
		if name, _, _ := splitPasswordLine(line); name == "" || name != user || line[0] == '#' {
			out.WriteString(line + "\n")
			continue
		}
		if !found {
			out.WriteString(replacement)
			found = true
		}
		// What follows a lone CR may be other users. They could not log in before, so
		// they are kept as a comment.
		if _, rest, damaged := strings.Cut(strings.TrimSpace(line), "\r"); damaged {
			out.WriteString("#" + rest + "\n")
		}
	}
	return out.String(), found
}
