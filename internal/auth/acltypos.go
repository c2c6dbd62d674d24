package auth

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Mosquitto takes the rest of a line as a user or a filter, whatever it holds, so
// a slip there makes a rule about something else, and a deny that denies nothing.
// The checks in this file refuse the slips, and leave the inside of a name alone.

var errTrailingComment = errors.New("a comment must have a line to itself; after a user or a filter, # would be part of it")

// checkGap refuses text that begins with one of words, if an odd space is before
// that word or in the gap after it.
func checkGap(text string, words ...string) error {
	for _, word := range words {
		before, after, found := strings.Cut(text, word)
		if !found || strings.TrimFunc(before, isBlank) != "" {
			continue
		}
		gap := after[:len(after)-len(strings.TrimLeftFunc(after, isBlank))]
		for _, r := range before + gap {
			if isOddSpace(r) {
				return fmt.Errorf("%s is next to %q; only plain spaces and tabs separate words", describeSpace(r), word)
			}
		}
	}
	return nil
}

// checkName refuses a user or a filter that has more in it than was meant.
func checkName(kind, name string) error {
	first, size := utf8.DecodeRuneInString(name)
	last, _ := utf8.DecodeLastRuneInString(name[size:])
	// An apostrophe may begin a name, as in 's-Hertogenbosch.
	unclosed := strings.ContainsRune(`"“”„`, first) && !strings.ContainsFunc(name[size:], isQuote)
	switch {
	case hasComment(name):
		return errTrailingComment
	case isQuote(first) && isQuote(last), unclosed:
		return fmt.Errorf("the %s is in quotes, which would be part of it; remove them, even if it has spaces", kind)
	case isOddSpace(last):
		return fmt.Errorf("the %s ends with %s; delete it", kind, describeSpace(last))
	}
	return nil
}

// hasComment looks for a # that begins a word. At the start it must be the whole
// word and have more after it, since # is a filter and #1 may be a user.
func hasComment(name string) bool {
	for i, word := range strings.FieldsFunc(name, isBlank) {
		if i > 0 && word[0] == '#' || word == "#" && name != "#" {
			return true
		}
	}
	return false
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
