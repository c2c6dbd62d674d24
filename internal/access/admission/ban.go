package admission

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"
)

const (
	maxBanIDBytes  = 64
	maxReasonBytes = 1024
	maxNameBytes   = 65_535 // the longest string in MQTT

	// An id goes in a URL's path and on a command line as it is.
	banIDAlphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"

	mappedPrefixBits = 96 // of ::ffff:0:0/96
)

// A Ban keeps out one user, client id or address.
type Ban struct {
	ID string `json:"id"`
	// An operator's ban has exactly one of these. Address may be a CIDR prefix.
	User     string `json:"user,omitempty"`
	ClientID string `json:"client,omitempty"`
	Address  string `json:"address,omitempty"`

	Reason string `json:"reason,omitempty"`
	// Until is zero for a ban with no end.
	Until time.Time `json:"until,omitzero"`
	// An Automatic ban is for flapping. It covers ClientID only as used by User
	// (empty for anonymous clients); otherwise anyone could get a client banned
	// by flapping under its id.
	Automatic bool `json:"automatic"`
}

// A target is whom a ban covers, in a form that can be looked up.
type target struct {
	user, clientID string
	network        netip.Prefix
	automatic      bool
}

// Validate says what is wrong with the ban, if anything. ID may be empty.
func (b Ban) Validate() error {
	_, err := b.target()
	return err
}

func (b Ban) target() (target, error) {
	named := 0
	for _, name := range []string{b.User, b.ClientID, b.Address} {
		if name != "" {
			named++
		}
	}
	switch {
	case len(b.ID) > maxBanIDBytes || strings.Trim(b.ID, banIDAlphabet) != "":
		return target{}, fmt.Errorf("a ban's id is at most %d letters, digits, dashes and underscores", maxBanIDBytes)
	case len(b.Reason) > maxReasonBytes:
		return target{}, fmt.Errorf("a ban's reason is at most %d bytes", maxReasonBytes)
	case max(len(b.User), len(b.ClientID), len(b.Address)) > maxNameBytes:
		return target{}, fmt.Errorf("a ban's user, client or address is at most %d bytes", maxNameBytes)
	case b.Automatic && (b.ClientID == "" || b.Address != ""):
		return target{}, errors.New("an automatic ban names a client and its user")
	case !b.Automatic && named != 1:
		return target{}, errors.New("a ban names exactly one of a user, a client and an address")
	case b.Address == "":
		return target{user: b.User, clientID: b.ClientID, automatic: b.Automatic}, nil
	}
	network, err := parseNetwork(b.Address)
	return target{network: network}, err
}

func parseNetwork(text string) (netip.Prefix, error) {
	text = strings.TrimSpace(text)
	network, err := netip.ParsePrefix(text)
	if err != nil {
		address, err := netip.ParseAddr(text)
		if err != nil {
			return network, fmt.Errorf("%.64q is not an IP address or a prefix such as 192.0.2.0/24", text)
		}
		network = netip.PrefixFrom(address, address.BitLen())
	}
	if network.Addr().Is4In6() && network.Bits() >= mappedPrefixBits {
		network = netip.PrefixFrom(network.Addr().Unmap(), network.Bits()-mappedPrefixBits)
	}
	return network.Masked(), nil
}

// Matches reports whether the ban covers a connection. It does not look at Until.
func (b Ban) Matches(who Who) bool {
	covered, err := b.target()
	switch {
	case err != nil:
		return false
	case b.Automatic:
		return b.ClientID == who.ClientID && b.User == who.User
	case b.User != "":
		return b.User == who.User
	case b.ClientID != "":
		return b.ClientID == who.ClientID
	}
	return covered.network.Contains(who.host())
}

// Ended reports whether the ban's time is over.
func (b Ban) Ended(now time.Time) bool { return !b.Until.IsZero() && !b.Until.After(now) }
