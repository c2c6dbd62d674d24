package soap

import (
	"bytes"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var declaredCharset = regexp.MustCompile(`^\s*<\?xml\s[^>]*encoding\s*=\s*["']([^"']+)`)

// decode returns a document as UTF-8, with the line ends that XML gives it. As RFC
// 7303 has it, a byte order mark beats HTTP's charset, which beats the declaration.
func decode(data []byte, charset string) (string, *Fault) {
	if declared := declaredCharset.FindSubmatch(data[:min(len(data), 256)]); charset == "" && declared != nil {
		charset = string(declared[1])
	}
	if charset == "" {
		charset = "utf-8"
	}
	encoding, err := htmlindex.Get(charset)
	if err != nil {
		return "", Blame("the character set %s is unknown; send UTF-8", quote(charset))
	}
	var decoder transform.Transformer = encoding.NewDecoder()
	if encoding == unicode.UTF8 {
		decoder = transform.Nop // its decoder would quietly replace bad bytes
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(decoder), data)
	if err != nil || !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return "", Blame("the body is not %s text; give its character set in Content-Type", quote(charset))
	}
	if start := bytes.TrimLeft(data, whiteSpace); len(start) == 0 || start[0] != '<' {
		return "", Blame("the body, read as %s text, is not XML", quote(charset))
	}
	return strings.ReplaceAll(strings.ReplaceAll(string(data), "\r\n", "\n"), "\r", "\n"), nil
}
