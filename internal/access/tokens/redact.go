package tokens

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Redact takes named tokens' secrets out of a text, for when somebody has typed one in place of a name.
func Redact(text string) string { return anySecret.ReplaceAllLiteralString(text, secretPrefix+"…") }

// telltaleBytes is how much of a secret it is known by, since a message may quote only the beginning.
const telltaleBytes = 32

// A Redactor also takes out the secrets in files, which have no form to tell them by.
// Its zero value is ready for use.
type Redactor struct {
	// mu is a leaf. The pattern is kept until the secrets change.
	mu      sync.Mutex
	secrets []string
	pattern *regexp.Regexp // nil if there are none
}

// For returns a function like [Redact] that knows the given secrets too. They are ASCII, or empty.
func (r *Redactor) For(secrets []string) func(string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(secrets, r.secrets) {
		var each []string
		for _, secret := range secrets {
			if secret != "" {
				each = append(each, patternOf(secret))
			}
		}
		if r.secrets, r.pattern = secrets, nil; each != nil {
			r.pattern = regexp.MustCompile(strings.Join(each, "|"))
			r.pattern.Longest() // One secret may begin with another.
		}
	}
	pattern := r.pattern
	if pattern == nil {
		return Redact
	}
	return func(text string) string { return Redact(pattern.ReplaceAllLiteralString(text, "…")) }
}

// patternOf matches a secret as it is, and as a URL, JSON or a quotation spells it.
func patternOf(secret string) string {
	var pattern strings.Builder
	for _, letter := range []byte(secret[:min(len(secret), telltaleBytes)]) {
		fmt.Fprintf(&pattern, `(?:(?i:%%%02[1]x|\\u%04[1]x)|\\?\x%02[1]x)`, letter)
	}
	if len(secret) > telltaleBytes {
		pattern.WriteString(`(?:\\.|[^\s"\\])*`) // the rest of the word
	}
	return pattern.String()
}
