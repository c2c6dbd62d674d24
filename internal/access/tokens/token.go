// Package tokens has the named tokens of operators, and their roles. It keeps only
// the hash of a token's secret.
package tokens

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"time"
	"unicode/utf8"
)

const (
	// FileName stands for the token in admin-token-file or the data folder, which is in no table.
	FileName = "admin-token"
	// MetricsFileName does the same for the token in metrics-token-file.
	MetricsFileName = "metrics-token"
	// secretPrefix lets people and scanners recognize a secret that has gone astray.
	secretPrefix = "heirmq_"
)

const maxNameRunes = 64

var (
	validName = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN._@-]*$`)
	anySecret = regexp.MustCompile(secretPrefix + `[A-Z2-7]{16,}`)
)

// A Token is stored as JSON, under its name.
type Token struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// Hash is the secret's SHA-256. A secret is too random to be guessed, so a slow hash would add nothing.
	Hash    string    `json:"hash"`
	Created time.Time `json:"created"`
	// Expires is zero for a token with no end.
	Expires time.Time `json:"expires,omitzero"`
}

// New makes a token, and the secret that its holder sends.
func New(name string, role Role, expires, now time.Time) (_ Token, secret string, _ error) {
	token := Token{Name: name, Role: role, Created: now.UTC().Truncate(time.Second), Expires: expires.UTC()}
	switch {
	case utf8.RuneCountInString(name) > maxNameRunes || !validName.MatchString(name) || anySecret.MatchString(name):
		return Token{}, "", fmt.Errorf("%.80q is not a token's name, which is a letter or a digit, and then up to 63 more of those or of . _ @ -", Redact(name))
	case InFile(name):
		return Token{}, "", fmt.Errorf("the name %s stands for the token in the broker's file; choose another", name)
	case !role.Covers(Metrics):
		return Token{}, "", fmt.Errorf("role is one of %q, not %.80q", Roles(), role)
	case token.Expired(now):
		return Token{}, "", fmt.Errorf("the token would have expired already, at %s", token.Expires.Format(time.RFC3339))
	case token.Expires.Year() > 9999: // which JSON cannot hold
		return Token{}, "", fmt.Errorf("the year %d is too far off; leave expires out for a token with no end", token.Expires.Year())
	}
	secret = secretPrefix + rand.Text() + rand.Text()
	token.Hash = hashOf(secret)
	return token, secret, nil
}

// Expired reports whether the token's end has come.
func (t Token) Expired(now time.Time) bool { return !t.Expires.IsZero() && !now.Before(t.Expires) }

// InFile reports whether a name stands for a token in a file.
func InFile(name string) bool { return name == FileName || name == MetricsFileName }

func hashOf(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}
