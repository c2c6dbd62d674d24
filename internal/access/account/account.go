// Package account defines the accounts and roles that the broker keeps, and what makes one
// valid. Package auth puts them in force.
//
// The JSON names in this package are stored on disk and sent between nodes.
package account

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The limits.
const (
	MaxAccounts = 1_000_000
	MaxRoles    = 200_000
	// MaxRolesEach bounds one account's roles, each of which costs its deliveries a step.
	MaxRolesEach = 64
	MaxRules     = 1000
	// MaxNameBytes bounds the name of an account or a role, a client id and a rule's topic.
	MaxNameBytes = 1024
	// MaxBatch bounds the accounts and roles that one request changes.
	MaxBatch = 5000
)

// An Account is what the broker knows of a user name.
type Account struct {
	// Hash is as in a Mosquitto password file. Without one, only another method can prove the name.
	Hash string `json:"hash,omitempty"`
	// Roles are sorted, and none is there twice.
	Roles    []string `json:"roles,omitempty"`
	Disabled bool     `json:"disabled,omitempty"`
	// ClientID, unless empty, is the only one under which the user may connect.
	ClientID string `json:"client_id,omitempty"`
}

// Check says what is wrong with all but the hash.
func (a *Account) Check() error {
	if len(a.Roles) > MaxRolesEach {
		return fmt.Errorf("%d roles are over the limit of %d for an account", len(a.Roles), MaxRolesEach)
	}
	if a.ClientID != "" {
		if err := CheckName(a.ClientID); err != nil {
			return fmt.Errorf("client_id: %w", err)
		}
	}
	return nil
}

// SortedRoles returns a list as Account.Roles holds it.
func SortedRoles(roles []string) []string { return slices.Compact(slices.Sorted(slices.Values(roles))) }

// CheckName says what is wrong with the name of an account or a role.
func CheckName(name string) error {
	switch {
	case name == "" || len(name) > MaxNameBytes:
		return fmt.Errorf("a name is 1 to %d bytes", MaxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("a name is UTF-8 text with no control characters")
	case strings.TrimFunc(name, invisible) != name:
		return errors.New("a name cannot begin or end with a space or an invisible character")
	}
	return nil
}

// invisible finds what comes along when a name is pasted, and cannot be seen in a list.
func invisible(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }
