package auth

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"unicode"

	"github.com/heirmq/heirmq/internal/topic"
)

// maxRuleLevels bounds the depth of the walk that checks a topic.
const maxRuleLevels = 1024

// An aclFile is a Mosquitto ACL file. It does not change once read.
type aclFile struct {
	// users holds each user's topic lines; those under "" are for anonymous clients.
	users map[string]*ruleNode
	// patterns is nil if the file has none.
	patterns *ruleNode
	// levels is the depth of the deepest rule.
	levels int
	// firstUserLine is what lineThatNamesUsers returns.
	firstUserLine int
}

// lineThatNamesUsers is the number of the first line whose effect depends on the
// user name, which is a user line or a pattern with %u. It is 0 if there is none.
func (f *aclFile) lineThatNamesUsers() int { return f.firstUserLine }

func readACLFile(path string, _ *slog.Logger) (*aclFile, error) {
	file, user := &aclFile{users: map[string]*ruleNode{}}, ""
	err := readLines(path, func(line string, number int) error {
		if err := checkGap(line, "user", "topic", "pattern"); err != nil {
			return err
		}
		keyword, rest := cutWord(line)
		if file.firstUserLine == 0 && (keyword == "user" || keyword == "pattern" && strings.Contains(rest, "%u")) {
			file.firstUserLine = number
		}
		switch {
		case keyword != "user" && keyword != "topic" && keyword != "pattern":
			// Not quoted: this may be the password file, given in the wrong place.
			return errors.New("expected user, topic or pattern at the start of the line")
		case rest == "":
			return fmt.Errorf("nothing follows %q", keyword)
		case keyword == "user":
			user = rest
			return checkName("user", user)
		case keyword == "pattern":
			if file.patterns == nil {
				file.patterns = new(ruleNode)
			}
			return file.addRule(file.patterns, rest, true)
		default:
			if file.users[user] == nil {
				file.users[user] = new(ruleNode)
			}
			return file.addRule(file.users[user], rest, false)
		}
	})
	if err != nil {
		return nil, err
	}
	return file, nil
}

// cutWord takes the first word from text that has no space at either end.
func cutWord(text string) (word, rest string) {
	if end := strings.IndexAny(text, " \t"); end >= 0 {
		return text[:end], strings.TrimLeftFunc(text[end:], unicode.IsSpace)
	}
	return text, ""
}

// addRule reads "[ACCESS] FILTER". As in Mosquitto a lone word is the filter, even "deny".
func (f *aclFile) addRule(rules *ruleNode, text string, pattern bool) error {
	if err := checkGap(text, "read", "write", "readwrite", "deny"); err != nil {
		return err
	}
	word, filter := cutWord(text)
	if filter == "" {
		word, filter = "readwrite", word
	}
	var granted access
	switch word {
	case "read":
		granted = mayRead
	case "write":
		granted = mayWrite
	case "readwrite":
		granted = mayRead | mayWrite
	case "deny":
		granted = denied
	default:
		// The line may have no access word, unless it is like "topic raed #".
		if err := checkName("filter", text); err != nil && filter != "#" {
			return err
		}
		return fmt.Errorf("%.64q is not read, write, readwrite or deny; a filter with a space in it needs one of these first", word)
	}
	if err := checkName("filter", filter); err != nil {
		return err
	}
	if err := topic.CheckFilter(filter, maxRuleLevels); err != nil {
		return fmt.Errorf("%.200q: %w", filter, err)
	}
	f.levels = max(f.levels, strings.Count(filter, "/")+1)
	rules.add(filter, pattern, granted)
	return nil
}
