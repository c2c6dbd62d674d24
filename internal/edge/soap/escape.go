package soap

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A character that cannot stand in its place is written _xHHHH_, as SQL/XML and
// .NET do for names. So is an underscore that could be taken for the start of that.
var (
	escaped     = regexp.MustCompile(`_x([0-9A-Fa-f]{4}|[0-9A-Fa-f]{8})_`)
	escapeStart = regexp.MustCompile(`^_x[0-9A-Fa-f]{4}`)
)

func escape(text string, fits func(r rune, first, last bool) bool) string {
	var out strings.Builder
	for i, r := range text {
		switch {
		case fits(r, i == 0, i+utf8.RuneLen(r) == len(text)) && (r != '_' || !escapeStart.MatchString(text[i:])):
			out.WriteRune(r)
		case r > 0xFFFF:
			fmt.Fprintf(&out, "_x%08X_", r)
		default:
			fmt.Fprintf(&out, "_x%04X_", r)
		}
	}
	return out.String()
}

func unescape(text string) string {
	if !strings.Contains(text, "_x") {
		return text
	}
	return escaped.ReplaceAllStringFunc(text, func(match string) string {
		code, err := strconv.ParseInt(match[2:len(match)-1], 16, 32)
		if err != nil || !utf8.ValidRune(rune(code)) {
			return match
		}
		return string(rune(code))
	})
}

// escapeName makes an NCName of any text but the empty one.
func escapeName(text string) string {
	return escape(text, func(r rune, first, _ bool) bool { return isNameStart(r) || !first && isNamePart(r) })
}

// escapeLine makes one line of XML text that trimming leaves as it is.
func escapeLine(text string) string {
	return escape(text, func(r rune, first, last bool) bool { return r > ' ' && isXML(r) || r == ' ' && !first && !last })
}

func isXML(r rune) bool {
	return r >= ' ' && r != 0xFFFE && r != 0xFFFF || r == '\t' || r == '\n' || r == '\r'
}

// isNameStart and isNamePart follow section 2.3 of XML 1.0, less the colon.
func isNameStart(r rune) bool {
	if r < utf8.RuneSelf {
		return r == '_' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
	}
	for _, span := range [...][2]rune{
		{0xC0, 0xD6}, {0xD8, 0xF6}, {0xF8, 0x2FF}, {0x370, 0x37D}, {0x37F, 0x1FFF}, {0x200C, 0x200D},
		{0x2070, 0x218F}, {0x2C00, 0x2FEF}, {0x3001, 0xD7FF}, {0xF900, 0xFDCF}, {0xFDF0, 0xFFFD}, {0x10000, 0xEFFFF},
	} {
		if span[0] <= r && r <= span[1] {
			return true
		}
	}
	return false
}

func isNamePart(r rune) bool {
	return isNameStart(r) || r == '-' || r == '.' || '0' <= r && r <= '9' ||
		r == 0xB7 || 0x300 <= r && r <= 0x36F || r == 0x203F || r == 0x2040
}

// shorten cuts a peer's text down to what a fault or a log line should repeat.
func shorten(text string) string {
	const limit = 200
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

func quote(text string) string { return strconv.Quote(shorten(text)) }
