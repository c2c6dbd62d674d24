// Package succession decides who stands in for a failed client, and from when until when.
// It owns the clients' declarations and offers, the $heir/ filters that express them, and
// the pairing of each failed session with a successor. The successor that is chosen is the
// session's heir, and is said to cover it. Each hand-over has a number, its term, which
// only grows.
//
// The [Registry] is a state machine: the caller reports what happens to sessions, passes
// in the time, and carries out the actions that come back. Moving the messages is the
// caller's work.
package succession

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
)

const (
	// DefaultExpiry is how long a client whose session has ended is stood in for.
	DefaultExpiry = 24 * time.Hour
	// Overlap is how long the filters of a replaced session go on collecting what its
	// client's new session does not match, once that has begun to subscribe.
	Overlap = 30 * time.Second
	// MaxSuccessors limits a declaration's list.
	MaxSuccessors = 64
	// MaxFor limits the clients that an offer names.
	MaxFor = 1024
)

// A Declaration names a client's successors. Its JSON form is stored.
type Declaration struct {
	Successors []Successor `json:"successors"`
	// Vendor chooses the offers that a Successor with Any stands for.
	Vendor string `json:"vendor,omitempty"`
	// OnAny hands over after a clean DISCONNECT too.
	OnAny  bool          `json:"on_any,omitempty"`
	Grace  time.Duration `json:"grace,omitempty"`
	Stall  time.Duration `json:"stall,omitempty"`
	Expiry time.Duration `json:"expiry"`
}

// A Successor is one item of a declaration's list. One of its fields is set.
type Successor struct {
	ID  string `json:"id,omitempty"`
	MAC string `json:"mac,omitempty"`
	Any bool   `json:"any,omitempty"`
}

// An Offer is a client's consent to inherit. Its JSON form is stored.
type Offer struct {
	// Standby keeps the client's plain filters from receiving anything else.
	Standby bool `json:"standby,omitempty"`
	// All inherits everything, whatever the client's own filters are.
	All    bool   `json:"all,omitempty"`
	Vendor string `json:"vendor,omitempty"`
	MAC    string `json:"mac,omitempty"`
	// Capacity is how many clients it stands in for at once; 0 for any number.
	Capacity int      `json:"capacity,omitempty"`
	For      []string `json:"for,omitempty"`
}

// Check says what is wrong with a declaration, if anything.
func (d *Declaration) Check() error {
	switch {
	case len(d.Successors) == 0:
		return errors.New("no successor is named")
	case len(d.Successors) > MaxSuccessors:
		return fmt.Errorf("%d successors are over the limit of %d", len(d.Successors), MaxSuccessors)
	case slices.Contains(d.Successors, Successor{}):
		return errors.New("a successor's name is empty")
	case d.Grace < 0 || d.Stall < 0:
		return errors.New("grace and stall cannot be negative")
	case d.Expiry <= 0:
		return errors.New("expiry must be longer than zero")
	}
	return nil
}

// Check says what is wrong with an offer, if anything.
func (o *Offer) Check() error {
	switch {
	case o.Capacity < 0:
		return errors.New("capacity cannot be negative")
	case len(o.For) > MaxFor:
		return fmt.Errorf("%d clients in for are over the limit of %d", len(o.For), MaxFor)
	case slices.Contains(o.For, ""):
		return errors.New("a client id in for is empty")
	}
	return nil
}

// ParseMAC accepts colons, dashes or dots in either case, and returns the
// address in lower case with colons.
func ParseMAC(text string) (string, error) {
	address, err := net.ParseMAC(text)
	if err != nil {
		// Dots between pairs, which net knows only between groups of four.
		address, err = net.ParseMAC(strings.ReplaceAll(text, ".", ":"))
	}
	if err != nil {
		return "", fmt.Errorf("%q is not a MAC address", text)
	}
	return address.String(), nil
}
