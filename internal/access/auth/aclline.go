package auth

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// maxRuleLevels bounds the depth of the walk that checks a topic.
const maxRuleLevels = 1024

// An aclLine is "user NAME", or "topic" or "pattern" and then "[ACCESS] FILTER".
type aclLine struct {
	keyword string
	access  access
	// name is the user or the filter.
	name string
}

// parseACLLine gives a line the meaning that it has in Mosquitto, and tells the
// slip if that is not what the line seems to say.
//
// There are two exceptions. A line that Mosquitto refuses for its tabs or spaces
// alone is read as it looks. And a denial is never left to deny nothing: it is
// read as it looks if that is clear, and is an error otherwise.
func parseACLLine(text string) (line aclLine, slip string, err error) {
	trimmed := strings.TrimSpace(text)
	line, refusal := splitACLLine(text, " ")
	seeming, err := splitACLLine(trimmed, " \t")
	slip = findSlip(trimmed, seeming)
	switch {
	case slip != "" && refusal != nil:
		return line, "", errors.New(slip)
	case slip != "" && looksLikeDenial(trimmed):
		return line, "", errors.New(slip + "; as it is, the line would deny nothing")
	case refusal != nil:
		return seeming, "", err
	case slip != "" || err == nil && seeming == line:
		return line, slip, nil
	case looksLikeDenial(trimmed):
		return seeming, "the denial holds here, but not in Mosquitto, to which a tab or an unusual space is part of the filter", err
	}
	if last, _ := utf8.DecodeLastRuneInString(text); isOddSpace(last) {
		return line, "the line ends with " + describeSpace(last) + ", which is part of the name; delete it", nil
	}
	return line, "a tab is part of the filter here, as it is in Mosquitto; put a space in its place", nil
}

// splitACLLine reads a line whose words are set apart by any of separators. As in
// Mosquitto a lone word after the keyword is the filter, even "deny". With an
// error it returns as much as it has read.
func splitACLLine(text, separators string) (aclLine, error) {
	keyword, rest := cutWord(text, separators)
	line := aclLine{keyword: keyword, name: strings.Trim(rest, asciiSpace)}
	switch {
	case keyword != "user" && keyword != "topic" && keyword != "pattern":
		// Not quoted: this may be the password file, given in the wrong place.
		return aclLine{}, errors.New("expected user, topic or pattern at the start of the line")
	case rest == "":
		return line, fmt.Errorf("nothing follows %q", keyword)
	case keyword == "user":
		return line, nil
	}
	word, filter := cutWord(rest, separators)
	if filter = strings.Trim(filter, asciiSpace); filter == "" {
		word, filter = "readwrite", word
	}
	if line.access = accessOf(word); line.access == 0 {
		if filter == "#" { // "topic raed #" has no comment in it
			line.name = ""
		}
		return line, fmt.Errorf("%.64q is not read, write, readwrite or deny; a filter with a space in it needs one of these first", word)
	}
	line.name = filter
	// Mosquitto starts on a filter that is not UTF-8, so here that is only a slip.
	if err := topic.CheckFilter(strings.ToValidUTF8(filter, "?"), maxRuleLevels); err != nil {
		return line, fmt.Errorf("%.200q: %w", filter, err)
	}
	return line, nil
}

func accessOf(word string) access {
	switch word {
	case "read":
		return mayRead
	case "write":
		return mayWrite
	case "readwrite":
		return mayRead | mayWrite
	case "deny":
		return denied
	}
	return 0
}

// cutWord takes the first word from text, and the separators around it.
func cutWord(text, separators string) (word, rest string) {
	text = strings.TrimLeft(text, separators)
	if end := strings.IndexAny(text, separators); end >= 0 {
		return text[:end], strings.TrimLeft(text[end:], separators)
	}
	return text, ""
}
