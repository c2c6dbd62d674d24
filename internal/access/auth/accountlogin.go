package auth

import (
	"slices"

	"github.com/heirmq/heirmq/internal/mqtt/packet"
)

var (
	errAccountDisabled = packet.Errorf(packet.NotAuthorized, "the account is disabled")
	errAccountDeleted  = packet.Errorf(packet.NotAuthorized, "the account has been deleted")
	errAccountClientID = packet.Errorf(packet.NotAuthorized, "the account is for another client id")
	errPasswordChanged = packet.Errorf(packet.BadUserNameOrPassword, "the account's password has changed")
)

// WithAccounts returns the Policy for a broker that has this table. It shares all else with p.
// A process may run several brokers, and each must go by the table that it has brought up to date.
func (p *Policy) WithAccounts(table *Accounts) *Policy {
	if !p.Anywhere((*Policy).TakesAccounts) {
		return p
	}
	bound := *p
	if p.takesAccounts {
		bound.accounts = table
	}
	bound.listeners = slices.Clone(p.listeners)
	for i, l := range p.listeners {
		if l.policy == p {
			bound.listeners[i].policy = &bound
		} else {
			bound.listeners[i].policy = l.policy.WithAccounts(table)
		}
	}
	return &bound
}

// TakesAccounts reports whether accounts are a login method.
func (p *Policy) TakesAccounts() bool { return p.takesAccounts }

// refusal holds for whichever method has proved the name. The account may be nil.
func (a *Account) refusal(clientID string) *packet.Error {
	switch {
	case a == nil:
		return nil
	case a.Disabled:
		return errAccountDisabled
	case a.ClientID != "" && a.ClientID != clientID:
		return errAccountClientID
	}
	return nil
}

// CheckAccount refuses a login that a change to its account has ended. It is quick.
func (p *Policy) CheckAccount(proof *Proof) *packet.Error {
	if p.accounts == nil || proof == nil || proof.user == "" {
		return nil
	}
	switch now, then := p.accounts.Account(proof.user), proof.account; {
	case then != nil && now == nil:
		return errAccountDeleted
	case then != nil && then.Hash != "" && proof.method == byPassword && now.Hash != then.Hash:
		return errPasswordChanged
	default:
		return now.refusal(proof.ClientID)
	}
}
