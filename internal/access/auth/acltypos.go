package auth

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Mosquitto takes the rest of a line as a user or a filter, whatever it holds, so
// a slip there makes a rule about something else, and a deny that denies nothing.
// The checks in this file describe the slips, and leave the inside of a name alone.

// findSlip describes the slip in a line, of which line is as much as could be
// read. It returns nothing if there is none.
func findSlip(text string, line aclLine) string {
	if slip := findOddGap(text, "user", "topic", "pattern"); slip != "" || line.keyword == "" {
		return slip
	}
	if line.keyword == "user" {
		return findSlipInName("user", line.name)
	}
	_, rule := cutWord(text, " \t")
	if slip := findOddGap(rule, "read", "write", "readwrite", "deny"); slip != "" {
		return slip
	}
	if word, rest := cutWord(line.name, " \t"); accessOf(word) != 0 && rest != "" {
		return "a rule has one access word, and the second would be part of the filter"
	}
	return findSlipInName("filter", line.name)
}

// findOddGap looks at text that begins with one of words, for an odd space before
// that word or in the gap after it.
func findOddGap(text string, words ...string) string {
	for _, word := range words {
		before, after, found := strings.Cut(text, word)
		if !found || strings.TrimFunc(before, isBlank) != "" {
			continue
		}
		gap := after[:len(after)-len(strings.TrimLeftFunc(after, isBlank))]
		for _, r := range before + gap {
			if isOddSpace(r) {
				return fmt.Sprintf("%s is next to %q; only plain spaces separate words", describeSpace(r), word)
			}
		}
	}
	return ""
}

// findSlipInName looks for a user or a filter that has more in it than was meant.
func findSlipInName(kind, name string) string {
	first, size := utf8.DecodeRuneInString(name)
	last, _ := utf8.DecodeLastRuneInString(name)
	// An apostrophe may begin a name, as in 's-Hertogenbosch.
	unclosed := strings.ContainsRune(`"“”„`, first) && !strings.ContainsFunc(name[size:], isQuote)
	_, hasComment := cutComment(name)
	switch {
	case !utf8.ValidString(name):
		return fmt.Sprintf("the %s is not UTF-8, as every name in MQTT is; save the file as UTF-8", kind)
	case hasComment:
		return "a comment must have a line to itself; after a user or a filter, it would be part of it"
	case isQuote(first) && isQuote(last) && len(name) > size, unclosed:
		return fmt.Sprintf("the %s is in quotes, which would be part of it; remove them, even if it has spaces", kind)
	case isOddSpace(last) || unicode.IsControl(last):
		return fmt.Sprintf("the %s ends with %s; delete it", kind, describeSpace(last))
	}
	return ""
}

// cutComment takes from a name what looks like a comment in any common format.
// At the start only a # that is a whole word with more after it counts, since #
// is a filter and #1 may be a user.
func cutComment(name string) (words []string, found bool) {
	words = strings.FieldsFunc(name, isBlank)
	for i, word := range words {
		marked := word[0] == '#' || word[0] == ';' || strings.HasPrefix(word, "//")
		if i > 0 && marked || word == "#" && name != "#" {
			return words[:i], true
		}
	}
	return words, false
}

// bareName is the part of a user's name that no slip changes: its ASCII letters
// and digits, up to any comment.
func bareName(user string) string {
	words, _ := cutComment(user)
	return strings.Map(func(r rune) rune {
		if r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r)) {
			return r
		}
		return -1
	}, strings.Join(words, ""))
}

// looseWords splits a line at whatever looks like a space, which in Latin-1 is a
// byte that is not UTF-8.
func looseWords(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return isBlank(r) || r == utf8.RuneError })
}

// looksLikeDenial reports whether a line is a rule with "deny" among the access
// words before its filter.
func looksLikeDenial(text string) bool {
	words := looseWords(text)
	if len(words) == 0 || words[0] != "topic" && words[0] != "pattern" {
		return false
	}
	for _, word := range words[1:] {
		if access := accessOf(word); access == 0 || access == denied {
			return access == denied
		}
	}
	return false
}

// restrictsAccess reports whether somebody could gain by the loss of a line: it
// is a denial, or a user line, whose rules would fall to the user before.
func restrictsAccess(text string) bool {
	words := looseWords(text)
	return len(words) > 0 && words[0] == "user" || looksLikeDenial(text)
}

func isQuote(r rune) bool { return r == '`' || unicode.Is(unicode.Quotation_Mark, r) }

func isBlank(r rune) bool { return r == ' ' || r == '\t' || isOddSpace(r) }

// isOddSpace reports whether r looks like a space or like nothing, and yet
// separates no words.
func isOddSpace(r rune) bool {
	const (
		fillers    = "\u115f\u1160\u2800\u3164\uffa0" // letters and a symbol that are drawn blank
		endOfAFlag = '\U000e007f'                     // the last part of some emoji
	)
	return r != ' ' && r != '\t' && r != endOfAFlag &&
		(unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || strings.ContainsRune(fillers, r))
}

func describeSpace(r rune) string {
	switch {
	case r == '\u00a0' || r == '\u202f':
		return fmt.Sprintf("a no-break space (%U)", r)
	case unicode.IsSpace(r):
		return fmt.Sprintf("an unusual space (%U)", r)
	}
	return fmt.Sprintf("an invisible character (%U)", r)
}
