package operations

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/heirmq/heirmq/internal/access/account"
	"github.com/heirmq/heirmq/internal/access/auth"
	"github.com/heirmq/heirmq/internal/api"
	"github.com/heirmq/heirmq/internal/broker"
)

// An accountEdit is a batch with its passwords hashed, for the node that makes all edits.
type accountEdit struct {
	Roles    map[string]api.Role          `json:"roles,omitempty"`
	Accounts map[string]api.AccountChange `json:"accounts,omitempty"`
	Patch    bool                         `json:"patch,omitempty"`
}

// editAccountsHere reads rules and hashes before it takes the state lock.
func (o *Operations) editAccountsHere(ctx context.Context, edit accountEdit) (done struct{}, _ error) {
	roles, accounts := make(map[string]*auth.Role), make(map[string]*auth.Account)
	for _, name := range slices.Sorted(maps.Keys(edit.Roles)) {
		role := account.Role{Rules: edit.Roles[name].Rules}
		if err := cmp.Or(checkEntryName(name, edit.Roles[name].Name), role.Check()); err != nil {
			return done, invalid("role %.80q: %v", name, err)
		}
		if role.Rules == nil {
			return done, invalid("role %.80q: give its rules, or [] for none", name)
		}
		roles[name] = auth.NewRole(role)
	}
	names := slices.Sorted(maps.Keys(edit.Accounts))
	for _, name := range names {
		change := edit.Accounts[name]
		given := account.Account{
			Hash: valueOf(change.PasswordHash), Roles: account.SortedRoles(valueOf(change.Roles)),
			Disabled: valueOf(change.Disabled), ClientID: valueOf(change.ClientID),
		}
		var err error
		accounts[name], err = auth.NewAccount(given)
		if err = cmp.Or(checkEntryName(name, change.Name), given.Check(), err); err != nil {
			return done, invalid("account %.80q: %v", name, err)
		}
	}
	return done, o.service.ChangeHere(ctx, func(w *broker.Worker) error {
		table := o.broker.Accounts()
		for _, name := range names {
			if err := edit.complete(name, accounts[name], table.Account(name)); err != nil {
				return err
			}
		}
		if err := checkAccountsFit(table, roles, accounts, int64(o.broker.Memory().Limit())/accountsShare); err != nil {
			return err
		}
		if table.All().Len() == 0 && len(accounts) > 0 {
			warnOfUnusedAccounts(w)
		}
		w.SetAccounts(roles, accounts)
		return nil
	})
}

func checkEntryName(name, inBody string) error {
	if inBody != "" && inBody != name {
		return fmt.Errorf("the body has another name, %.80q", inBody)
	}
	return account.CheckName(name)
}

func valueOf[T any](given *T) (value T) {
	if given != nil {
		value = *given
	}
	return value
}

// complete gives an account what the edit keeps of the old one, which may be nil.
func (e *accountEdit) complete(name string, to, old *auth.Account) error {
	change := e.Accounts[name]
	switch {
	case old == nil && e.Patch:
		return noAccount(name)
	case old == nil:
		return nil
	case change.PasswordHash == nil:
		to.KeepPassword(old)
	}
	if e.Patch {
		to.Roles = account.SortedRoles(*cmp.Or(change.Roles, &old.Roles))
		to.Disabled = *cmp.Or(change.Disabled, &old.Disabled)
		to.ClientID = *cmp.Or(change.ClientID, &old.ClientID)
	}
	return nil
}

// accountsShare is the part of max-memory that accounts and roles may take: a quarter.
const accountsShare = 4

// checkAccountsFit holds a batch to the limits, and refuses a role that is missing.
func checkAccountsFit(table *auth.Accounts, roles map[string]*auth.Role, accounts map[string]*auth.Account, maxBytes int64) error {
	newRoles, newAccounts, growth := 0, 0, int64(0)
	for name, to := range roles {
		old := table.Role(name)
		if growth += to.Bytes(name) - old.Bytes(name); old == nil {
			newRoles++
		}
	}
	for name, to := range accounts {
		old := table.Account(name)
		if growth += to.Bytes(name) - old.Bytes(name); old == nil {
			newAccounts++
		}
		for _, role := range to.Roles {
			if roles[role] == nil && table.Role(role) == nil {
				return invalid("account %.80q: there is no role %.80q; make that first", name, role)
			}
		}
	}
	switch {
	case newRoles > 0 && table.Roles().Len()+newRoles > account.MaxRoles:
		return conflict("%d roles are the limit", account.MaxRoles)
	case newAccounts > 0 && table.All().Len()+newAccounts > account.MaxAccounts:
		return conflict("%d accounts are the limit", account.MaxAccounts)
	case growth > 0 && table.Bytes()+growth > maxBytes:
		return conflict("the accounts and roles would take over a quarter of max-memory, which is %d MiB", maxBytes>>20)
	}
	return nil
}
