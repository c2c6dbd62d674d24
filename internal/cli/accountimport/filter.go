package accountimport

import (
	"strings"

	"github.com/heirmq/heirmq/internal/mqtt/topic"
)

// A filter is a valid topic filter, in which the marks below stand for the client's
// names. So a %u that Mosquitto takes as plain text stays apart from one that it replaces.
//
// The methods assume that a name is an ordinary level: not empty, with no / and no $ at its start.
type filter string

// No topic holds a NUL, so none can be taken for a mark.
const (
	mark       = "\x00"
	userMark   = mark + "u"
	clientMark = mark + "c"
)

var (
	marking   = strings.NewReplacer("%u", userMark, "%c", clientMark)
	unmarking = strings.NewReplacer(mark, "%")
)

// String gives the filter as a role spells it.
func (f filter) String() string { return unmarking.Replace(string(f)) }

func (f filter) has(text string) bool { return strings.Contains(string(f), text) }

func (f filter) startsWith(text string) bool { return strings.HasPrefix(string(f), text) }

func (f filter) hasWildcard() bool { return f.has("+") || f.has("#") }

func (f filter) startsWithWildcard() bool { return f.startsWith("+") || f.startsWith("#") }

// under gives a filter that starts with a wildcard as it would be if that matched root.
func (f filter) under(root string) filter {
	if f == "#" {
		return filter(root + "/#")
	}
	return filter(root) + f[1:]
}

func (f filter) cut() (level string, rest filter, more bool) {
	level, after, more := strings.Cut(string(f), "/")
	return level, filter(after), more
}

// covers reports whether f matches every topic that other does, whatever the names are.
func (f filter) covers(other filter) bool { return topic.Covers(string(f), string(other)) }

// overlaps reports whether some topic may match both, for some names.
func (f filter) overlaps(other filter) bool {
	if f.startsWith("$") != other.startsWith("$") {
		return false
	}
	for {
		level, rest, more := f.cut()
		otherLevel, otherRest, otherMore := other.cut()
		switch {
		case level == "#" || otherLevel == "#":
			return true
		case level != "+" && otherLevel != "+" && !mayBeEqual(level, otherLevel):
			return false
		case !more || !otherMore:
			return more == otherMore || rest == "#" || otherRest == "#"
		}
		f, other = rest, otherRest
	}
}

// mayBeEqual compares two levels by the text before and after their marks.
func mayBeEqual(a, b string) bool {
	if !strings.Contains(a, mark) {
		a, b = b, a
	}
	if !strings.Contains(a, mark) {
		return a == b
	}
	aStart, aEnd := aroundMarks(a)
	if !strings.Contains(b, mark) {
		return len(b) > len(aStart)+len(aEnd) && strings.HasPrefix(b, aStart) && strings.HasSuffix(b, aEnd)
	}
	bStart, bEnd := aroundMarks(b)
	return (strings.HasPrefix(aStart, bStart) || strings.HasPrefix(bStart, aStart)) &&
		(strings.HasSuffix(aEnd, bEnd) || strings.HasSuffix(bEnd, aEnd))
}

func aroundMarks(level string) (start, end string) {
	start, _, _ = strings.Cut(level, mark)
	return start, level[strings.LastIndex(level, mark)+len(userMark):]
}

// within narrows f to the topics that it shares with a filter that it overlaps. If
// which those are depends on a name, the result is not exact: it holds more of f's.
func (f filter) within(other filter) (_ filter, exact bool) {
	var levels []string
	for exact = true; ; {
		level, rest, more := f.cut()
		otherLevel, otherRest, otherMore := other.cut()
		switch {
		case level == "#":
			level, more = string(other), false
		case otherLevel == "#":
			level, more = string(f), false
		case level == "+":
			level = otherLevel
		case otherLevel != "+" && otherLevel != level:
			exact = false
		}
		if levels = append(levels, level); !more || !otherMore {
			return filter(strings.Join(levels, "/")), exact
		}
		f, other = rest, otherRest
	}
}
