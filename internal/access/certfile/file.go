// Package certfile reads files of certificates, keys and revocation lists, in PEM or DER.
// Of any other file that users have in their place, its errors say what it is and how to convert it.
package certfile

import (
	"bytes"
	"encoding/asn1"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/heirmq/heirmq/internal/textfile"
)

const maxFileBytes = 64 << 20 // room for the revocation list of a large fleet

// ErrUnknown is the error for a file in which nothing is known, not even as damaged.
var ErrUnknown = errors.New("nothing in PEM or DER form")

// A file is the entries that were found in it, in their order.
type file struct {
	path    string
	entries []entry
}

// A Source is a file, or the text of one. With Text, the Path only names it in errors.
type Source struct{ Path, Text string }

func read(path string) (*file, error) { return Source{Path: path}.read() }

func (s Source) read() (_ *file, err error) {
	saved := []byte(s.Text)
	if s.Text == "" {
		if saved, err = textfile.ReadBytes(s.Path, maxFileBytes); err != nil {
			return nil, err
		}
	}
	entries := parse(saved)
	if entries == nil {
		// Keycloak shows a key as PEM's base64 alone, and Kubernetes a whole file as base64.
		if decoded, err := decodeBase64(toText(saved)); err == nil {
			entries = parse(decoded)
		}
	}
	return &file{path: s.Path, entries: entries}, nil
}

func parse(saved []byte) []entry {
	if entries := parseDER(saved); entries != nil {
		return entries
	}
	text := toText(saved)
	if entries := parsePEM(text); entries != nil {
		return entries
	}
	if entries := parseSSHPublicKeys(text); entries != nil {
		return entries
	}
	if k := foreignKind(text); k != unknown {
		return []entry{{kind: k}}
	}
	return nil
}

// toText lets any byte stand, since what surrounds PEM blocks is in whatever encoding.
func toText(saved []byte) string {
	decoded, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	return string(decoded)
}

// parseDER takes one value or several in a row.
func parseDER(rest []byte) (entries []entry) {
	for len(bytes.TrimSpace(rest)) > 0 {
		var e entry
		var value asn1.RawValue
		after, err := asn1.Unmarshal(rest, &value)
		if err == nil {
			e.kind, e.value = identify(value.FullBytes)
		}
		if e.kind == unknown {
			if entries == nil {
				return nil
			}
			return append(entries, entry{kind: damaged, problem: errors.New("the end of the file is damaged")})
		}
		entries, rest = append(entries, e), after
	}
	return entries
}

var (
	pemBegin = regexp.MustCompile(`-----BEGIN ([A-Z0-9 #]{1,40})-----`)
	// The line breaks of PEM that has been a string in JSON or in a variable.
	escapedBreaks = strings.NewReplacer(`\n`, "", `\r`, "")
)

// parsePEM does not use encoding/pem, which needs the lines as OpenSSL breaks them,
// and passes over a damaged block in silence.
func parsePEM(text string) (entries []entry) {
	begins := pemBegin.FindAllStringSubmatchIndex(text, -1)
	line, previous := 1, 0
	for i, begin := range begins {
		before := text[previous:begin[0]]
		line, previous = line+strings.Count(before, "\n"), begin[0]
		lead := strings.TrimSpace(before[strings.LastIndexAny(before, "\r\n")+1:])
		if strings.HasPrefix(lead, "#") {
			continue // Somebody has commented the block out.
		}
		label, rest := text[begin[2]:begin[3]], text[begin[1]:]
		if i+1 < len(begins) {
			rest = text[begin[1]:begins[i+1][0]]
		}
		e := parseBlock(label, rest)
		// A quote, an assignment or the block before may lead up to it. Anything else may be meant to turn it off.
		if lead = strings.TrimRight(escapedBreaks.Replace(lead), "\ufeff"); lead != "" && !strings.ContainsAny(lead[len(lead)-1:], `-=:"'`) {
			e = entry{kind: damaged, problem: errors.New("there is text before its BEGIN")}
		}
		if e.kind == damaged {
			e.problem = fmt.Errorf("the %s on line %d is damaged or of an unsupported kind: %w", label, line, e.problem)
		}
		e.label = label
		entries = append(entries, e)
	}
	return entries
}

func parseBlock(label, rest string) entry {
	body, _, ended := strings.Cut(rest, "-----END "+label+"-----")
	switch {
	case !ended:
		return entry{kind: damaged, problem: errors.New("it has no END line")}
	case label == "ENCRYPTED PRIVATE KEY" || strings.Contains(body, "4,ENCRYPTED"):
		return entry{kind: encryptedKey}
	case label == "PKCS7" || label == "CMS":
		return entry{kind: pkcs7}
	case strings.HasSuffix(label, "PARAMETERS"):
		return entry{kind: parameters}
	}
	der, err := decodeBase64(escapedBreaks.Replace(body))
	if err != nil {
		return entry{kind: damaged, problem: err}
	}
	if label == sshLabel {
		return parseSSHPrivateKey(der)
	}
	var e entry
	if label == "TRUSTED CERTIFICATE" {
		if der, e.trust, err = cutTrust(der); err != nil {
			return entry{kind: damaged, problem: err}
		}
	}
	if e.kind, e.value = identify(der); e.kind == unknown {
		e.kind, e.problem = damaged, parseError(label, der)
	}
	return e
}

func decodeBase64(text string) ([]byte, error) {
	return base64.StdEncoding.DecodeString(strings.Join(strings.Fields(text), ""))
}

func (f *file) has(k kind) bool {
	return slices.ContainsFunc(f.entries, func(e entry) bool { return e.kind == k })
}

// values returns what has been parsed of the entries of one kind.
func values[T any](f *file, k kind) (found []T) {
	for _, e := range f.entries {
		if e.kind == k {
			found = append(found, e.value.(T))
		}
	}
	return found
}

// damage returns the error for the first damaged entry whose label has the word, if any.
func (f *file) damage(word string) error {
	for _, e := range f.entries {
		if e.kind == damaged && (e.label == "" || strings.Contains(e.label, word)) {
			return fmt.Errorf("%s: %w", f.path, e.problem)
		}
	}
	return nil
}
