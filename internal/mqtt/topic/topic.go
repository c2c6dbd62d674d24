// Package topic checks and matches MQTT topic names and filters.
package topic

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode/utf8"
)

// CheckName says what is wrong with a topic name, if anything.
func CheckName(name string, maxLevels int) error {
	if len(name) < min(maxLevels, math.MaxUint16) && isPlain(name) {
		return nil
	}
	if strings.IndexByte(name, '+') >= 0 || strings.IndexByte(name, '#') >= 0 { // [MQTT-3.3.2-2]
		return errors.New("a topic name cannot hold a wildcard")
	}
	return checkText(name, maxLevels)
}

// isPlain reports whether a name of at least eight bytes is ASCII, without a wildcard or
// U+0000. Nearly every topic is, and this reads it once, eight bytes at a time.
func isPlain(name string) bool {
	const ones = 0x0101010101010101
	for at := 0; at < len(name) && len(name) >= 8; at += 8 {
		b := name[min(at, len(name)-8):][:8]
		word := uint64(b[0]) | uint64(b[1])<<8 | uint64(b[2])<<16 | uint64(b[3])<<24 |
			uint64(b[4])<<32 | uint64(b[5])<<40 | uint64(b[6])<<48 | uint64(b[7])<<56
		if (word|(word-ones)|((word^'+'*ones)-ones)|((word^'#'*ones)-ones))&(0x80*ones) != 0 {
			return false
		}
	}
	return len(name) >= 8
}

// CheckFilter says what is wrong with a topic filter, if anything.
func CheckFilter(filter string, maxLevels int) error {
	for i := range len(filter) {
		if filter[i] != '+' && filter[i] != '#' {
			continue
		}
		last := i == len(filter)-1
		switch {
		case i > 0 && filter[i-1] != '/' || !last && filter[i+1] != '/': // [MQTT-4.7.1-2]
			return errors.New("a wildcard must be a whole level of a filter")
		case filter[i] == '#' && !last: // [MQTT-4.7.1-1]
			return errors.New("# must be the last level of a filter")
		}
	}
	return checkText(filter, maxLevels)
}

// checkText also repeats the codec's checks: a topic that came over HTTP or
// from a file has not been through them, and would break a subscriber's stream.
func checkText(topic string, maxLevels int) error {
	switch {
	case topic == "": // [MQTT-4.7.3-1]
		return errors.New("a topic cannot be empty")
	case len(topic) > math.MaxUint16: // [MQTT-4.7.3-3]
		return fmt.Errorf("%d bytes are over the limit of %d for a topic", len(topic), math.MaxUint16)
	case !utf8.ValidString(topic) || strings.IndexByte(topic, 0) >= 0: // [MQTT-4.7.3-2]
		return errors.New("a topic must be valid UTF-8, without U+0000")
	case len(topic) < maxLevels:
		return nil
	}
	if levels := strings.Count(topic, "/") + 1; levels > maxLevels {
		return fmt.Errorf("%d levels are over the limit of %d topic levels", levels, maxLevels)
	}
	return nil
}

// cut takes the first level from a name or filter.
func cut(topic string) (level, rest string, more bool) {
	if i := strings.IndexByte(topic, '/'); i >= 0 {
		return topic[:i], topic[i+1:], true
	}
	return topic, "", false
}

// system reports whether a name is hidden from a leading wildcard [MQTT-4.7.2-1].
func system(name string) bool { return name != "" && name[0] == '$' }

func wildcard(level string) bool { return level == "+" || level == "#" }

// Match reports whether a valid filter matches a name.
func Match(filter, name string) bool {
	if first, _, _ := cut(filter); system(name) && wildcard(first) {
		return false
	}
	for {
		want, filterRest, filterMore := cut(filter)
		level, nameRest, nameMore := cut(name)
		switch {
		case want == "#":
			return true
		case want != "+" && want != level:
			return false
		case !nameMore:
			return !filterMore || filterRest == "#"
		case !filterMore:
			return false
		}
		filter, name = filterRest, nameRest
	}
}

// Overlap reports whether some name matches both of two valid filters, neither of which
// starts with a wildcard.
func Overlap(a, b string) bool {
	for {
		aLevel, aRest, aMore := cut(a)
		bLevel, bRest, bMore := cut(b)
		switch {
		case aLevel == "#" || bLevel == "#":
			return true
		case aLevel != "+" && bLevel != "+" && aLevel != bLevel:
			return false
		case !aMore || !bMore:
			return aMore == bMore || aRest == "#" || bRest == "#"
		}
		a, b = aRest, bRest
	}
}

// Covers reports whether a valid filter matches every name that another does.
func Covers(filter, other string) bool {
	if system(filter) != system(other) {
		return false
	}
	for {
		level, rest, more := cut(filter)
		otherLevel, otherRest, otherMore := cut(other)
		switch {
		case level == "#":
			return true
		case otherLevel == "#" || level != "+" && level != otherLevel:
			return false
		case !more || !otherMore:
			return more == otherMore || rest == "#"
		}
		filter, other = rest, otherRest
	}
}

// SharePrefix starts the filter of a shared subscription.
const SharePrefix = "$share/"

// SplitShared takes "$share/GROUP/FILTER" apart. Any other filter comes back
// whole, with no group.
func SplitShared(full string) (group, filter string, err error) {
	rest, shared := strings.CutPrefix(full, SharePrefix)
	if !shared {
		return "", full, nil
	}
	group, filter, _ = cut(rest)
	if group == "" || filter == "" || strings.ContainsAny(group, "+#") { // [MQTT-4.8.2-1] [MQTT-4.8.2-2]
		return "", "", errors.New("a shared subscription is $share/GROUP/FILTER, with no wildcard in GROUP")
	}
	return group, filter, nil
}
